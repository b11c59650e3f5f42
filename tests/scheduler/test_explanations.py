"""A refusal says how many members fit and where, blames only true causes, and names who is in the way."""

import numpy as np
import pytest

from app.ledger.model import Gang, Group, Hold, NodeSpec, Placement, Policy, Quota, Window
from app.scheduler import conflicts, refusal
from app.scheduler.scored_ledger import ScoredLedger
from tests.ledger.pools import NOW, amounts, demand


def racks(how_many=3, size=4):
    """Racks of GPU nodes, each with a node that has no GPU; and one GPU node that is in no rack."""
    ledger = ScoredLedger(Policy(shared={"licence": 2}))
    for rack in range(how_many):
        ledger.put_node(NodeSpec(f"cpu-{rack}", amounts({"cpu": 64}), {"rack": f"r{rack}"}))
        for n in range(size):
            ledger.put_node(NodeSpec(f"gpu-{rack}-{n}", amounts({"cpu": 64, "gpu": 8}), {"rack": f"r{rack}"}))
    ledger.put_node(NodeSpec("loose", amounts({"cpu": 64, "gpu": 8})))
    return ledger


def hold(ledger, name, node, window=NOW, tenant="default", **resources):
    placement = Placement(node, amounts(resources), cards=tuple(range(resources.get("gpu", 0))))
    ledger.put(("test", name), Hold(window, (placement,), tenant))


def in_the_way(ledger, group, limit=20):
    found = conflicts.in_the_way(ledger, Gang((group,)), Window(0, 10), limit)
    return [(name, node) for (_, name), node in found]


def causes(error):
    return {reason["reason"]: reason["nodes"] for reason in error.facts["reasons"]}


@pytest.mark.parametrize("how_many", [3, 30])
def test_a_gang_too_large_for_any_rack_is_told_what_the_best_rack_fits(how_many):
    error = refusal.unsatisfiable(racks(how_many), Gang((Group(demand(gpu=8), 6, same="rack"),)))
    assert "The best rack fits 4 of 6 members" in error.detail
    assert error.facts["closest"] is None
    assert causes(error) == {"same": 4 * how_many + 1, "gpu": how_many}


def test_the_closest_node_and_the_first_conflict_are_in_the_best_rack():
    ledger, group = racks(), Group(demand(gpu=8), 4, same="rack")
    for node in ("0-0", "0-1", "2-0", "2-1"):
        hold(ledger, node, f"gpu-{node}", gpu=1)
    hold(ledger, "1-3", "gpu-1-3", gpu=5)
    error = refusal.insufficient(ledger, Gang((group,)), NOW, None)
    assert "The best rack fits 3 of 4 members: 'r1'." in error.detail
    assert error.facts["closest"] == {"node": "gpu-1-3", "short": {"gpu": 5}}
    assert in_the_way(ledger, group, 1) == [("1-3", "gpu-1-3")]


def test_members_that_must_be_apart_are_counted_by_domain():
    error = refusal.unsatisfiable(racks(), Gang((Group(demand(gpu=1), 5, apart="rack"),)))
    assert "at most 3 of its 5 members, each on another rack" in error.detail


def test_a_node_without_gpus_is_not_the_closest_for_gpu_work():
    ledger = racks(1, 1)
    hold(ledger, "a", "gpu-0-0", gpu=8, cpu=64)
    hold(ledger, "b", "loose", gpu=8, cpu=64)
    error = refusal.insufficient(ledger, Gang((Group(demand(gpu=1, cpu=1)),)), NOW, None)
    assert error.facts["closest"]["node"] == "gpu-0-0"


def test_a_request_that_is_tied_to_its_nodes_is_not_told_of_a_selector():
    ledger = racks()
    hold(ledger, "next", "loose", gpu=8)
    among = np.array([ledger.fleet.columns["loose"]])
    error = refusal.insufficient(ledger, Gang((Group(demand(gpu=1)),)), NOW, None, among=among)
    assert causes(error) == {"gpu": 1}


def test_only_holds_of_what_is_short_in_the_window_are_in_the_way():
    ledger = racks(1, 1)
    hold(ledger, "few cards", "gpu-0-0", gpu=2)
    hold(ledger, "many cards", "loose", gpu=7)
    hold(ledger, "cores", "gpu-0-0", cpu=8)
    hold(ledger, "elsewhere", "cpu-0", cpu=64)
    hold(ledger, "afterwards", "gpu-0-0", Window(10, 20), cpu=56)
    found = in_the_way(ledger, Group(demand(gpu=8, cpu=1)))
    assert found == [("few cards", "gpu-0-0"), ("many cards", "loose")]


def test_holders_of_a_quota_or_a_shared_resource_are_in_the_way():
    ledger = racks(1, 1)
    ledger.set_quota("default", Quota(amounts({"cpu": 4})))
    hold(ledger, "own", "cpu-0", cpu=4)
    hold(ledger, "another tenant's", "loose", tenant="other", cpu=4)
    hold(ledger, "licensed", "gpu-0-0", tenant="other", licence=2)
    assert in_the_way(ledger, Group(demand(cpu=1))) == [("own", "cpu-0")]
    assert in_the_way(ledger, Group(demand(licence=1))) == [("licensed", "gpu-0-0")]
