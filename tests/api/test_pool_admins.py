"""An admin's token that has `pools`."""

import json
import re

import pytest

from tests.harness import at, expect

DAG = {"tasks": [{"id": "a", "resources": {"cpu": 1}, "duration": "1m"}]}
SERIES = {"first": "2027-03-02T09:00", "rrule": "FREQ=DAILY;COUNT=1"}
BANK = {"slice": {"cpu": 1}, "block": {"cpu": 2}}


@pytest.fixture
def scoped(secured):
    expect(secured.put("/v1/pools/mine", json={}), 201)
    expect(secured.put("/v1/tenants/lab", json={"quotas": {"default": {"cpu": 4}}}), 201)
    secured.node("own", pool="mine", cpu=8)
    secured.node("foreign", cpu=8)
    return secured.client(
        expect(secured.post("/v1/tokens", json={"role": "admin", "pools": ["mine"]}), 201)["token"]
    )


def test_it_does_everything_in_its_pools_for_any_tenant(secured, scoped):
    secured.restart()
    scoped.base_url = secured.url
    assert scoped.read("whoami")["pools"] == ["mine"]
    scoped.node("new", pool="mine", cpu=1)
    expect(scoped.patch("/v1/nodes/new", json={"state": "draining"}), 200)
    expect(scoped.delete("/v1/nodes/new"), 200)
    expect(scoped.put("/v1/pools/mine", json={"strategy": "spread"}), 200)
    expect(scoped.post("/v1/dags", json=DAG | {"pool": "mine", "tenant": "lab"}), 201)
    parent = scoped.reserve({"cpu": 2}, pool="mine", tenant="lab", open_to=["lab"])
    scoped.release(scoped.reserve({"cpu": 1}, tenant="lab", within=parent["id"]))
    scoped.release(secured.reserve({"cpu": 1}, pool="mine", tenant="lab"))


def test_it_changes_nothing_else(secured, scoped):
    theirs = secured.reserve({"cpu": 1}, open_to=["default"])
    expect(secured.put("/v1/slice-banks/theirs", json=BANK), 201)
    before = secured.read("events", cursor="now")["next"]
    node = {"capacity": {"cpu": 1}}
    for method, path, body in [
        ("POST", "reservations", {"resources": {"cpu": 99}}),
        ("POST", "reservations", {"resources": {"cpu": 1}, "within": theirs["id"]}),
        ("POST", "reservations/observed", {"ended": [theirs["id"]]}),
        ("POST", "dags", DAG),
        ("PUT", "slice-banks/new", BANK),
        ("PUT", "nodes/foreign", node | {"pool": "mine"}),
        ("PUT", "nodes/own", node),
        ("PATCH", "nodes/foreign", {"state": "down"}),
        ("PATCH", "nodes?pool=default", {"state": "down"}),
        ("DELETE", "nodes/foreign?force=true", None),
        ("PUT", "pools/default", {}),
        ("PUT", "pools/new", {}),
        ("PUT", "tenants/lab", {}),
        ("DELETE", "tenants/lab", None),
        ("POST", "tokens", {"role": "admin"}),
        ("GET", "tokens", None),
        ("GET", "task-kinds", None),
        ("GET", "configuration", None),
        ("PUT", "configuration", {}),
    ]:
        response = scoped.request(method, f"/v1/{path}", json=body)
        assert response.status_code == 403, (method, path, response.text)
    expect(scoped.delete(f"/v1/reservations/{theirs['id']}"), 404)
    expect(scoped.put("/v1/slice-banks/theirs", json=BANK | {"pool": "mine"}), 404)
    assert secured.read("events", cursor=before)["items"] == []


def use(berth, pool, name):
    """Something of every kind happens in the pool. Returns the ids of the bookings."""
    berth.node(f"{name}-gone", pool=pool, cpu=1)
    expect(berth.delete(f"/v1/nodes/{name}-gone"), 200)
    expect(berth.put(f"/v1/pools/{pool}", json={"strategy": "spread"}), 200)
    expect(berth.put(f"/v1/pools/{pool}/bridge", json={"scheduler": "slurm", "trouble": name}), 200)
    expect(berth.put(f"/v1/slice-banks/{name}", json=BANK | {"pool": pool}), 201)
    expect(berth.put(f"/v1/slice-banks/{name}/slices/holder"), 201)
    asked = {"pool": pool, "name": name, "tenant": "lab"}
    each = asked | {"resources": {"cpu": 1}, "duration": "1h"}
    dag = expect(berth.post("/v1/dags", json=DAG | asked), 201)
    expect(berth.post(f"/v1/dags/{dag['id']}/tasks/a/report", json={"status": "started"}), 200)
    series = expect(berth.post("/v1/series", json=SERIES | {"reservation": each}), 201)
    return [berth.reserve(**each)["id"], dag["id"], series["id"]]


def test_no_read_shows_anything_of_another_pool(secured, scoped):
    expect(secured.put("/v1/pools/foreign", json={}), 201)
    secured.node("foreign", pool="foreign", cpu=8)
    limits = {
        key: {"foreign": {"cpu": 4_000}} for key in ("quotas", "user_quotas", "budgets", "borrow_limits")
    }
    expect(secured.put("/v1/tenants/department", json=limits), 201)
    expect(secured.put("/v1/tenants/lab", json=limits | {"parent": "department"}), 200)
    ids = use(secured, "foreign", "foreign")
    secured.clock.go_to(10)
    expect(secured.patch("/v1/nodes/foreign", json={"state": "draining"}), 200)
    paths = secured.get("/openapi.json").json()["paths"]
    for path in [path for path in paths if "get" in paths[path] and "stream" not in path]:
        if "{" not in path:
            reply = scoped.get(path)
            assert reply.status_code == (403 if re.search("tokens|configuration|kinds", path) else 200), path
            assert not re.search("|".join(["foreign", *ids]), reply.text), path
        elif "tenants" not in path:
            urls = {path.format(id=key, name="foreign", holder="holder") for key in ids}
            assert any(secured.get(url).is_success for url in urls), path
            assert {scoped.get(url).status_code for url in urls} <= {403, 404}, path
    assert "foreign" not in json.dumps(scoped.read("tenants/lab"))
    assert secured.read("usage")["items"]


def test_it_reads_all_the_events_of_its_pools_and_tenants_and_no_others(secured, scoped):
    cursor = secured.read("events", cursor="now")["next"]
    with scoped.stream("GET", "/v1/events/stream", params={"cursor": cursor}) as stream:
        use(secured, "default", "same")
        expect(secured.delete("/v1/slice-banks/same/slices/holder"), 200)
        expect(secured.delete("/v1/slice-banks/same"), 200)
        expect(secured.post("/v1/tokens", json={"role": "viewer"}), 201)
        foreign = secured.read("events", cursor=cursor)
        use(secured, "mine", "same")
        expect(secured.put("/v1/tenants/new", json={}), 201)
        own = secured.read("events", cursor=foreign["next"])["items"]
        sent = (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:"))
        assert [next(sent) for _ in own] == own
    nouns = {event["type"].partition(".")[0] for event in own}
    assert nouns == {"node", "pool", "bank", "slice", "reservation", "series", "dag", "task", "tenant"}
    assert scoped.read("events", cursor=cursor)["items"] == own
    assert scoped.read("summaries/history", limit=len(own))["items"] == own[::-1]
    named = scoped.read("summaries/history", subject="same")["items"]
    assert named == [event for event in own[::-1] if event["subject"] == "same"]


def test_a_node_that_joins_its_pool_brings_no_history_of_bookings(secured, scoped):
    secured.node("spare", cpu=8)
    booked = secured.reserve({"cpu": 1}, start=at(3_600), duration="1h")
    left = booked["placements"][0]["node"]
    expect(secured.patch(f"/v1/nodes/{left}", json={"state": "draining"}), 200)
    expect(secured.put(f"/v1/nodes/{left}", json={"pool": "mine", "capacity": {"cpu": 8}}), 200)
    assert secured.read(f"summaries/nodes/{left}")["total"] == 1
    assert scoped.read(f"summaries/nodes/{left}")["displaced"] == []


def test_only_an_admins_token_takes_pools_and_they_must_exist(secured):
    expect(secured.post("/v1/tokens", json={"role": "scheduler", "pools": ["default"]}), 422)
    expect(secured.post("/v1/tokens", json={"role": "admin", "pools": []}), 422)
    expect(secured.post("/v1/tokens", json={"role": "admin", "pools": ["typo"]}), 404)
