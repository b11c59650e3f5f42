"""The ledger never overbooks, and never refuses what a brute-force search can seat."""

import random

import pytest

from app.ledger import verifier
from app.ledger.model import Demand, Gang, Group, NodeSpec, Policy, Quota, Window
from app.scheduler import placement
from app.scheduler.earliest import place_earliest
from app.scheduler.placement import place
from app.scheduler.refusal import insufficient, unsatisfiable
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.scoring.workload import Workload
from tests.ledger.naive import WHOLE, NaivePool
from tests.lengths import sized


def random_node(rng, name):
    capacity = {"cpu": rng.randint(4, 12), "memory": rng.randint(4, 16)}
    if rng.random() < 0.6:
        capacity |= {"gpu": rng.randint(1, 3) * WHOLE, "gpu_memory": rng.choice([12, 21])}
    if rng.random() < 0.6:
        capacity |= {"membw_read": rng.randint(10, 21), "membw_write": rng.randint(5, 19)}
    if rng.random() < 0.3:
        capacity["fpga"] = 2
    return NodeSpec(name, capacity, {"rack": rng.choice("ab")})


def random_demand(rng):
    resources = {"cpu": rng.randint(1, 6), "memory": rng.randint(0, 6)}
    resources |= rng.choice(
        [
            {},
            {"gpu": rng.choice([300_000, 500_000, 600_000, WHOLE, 2 * WHOLE])},
            {"gpu_memory": rng.choice([4, 7, 13])},
            {"membw_read": rng.randint(0, 12), "membw_write": rng.randint(1, 6)},
            {rng.choice(["fpga", "licence"]): 1},
        ]
    )
    selector = {"rack": ["a"]} if rng.random() < 0.2 else None
    return Demand.of(resources, selector, exclusive=rng.random() < 0.05)


def random_pool(rng, nodes):
    strategy = rng.choice(["pack", "best_fit", "spread", "balanced"])
    policy = Policy(rng.choice([{}, {"memory": 3}]), strategy, {"licence": 2})
    specs = [random_node(rng, f"n{number}") for number in range(nodes)]
    quota = rng.choice([{}, {"licence": 1}])
    ledger = ScoredLedger(policy)
    ledger.set_quota("default", Quota(quota))
    for spec in specs:
        ledger.put_node(spec)
    return ledger, NaivePool(specs, policy, quota)


def book(ledger, naive, owner, hold):
    members = [(p.node, p.granted, p.cards, p.exclusive) for p in hold.placements]
    assert naive.accepts(members, *hold.window)
    assert not any(verifier.nodes_over_capacity(ledger, owner, hold)) and not verifier.overdrawn(
        ledger, owner, hold, Gang(())
    )
    ledger.put(owner, hold)
    naive.holds[owner] = hold


@pytest.mark.parametrize("seed", range(sized(6, 24)))
def test_one_member_is_placed_exactly_when_and_as_early_as_it_fits(seed, monkeypatch):
    rng = random.Random(seed)
    if seed % 3 == 0:
        monkeypatch.setattr(placement, "_RANKED_EXACTLY", 2)  # as on a pool too large to rank exactly
    ledger, naive = random_pool(rng, rng.choice([2, 4, 11]))
    workload = Workload()
    for step in range(80):
        ledger.now_ms += rng.choice([0, 0, 1])
        for owner, hold in list(naive.holds.items()):
            if hold.window.end_ms <= ledger.now_ms or rng.random() < 0.01:
                ledger.put(owner, None)
                del naive.holds[owner]
        demand = random_demand(rng)
        gang = Gang((Group(demand),))
        duration = rng.choice([None, 3, 5, 10, 10, 20, 20, 40])
        window = Window.lasting(ledger.now_ms + rng.choice([0, rng.randint(0, 30)]), duration)
        hold = place(ledger, gang, window)
        assert (hold is not None) == naive.fits([demand], *window)
        if hold is None:
            assert (unsatisfiable(ledger, gang) or insufficient(ledger, gang, window, None)).facts["reasons"]
            hold = place_earliest(ledger, gang, window.start_ms, duration)
            assert (hold and hold.window.start_ms) == naive.earliest([demand], window.start_ms, duration)
        if hold is not None:
            book(ledger, naive, ("test", str(step)), hold)
            ledger.learn(workload := workload.seeing(gang.groups))


@pytest.mark.parametrize("seed", range(sized(8, 30)))
def test_a_small_gang_starts_as_early_as_it_can_in_whatever_order_it_is_written(seed):
    rng = random.Random(seed)
    ledger, naive = random_pool(rng, 3)
    for step in range(10):
        demands = [Demand.of({"cpu": rng.randint(1, 7), "memory": rng.randint(1, 7)}) for _ in range(3)]
        groups = [Group(demand, rng.randint(1, 2), f"g{n}") for n, demand in enumerate(demands)]
        groups = groups[: rng.randint(1, 3)]
        members = [group.demand for group in groups for _ in range(group.count)]
        duration = rng.randint(1, 9)
        hold = place_earliest(ledger, Gang(tuple(groups)), 0, duration)
        reversed_hold = place_earliest(ledger, Gang(tuple(reversed(groups))), 0, duration)
        assert (hold and hold.window) == (reversed_hold and reversed_hold.window)
        if len(members) <= 4:
            assert (hold and hold.window.start_ms) == naive.earliest(members, 0, duration)
        if hold is not None:
            book(ledger, naive, ("test", str(step)), hold)
