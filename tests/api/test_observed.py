"""Holds that an outside scheduler has already given."""

import pytest

from tests.harness import at, expect
from tests.queues import events


def report(client, *holds, **fields):
    return expect(client.post("/v1/reservations/observed", json={"holds": holds, **fields}), 200)["results"]


def hold(node="a", cards=(), cpu=1, **fields):
    return {"placements": [{"node": node, "resources": {"cpu": cpu}, "gpu_indexes": cards}], **fields}


def observe(client, *arguments, **fields):
    (result,) = report(client, hold(*arguments, **fields))
    assert result["status"] == 200, result
    return result["reservation"]


def cards(reservation):
    return reservation["placements"][0]["gpu_indexes"]


def test_it_holds_the_cards_that_it_names_until_its_end(berth):
    berth.node("a", cpu=8, gpu=4)
    seen = observe(berth, cards=[0, 2], end=at(60), user="ada", labels={"job": "7"})
    assert (seen["state"], seen["user"], seen["placements"][0]["granted"]) == (
        "active",
        "ada",
        {"cpu": 1, "gpu": 2},
    )
    assert cards(berth.reserve({"gpu": 2})) == [1, 3]
    berth.restart(seconds_later=60)
    assert berth.now(seen)["state"] == "expired"


def test_no_limit_refuses_it_and_what_has_not_started_gives_way(berth):
    berth.node("a", cpu=8)
    expect(berth.put("/v1/tenants/lab", json={"quotas": {"default": {"cpu": 1}}}), 201)
    running, later = berth.reserve({"cpu": 2}), berth.reserve({"cpu": 6}, start=at(100), duration=10)
    berth.node("b", cpu=8)
    observe(berth, cpu=7, tenant="lab")
    assert berth.read("nodes/a")["overcommitted"]
    assert berth.now(running)["state"] == "active"
    assert berth.now(later)["placements"][0]["node"] == "b"


def test_bookings_that_swap_cards_in_one_report_move_nothing_else(berth):
    berth.node("a", cpu=8, gpu=2)
    one, other = (berth.reserve({"gpu": 1, "cpu": 1}, duration=50, name=name) for name in "xy")
    later = berth.reserve({"gpu": 2}, start=at(60), duration=10)
    report(berth, *(hold(cards=cards(b), id=a["id"], end=at(55)) for a, b in [(one, other), (other, one)]))
    corrected = berth.now(one)
    assert (cards(corrected), corrected["end"], corrected["name"]) == (cards(other), at(55), "x")
    assert not berth.read("nodes/a")["overcommitted"]
    assert berth.now(later) == later


def test_a_promise_for_later_keeps_its_nodes_and_moves_others(berth):
    berth.node("a", cpu=8, gpu=2)
    booked = berth.reserve({"cpu": 1}, start=at(100), duration=10)
    berth.node("b", cpu=8)
    whole = {"placements": [{"node": "a", "exclusive": True}], "start": at(90), "end": at(200)}
    seen = report(berth, whole)[0]["reservation"]
    assert (seen["state"], seen["degraded"], cards(seen)) == ("scheduled", False, [0, 1])
    assert berth.now(booked)["placements"][0]["node"] == "b"
    berth.clock.go_to(90)
    assert berth.now(seen)["state"] == "active"


def test_inside_a_parent_it_stays_while_it_covers_the_work(berth):
    berth.node("a", cpu=8, gpu=4)
    parent = berth.reserve({"cpu": 4, "gpu": 2}, open_to=["default"])
    inner = berth.reserve({"cpu": 2, "gpu": 1}, within=parent["id"])
    assert observe(berth, cards=cards(inner), id=inner["id"]) == berth.now(inner)
    strayed = observe(berth, cards=[3], id=inner["id"])
    assert (strayed["within"], cards(strayed), berth.now(inner)["state"]) == (None, [3], "released")


def test_one_bad_hold_does_not_stop_the_rest(berth):
    berth.node("a", cpu=8, gpu=1)
    done = berth.reserve({"cpu": 8})
    holds = (
        hold("nowhere"),
        hold(cards=[1]),
        hold(tenant="nobody"),
        hold(id=done["id"]),
        hold(end=at(-1)),
        hold(),
    )
    results = report(berth, *holds, ended=[done["id"], "unknown"], reason="It ended.")
    assert [result["status"] for result in results] == [404, 422, 404, 409, 422, 200]
    assert berth.now(done)["reason"] == "It ended."
    assert berth.read("nodes/a")["free"]["cpu"] == 7


def test_only_an_admin_may_report(secured):
    expect(secured.member("lab").post("/v1/reservations/observed", json={}), 403, "forbidden")


def test_a_victim_that_is_seen_to_begin_takes_the_end_that_was_seen(berth):
    berth.node("a", cpu=1)
    victim = berth.reserve({"cpu": 1}, start=at(100), duration=100, preemptible=True)
    berth.reserve({"cpu": 1}, start=at(150), duration=100, when_full="preempt")
    seen = observe(berth, id=victim["id"], end=at(60))
    assert (seen["state"], seen["end"]) == ("active", at(60))
    berth.reserve({"cpu": 1}, start=at(60), duration=90)
    berth.clock.go_to(60)
    assert berth.now(victim)["state"] == "expired"


def test_a_member_that_stays_on_its_node_keeps_its_number(berth):
    for name in "abc":
        berth.node(name, cpu=2)
    booked = berth.reserve({"cpu": 1}, count=2, nodes=["a", "b"], apart="node")
    stays = booked["placements"][1]
    placements = [{"node": node, "resources": {"cpu": 2}} for node in (stays["node"], "c")]
    (result,) = report(berth, {"id": booked["id"], "placements": placements})
    numbers = {one["node"]: one["member"] for one in result["reservation"]["placements"]}
    assert numbers == {stays["node"]: stays["member"], "c": 2}


def test_what_has_not_started_gives_up_a_shared_resource(berth):
    expect(berth.put("/v1/pools/default", json={"shared": {"license": 1}}), 200)
    berth.node("a", cpu=8)
    later = berth.reserve({"license": 1}, start=at(100), duration=10)
    report(berth, {"placements": [{"node": "a", "resources": {"license": 1}}]})
    assert berth.now(later)["degraded"]


def test_a_corrected_promise_is_announced_once_and_keeps_the_start_that_was_seen(berth):
    berth.node("a", cpu=8)
    victim = berth.reserve({"cpu": 8}, preemptible=True, grace=30)
    booked = berth.reserve({"cpu": 8}, when_full="preempt", duration=50)
    for _ in range(2):
        observe(berth, id=booked["id"], start=at(150), end=at(200))
    berth.release(victim)
    assert berth.now(booked)["start"] == at(150)
    assert events(berth, booked) == ["reservation.scheduled", "reservation.changed"]


def test_a_promise_keeps_a_shared_resource_through_a_report_of_other_work(berth):
    expect(berth.put("/v1/pools/default", json={"shared": {"license": 1}}), 200)
    berth.node("a", cpu=8)
    berth.reserve({"license": 1})
    (promise,) = report(berth, {"placements": [{"node": "a", "resources": {"license": 1}}], "start": at(100)})
    observe(berth)
    assert not berth.now(promise["reservation"])["degraded"]


def test_a_promise_keeps_its_room_when_a_later_report_overcommits_its_node(berth):
    berth.node("a", cpu=8)
    promise = observe(berth, cpu=8, start=at(100), end=at(200))
    observe(berth, cpu=8, end=at(110))
    assert berth.now(promise) == promise
    berth.clock.go_to(100)
    assert berth.now(promise)["state"] == "active"


@pytest.mark.parametrize("down_at", [50, 150])
def test_a_promise_that_has_begun_is_degraded_while_its_node_is_down(berth, down_at):
    berth.node("a", cpu=8)
    promise = observe(berth, start=at(100), end=at(200))
    berth.clock.go_to(down_at)
    expect(berth.patch("/v1/nodes/a", json={"state": "down"}), 200)
    berth.clock.go_to(160)
    assert (berth.now(promise)["state"], berth.now(promise)["degraded"]) == ("active", True)
    expect(berth.patch("/v1/nodes/a", json={"state": "ready"}), 200)
    assert not berth.now(promise)["degraded"]


def test_a_victim_that_gives_way_to_it_is_reprieved_on_its_new_node(berth):
    berth.node("a", cpu=1)
    victim = berth.reserve({"cpu": 1}, start=at(100), duration=100, preemptible=True)
    berth.reserve({"cpu": 1}, start=at(150), duration=100, when_full="preempt")
    berth.node("b", cpu=1)
    observe(berth, end=at(120))
    moved = berth.now(victim)
    assert (moved["placements"][0]["node"], moved["preempt_at"]) == ("b", None)


def test_a_victim_that_is_seen_on_another_node_is_reprieved(berth):
    berth.node("a", cpu=1)
    victim = berth.reserve({"cpu": 1}, duration=200, preemptible=True)
    berth.reserve({"cpu": 1}, start=at(150), duration=100, when_full="preempt")
    berth.node("b", cpu=1)
    observe(berth, "b", id=victim["id"], end=at(200))
    assert berth.now(victim)["preempt_at"] is None
