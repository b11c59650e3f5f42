"""Two admins never undo each other: ETags, If-Match and If-None-Match."""

import pytest

from tests.harness import expect

BANK = {"block": {"cpu": 2}, "slice": {"cpu": 1}}
THINGS = {
    "pools/batch": ({}, {"strategy": "spread"}),
    "tenants/vision": ({}, {"weight": 2}),
    "nodes/b": ({"capacity": {"cpu": 1}}, {"capacity": {"cpu": 2}}),
    "slice-banks/small": (BANK, BANK | {"spare": 3}),
}


@pytest.mark.parametrize("thing", THINGS)
def test_a_change_is_made_only_to_what_was_read(berth, thing):
    berth.node("a", cpu=8)
    path, (first, second) = f"/v1/{thing}", THINGS[thing]
    expect(berth.put(path, json=first, headers={"If-Match": "*"}), 412, "precondition_failed")
    created = berth.put(path, json=first, headers={"If-None-Match": "*"})
    old = expect(created, 201)["etag"]
    assert created.headers["etag"] == berth.get(path).headers["etag"] == old
    expect(berth.put(path, json=second, headers={"If-None-Match": "*"}), 412, "precondition_failed")
    assert expect(berth.put(path, json=created.json(), headers={"If-Match": old}), 200)["etag"] == old

    new = expect(berth.put(path, json=second, headers={"If-Match": f'"other", {old}'}), 200)["etag"]
    assert new != old
    for stale in (old, f"W/{new}", ""):
        expect(berth.put(path, json=first, headers={"If-Match": stale}), 412, "precondition_failed")
        expect(berth.delete(path, headers={"If-Match": stale}), 412, "precondition_failed")
    berth.restart()
    expect(berth.delete(path, headers={"If-Match": new}), 200)


def test_bookings_heartbeats_and_silence_change_no_etag(berth, clock):
    berth.node("a", cpu=8, heartbeat_timeout=10)
    expect(berth.put("/v1/slice-banks/small", json=BANK), 201)
    things = "pools/default", "tenants/default", "nodes/a", "slice-banks/small"
    before = [berth.read(thing)["etag"] for thing in things]
    berth.reserve({"cpu": 1})
    expect(berth.put("/v1/slice-banks/small/slices/job"), 201)
    expect(berth.post("/v1/nodes/a/heartbeat"), 200)
    clock.go_to(60)
    assert berth.read("nodes/a")["state"] == "down"
    assert [berth.read(thing)["etag"] for thing in things] == before


def test_a_patch_of_a_node_obeys_if_match(berth):
    seen = {"If-Match": berth.node("a", cpu=8)["etag"]}
    expect(berth.patch("/v1/nodes/a", json={"labels": {"rack": "r1"}}, headers=seen), 200)
    expect(berth.patch("/v1/nodes/a", json={"labels": None}, headers=seen), 412, "precondition_failed")
    expect(berth.patch("/v1/nodes?name=a", json={"labels": None}, headers=seen), 422, "invalid_request")
    assert berth.read("nodes/a")["labels"] == {"rack": "r1"}


def test_a_change_that_has_no_etag_refuses_if_match(berth):
    berth.node("a", cpu=8)
    held, stale = berth.reserve({"cpu": 1}), {"If-Match": '"stale"'}
    for response in (
        berth.put("/v1/configuration", json={"pools": {"batch": {}}}, headers=stale),
        berth.patch("/v1/nodes?pool=default", json={"state": "down"}, headers=stale),
        berth.delete(f"/v1/reservations/{held['id']}", headers=stale),
    ):
        assert expect(response, 422)["errors"][0]["loc"] == "If-Match"
    assert berth.now(held) == held
    expect(berth.get("/v1/pools/batch"), 404)
