"""Bookings that have not started, when what they were booked on changes."""

import pytest

from tests.harness import at, expect
from tests.queues import states
from tests.steps import change, set_state


def nodes_of(berth, reservation):
    return sorted(placement["node"] for placement in berth.now(reservation)["placements"])


@pytest.mark.parametrize(
    "node", [{"labels": {"zone": "b"}}, {"labels": {"zone": "a"}, "taints": [{"key": "x"}]}]
)
def test_a_scheduled_booking_leaves_a_node_where_it_no_longer_belongs(berth, node):
    berth.node("n1", {"zone": "a"}, cpu=4)
    running = berth.reserve({"cpu": 1}, selector={"zone": "a"})
    scheduled = berth.reserve({"cpu": 1}, selector={"zone": "a"}, start=at(100), duration=10)
    berth.node("n1", cpu=4, **node)
    assert (berth.now(scheduled)["degraded"], berth.now(running)["degraded"]) == (True, False)
    berth.node("n2", {"zone": "a"}, cpu=4)
    assert (nodes_of(berth, scheduled), nodes_of(berth, running)) == (["n2"], ["n1"])


def test_when_a_shared_resource_shrinks_the_newest_bookings_give_way(berth, clock):
    expect(berth.put("/v1/pools/default", json={"shared": {"licence": 4}}), 200)
    berth.node("n1", cpu=8)
    booked = [berth.reserve({"cpu": 1, "licence": 1}, start=at(100), duration=100) for _ in range(4)]
    expect(berth.put("/v1/pools/default", json={"shared": {"licence": 1}}), 200)
    clock.go_to(100)
    assert states(berth, *booked) == ["active"] + ["scheduled"] * 3


def test_of_two_gangs_that_each_hold_half_the_first_is_made_whole(berth, clock):
    for number in range(4):
        berth.node(f"n{number}", cpu=1)
    gangs = [berth.reserve({"cpu": 1}, count=2, start=at(100), duration=100) for _ in range(2)]
    for lost in [nodes_of(berth, gang)[0] for gang in gangs]:
        expect(berth.patch(f"/v1/nodes/{lost}", json={"state": "down"}), 200)
    clock.go_to(100)
    assert states(berth, *gangs) == ["active", "scheduled"]


def test_a_booking_that_was_extended_past_its_deadline_moves_by_evicting(berth):
    expect(berth.put("/v1/pools/default", json={"auto_preempt": True}), 200)
    berth.node("n1", cpu=4)
    booked = berth.reserve({"cpu": 4}, start=at(100), duration=100, deadline=at(200), when_full="later")
    change(berth, booked, duration=200)
    berth.node("n2", cpu=4)
    victim = berth.reserve({"cpu": 4}, preemptible=True)
    assert set_state(berth, "n1", "draining")["moved"] == [booked["id"]]
    assert (nodes_of(berth, booked), berth.now(victim)["preempt_at"]) == (["n2"], at(100))


def test_a_booking_that_moved_by_evicting_gets_its_start_back_if_the_victim_leaves_early(berth):
    expect(berth.put("/v1/pools/default", json={"auto_preempt": True}), 200)
    berth.node("n1", cpu=4)
    booked = berth.reserve({"cpu": 4}, start=at(10), duration=100)
    berth.node("n2", cpu=4)
    victim = berth.reserve({"cpu": 4}, preemptible=True, grace=30)
    set_state(berth, "n1", "draining")
    assert berth.now(booked)["start"] == at(30)
    expect(berth.delete(f"/v1/reservations/{victim['id']}"), 200)
    assert (berth.now(booked)["start"], berth.now(booked)["end"]) == (at(10), at(110))


def test_a_booking_with_no_room_finds_it_once_it_starts_later(berth):
    berth.node("n1", cpu=4)
    booked = berth.reserve({"cpu": 4}, start=at(100), duration=100)
    berth.node("n2", cpu=4)
    berth.reserve({"cpu": 4}, start=at(100), duration=50)
    assert set_state(berth, "n1", "draining")["degraded"] == [booked["id"]]
    assert not change(berth, booked, start=at(150), end=at(200))["degraded"]


def test_running_work_on_a_draining_node_that_falls_silent_is_degraded(berth, clock):
    berth.node("n1", cpu=1, heartbeat_timeout=30)
    running = berth.reserve({"cpu": 1})
    expect(berth.patch("/v1/nodes/n1", json={"state": "draining"}), 200)
    clock.go_to(31)
    node = berth.read("nodes/n1")
    assert (node["state"], node["silent"], berth.now(running)["degraded"]) == ("draining", True, True)
    expect(berth.post("/v1/nodes/n1/heartbeat"), 200)
    assert (berth.read("nodes/n1")["silent"], berth.now(running)["degraded"]) == (False, False)


def test_returning_a_silent_node_records_no_heartbeat(berth, clock):
    berth.node("n1", cpu=1, heartbeat_timeout=30)
    clock.go_to(100)
    assert berth.read("nodes/n1")["state"] == "down"
    returned = expect(berth.patch("/v1/nodes/n1", json={"state": "ready"}), 200)
    assert (returned["state"], returned["last_heartbeat"]) == ("ready", at(0))
