"""A gang evicts no more than it must."""

import random

from app.ledger.model import Demand, Gang, Group, Hold, Placement, Policy, Window
from app.scheduler.eviction import evict
from benchmarks import gangs
from tests.ledger.pools import NOW, Pool, amounts, demand


def test_a_gang_among_many_candidates_evicts_the_fewest():
    extra = [gangs.extra_victims(*gangs.busy_pool(random.Random(f"test {n}"))) for n in range(40)]
    assert extra.count(0) >= 39


def holding(ledger, name, nodes, window=NOW, **resources):
    ledger.put(("test", name), Hold(window, tuple(Placement(node, amounts(resources)) for node in nodes)))


def test_one_wide_victim_goes_in_place_of_many_narrow_ones():
    nodes = [f"n{n}" for n in range(12)]
    ledger = Pool("pack", **{node: {"cpu": 8} for node in nodes}).ledger
    for node in nodes:
        holding(ledger, node, [node], cpu=4)
    holding(ledger, "wide", nodes, cpu=4)
    _, victims = evict(ledger, Gang((Group(demand(cpu=4), 10),)), NOW, list(ledger.holds))
    assert victims == [("test", "wide")]


def test_a_whole_node_is_cleared_for_all_of_the_window_and_a_shared_resource_is_freed():
    ledger = Pool("pack", **{f"n{n}": {"cpu": 8} for n in range(5)}).ledger
    ledger.set_policy(Policy(shared={"licence": 2}))
    for n in range(3):
        for hour in range(3):
            holding(ledger, f"{n} {hour}", [f"n{n}"], Window(hour, hour + 1), cpu=1)
    holding(ledger, "pair", ["n3", "n4"], cpu=1)
    holding(ledger, "licensed", ["n0"], cpu=1, licence=2)
    holding(ledger, "late", ["n4"], Window(2, 3), cpu=1)
    whole = Group(Demand.of(amounts({"cpu": 1, "licence": 1}), exclusive=True), 2)
    hold, victims = evict(ledger, Gang((whole,)), Window(0, 3), list(ledger.holds))
    assert {name for _, name in victims} == {"pair", "licensed", "late"}
    assert {member.node for member in hold.placements} == {"n3", "n4"}
