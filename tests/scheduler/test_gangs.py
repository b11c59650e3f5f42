"""A gang that fits is booked, and one is called unsatisfiable only if it cannot fit."""

import random
from collections import Counter

import pytest

from app.ledger.model import Demand, Gang, Group, Window
from app.scheduler import refusal
from app.scheduler.conflicts import in_the_way
from app.scheduler.gang import packing, search
from app.scheduler.gang.relaxation import Relaxation
from app.scheduler.placement import place
from app.scheduler.steps import ON_WRITER, StepBudget
from benchmarks import gangs
from tests.ledger.pools import NOW, Pool, demand
from tests.ledger.test_against_naive_model import book, random_demand, random_pool
from tests.lengths import sized


def fits_by_brute_force(naive, members, chosen=()):
    if len(chosen) == len(members):
        return True
    group = members[len(chosen)]
    fellows = [way[0] for way, other in zip(chosen, members, strict=False) if other is group]
    return any(
        keeps_its_rules(naive, group, [*fellows, way[0]])
        and way[0] >= max(fellows, default="")
        and naive.accepts([*chosen, way], *NOW)
        and fits_by_brute_force(naive, members, (*chosen, way))
        for way in naive.ways(group.demand)
    )


def keeps_its_rules(naive, group, nodes):
    domains = {"node": set(nodes), "rack": {naive.specs[node].labels["rack"] for node in nodes}}
    return (not group.same or len(domains[group.same]) == 1) and (
        not group.apart or len(domains[group.apart]) == len(nodes)
    )


def no_greedy(room, order, *_, **__):
    return search.Unplaceable(order[0].group, order[0].within(room))


@pytest.mark.parametrize("method", ["as shipped", "patterns", "integer program"])
@pytest.mark.parametrize("seed", range(sized(1, 4)))
def test_a_small_gang_is_placed_if_brute_force_can_and_else_refused_by_proof(seed, method, monkeypatch):
    if method != "as shipped":
        monkeypatch.setattr(search, "place_in_order", no_greedy)
    if method == "integer program":
        monkeypatch.setattr(packing._Rounding, "descend", lambda *_: None)
        monkeypatch.setattr(packing, "relax", lambda *_: Relaxation(None))
    rng, outcomes = random.Random(seed), Counter()
    rules = [{}] * 6 + [{rule: label} for rule in ("same", "apart") for label in ("node", "rack")]
    for _ in range(40):
        ledger, naive = random_pool(rng, rng.randint(2, 4))
        for number in range(rng.randint(0, 2)):
            if hold := place(ledger, Gang((Group(random_demand(rng)),)), NOW):
                book(ledger, naive, ("resident", str(number)), hold)
        demands = dict.fromkeys(random_demand(rng) for _ in range(rng.randint(2, 3)))
        groups = [
            Group(one, rng.randint(1, 2), f"g{n}", **rng.choice(rules)) for n, one in enumerate(demands)
        ]
        hold = place(ledger, gang := Gang(tuple(groups)), NOW)
        assert bool(hold) == fits_by_brute_force(naive, [g for g in groups for _ in range(g.count)])
        if hold:
            for group in groups:
                nodes = [member.node for member in hold.placements if member.group == group.name]
                assert len(nodes) == group.count and keeps_its_rules(naive, group, nodes)
            book(ledger, naive, ("gang", ""), hold)
        else:
            assert "gave up" not in refusal.insufficient(ledger, gang, NOW, None).detail
            in_the_way(ledger, gang, NOW, 20)
        outcomes[bool(hold)] += 1
    assert outcomes[True] and outcomes[False]


@pytest.mark.parametrize("pool", gangs.POOLS)
def test_gangs_that_are_cut_out_of_a_pool_are_booked_on_it(pool):
    for number in range(12):
        case = gangs.cut(random.Random(f"{pool} test {number}"), pool)
        hold = place(case.ledger(), case.gang, NOW)
        assert hold and not gangs.faults(case, hold.placements)


def test_the_audit_finds_a_node_over_capacity():
    case = gangs.cut(random.Random(0), "equal")
    placements = place(case.ledger(), case.gang, NOW).placements
    assert any("over capacity" in fault for fault in gangs.faults(case, placements, placements))


def tight_gang(times):
    pool = Pool("pack", **{f"n{n}": {"cpu": 64, "memory": "256Gi"} for n in range(8 * times)})
    wide, deep = demand(cpu=16, memory="32Gi"), demand(cpu=8, memory="48Gi")
    return pool.ledger, Gang((Group(wide, 16 * times, "wide"), Group(deep, 24 * times, "deep")))


@pytest.mark.parametrize("times", [1, 10])
def test_two_groups_that_fit_only_when_mixed_are_booked(times):
    ledger, gang = tight_gang(times)
    placements = place(ledger, gang, NOW).placements
    assert not gangs.faults(gangs.Case(list(ledger.fleet.specs.values()), gang), placements)


@pytest.mark.parametrize("times", [1, 10])
def test_shares_that_fit_only_when_mixed_share_cards(times):
    pool = Pool("pack", **{f"n{n}": {"gpu": 4} for n in range(times)})
    gang = Gang((Group(demand(gpu=0.4), 6 * times, "large"), Group(demand(gpu=0.3), 4 * times, "small")))
    cards = Counter()
    for member in place(pool.ledger, gang, NOW).placements:
        cards[member.node, member.cards] += member.granted["gpu"]
    assert max(cards.values()) == 1_000_000 and cards.total() == 3_600_000 * times


def test_a_hard_gang_gets_the_same_nodes_every_time_and_in_any_order():
    case = gangs.cut(random.Random(3), "exact")
    backwards = Gang(case.gang.groups[::-1])
    first, second = (place(case.ledger(), gang, NOW).placements for gang in (case.gang, backwards))
    assert sorted(map(repr, first)) == sorted(map(repr, second))


def test_a_search_that_gave_up_is_not_unsatisfiable_and_says_so(monkeypatch):
    ledger, gang = tight_gang(1)
    steps = StepBudget(ON_WRITER)
    assert refusal.unsatisfiable(ledger, gang, steps=steps) is None and steps.is_spent
    monkeypatch.setattr(packing, "pack", lambda *_: packing.GAVE_UP)
    assert refusal.unsatisfiable(ledger, gang) is None
    for budget in (steps, StepBudget()):
        error = refusal.insufficient(ledger, gang, NOW, None, steps=budget)
        assert error.code == "insufficient_capacity" and "gave up" in error.detail


@pytest.mark.parametrize(("strategy", "nodes"), [("pack", 1), ("best_fit", 1), ("spread", 4)])
def test_an_easy_gang_follows_the_pools_strategy(strategy, nodes):
    pool = Pool(strategy, **{f"n{n}": {"cpu": 16} for n in range(4)})
    gang = Gang((Group(demand(cpu=2), 3, "workers"), Group(demand(cpu=1), 1, "driver")))
    assert len({member.node for member in place(pool.ledger, gang, NOW).placements}) == nodes


def test_amounts_too_close_for_floats_are_never_overbooked():
    pool = Pool("pack", a={"memory": 2**50}, b={"memory": 2**50})
    sizes = [2**49 + 1, 2**49, 2**49 - 3, 2**48 + 1]
    groups = [Group(Demand.of({"memory": size}), 1, f"g{n}") for n, size in enumerate(sizes)]
    groups += [Group(Demand.of({"memory": 2**48 - 1}), 1, "last")]
    hold = place(pool.ledger, Gang(tuple(groups)), Window(0))
    used = Counter()
    for member in hold.placements:
        used[member.node] += member.granted["memory"]
    assert max(used.values()) <= 2**50
