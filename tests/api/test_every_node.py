"""`every_node`: maintenance that is booked whatever state its nodes are in."""

from tests.harness import at, expect
from tests.queues import events, states

MAINTENANCE = {"every_node": True, "exclusive": True, "selector": {"rack": "r1"}}


def rack(berth):
    berth.node("other", labels={"rack": "r2"}, cpu=4)
    for name, cpu in (("a", 4), ("b", 8), ("c", 4)):
        berth.node(name, labels={"rack": "r1"}, cpu=cpu)


def patch(berth, node, **fields):
    return expect(berth.patch(f"/v1/nodes/{node}", json=fields), 200)


def nodes_of(reservation):
    return sorted(placement["node"] for placement in reservation["placements"])


def test_it_takes_each_node_whatever_its_state_or_taints(berth):
    rack(berth)
    patch(berth, "a", state="down")
    patch(berth, "b", taints=[{"key": "team"}])
    job = berth.reserve(**MAINTENANCE, start=at(100), duration=100)
    assert (nodes_of(job), job["degraded"], job["groups"][0]["count"]) == (["a", "b", "c"], False, 3)
    patch(berth, "a", state="ready")
    berth.refusal("insufficient_capacity", {"cpu": 1}, nodes=["a"], duration=101)
    assert nodes_of(berth.reserve({"cpu": 1}, every_node=True, duration=50)) == ["a", "b", "c", "other"]
    assert nodes_of(berth.reserve({"cpu": 1}, every_node=True, nodes=["b", "c"], duration=50)) == ["b", "c"]


def test_no_change_of_its_nodes_degrades_it(berth, clock):
    rack(berth)
    job = berth.reserve(**MAINTENANCE, start=at(100), duration=100)
    patch(berth, "a", state="draining")
    patch(berth, "b", labels={"rack": "r9"}, taints=[{"key": "repair"}])
    berth.node("new", labels={"rack": "r1"}, cpu=4)
    berth.restart()
    clock.go_to(100)
    patch(berth, "c", state="down")
    job = expect(berth.patch(f"/v1/reservations/{job['id']}", json={"duration": 300}), 200)
    assert (job["state"], job["degraded"], nodes_of(job)) == ("active", False, ["a", "b", "c"])
    assert events(berth, job) == ["reservation.scheduled", "reservation.activated", "reservation.changed"]


def test_it_waits_for_the_last_node_or_evicts(berth, clock):
    rack(berth)
    patch(berth, "a", state="draining")
    berth.reserve({"cpu": 1}, nodes=["b"], duration=100)
    refusal = berth.refusal("insufficient_capacity", **MAINTENANCE, duration=50)
    assert (refusal["earliest_start"], [one["node"] for one in refusal["conflicts"]]) == (at(100), ["b"])
    assert "state" not in [one["reason"] for one in refusal["reasons"]]
    assert berth.reserve(**MAINTENANCE, duration=50, when_full="later")["start"] == at(100)
    queued = expect(berth.ask(**MAINTENANCE, duration=50, when_full="queue"), 202)
    clock.go_to(150)
    assert states(berth, queued) == ["active"]
    clock.go_to(200)
    victim = berth.reserve({"cpu": 1}, nodes=["c"], preemptible=True)
    berth.reserve(**MAINTENANCE, when_full="preempt")
    assert states(berth, victim) == ["preempted"]


def test_a_node_that_is_done_can_be_given_back(berth):
    rack(berth)
    job = berth.reserve(**MAINTENANCE, duration=100)
    done = next(placement["member"] for placement in job["placements"] if placement["node"] == "b")
    job = expect(berth.patch(f"/v1/reservations/{job['id']}", json={"drop": [done]}), 200)
    assert job["groups"][0]["nodes"] == nodes_of(job) == ["a", "c"]
    berth.reserve({"cpu": 8})


def test_it_is_for_admins_and_must_pick_nodes(secured):
    rack(secured)
    expect(secured.member("lab").ask(**MAINTENANCE), 403, "forbidden")
    expect(secured.member("lab").ask(alternatives=[{"exclusive": True}, MAINTENANCE]), 403, "forbidden")
    expect(secured.ask(**MAINTENANCE, count=2), 422)
    secured.refusal("unsatisfiable", **MAINTENANCE | {"selector": {"rack": "r7"}})
    secured.refusal("unsatisfiable", **MAINTENANCE, nodes=["a", "typo"])
    secured.refusal("unsatisfiable", {"cpu": 8}, **MAINTENANCE)
