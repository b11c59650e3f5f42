"""Bad input gets a problem document that says what to change, and holds nothing."""

import pytest

from tests.harness import at, expect

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
CPU = {"resources": {"cpu": 1}}
JSON = {"Content-Type": "application/json"}
FAULTY = [
    ({}, "resources", "ask for something"),
    ({"resources": {"cpu": 0}}, "resources", "ask for something"),
    ({"resources": {"cpu": -1}}, "resources.cpu", "negative"),
    ({"resources": {"cpu": True}}, "resources.cpu", "number"),
    ({"resources": {"cpu": "1,500"}}, "resources.cpu", "1500 or 1.500"),
    ({"resources": {"memory": 4096}}, "resources.memory", "4096Mi"),
    ({"resources": {"memory": "16g"}}, "resources.memory", "16Gi"),
    ({"resources": {"gpu": 1.5}}, "resources.gpu", "whole cards"),
    ({"resources": {"gpu": 1, "gpu_memory": "1Gi"}}, "resources", "not both"),
    (CPU | {"duraton": 5}, "duraton", "did you mean 'duration'"),
    ({"groups": [CPU | {"cuont": 2}]}, "groups.0.cuont", "did you mean 'count'"),
    (CPU | {"groups": [CPU]}, "resources", "inside a group"),
    ({"groups": [CPU | {"name": "a"}] * 2}, "groups", "name of its own"),
    (CPU | {"count": 10_001}, "count", "10000 members"),
    (CPU | {"selector": {"rack": 7}}, "selector.rack", "a string"),
    (CPU | {"selector": {"rack": []}}, "selector.rack", "a list of 1"),
    (CPU | {"count": "2"}, "count", "integer"),
    (CPU | {"start": "2027-03-01T09:00:00"}, "start", "ambiguous"),
    (CPU | {"start": at(-61)}, "start", "past"),
    (CPU | {"start": at(6 * 366 * 86_400)}, "start", "ahead"),
    (CPU | {"start": at(9), "end": at(9)}, "end", "must end after"),
    (CPU | {"duration": 0}, "duration", "above zero"),
    (CPU | {"duration": "P1M"}, "duration", "months"),
    (CPU | {"duration": 5, "end": at(9)}, "end", "not both"),
    (CPU | {"duration": 5, "deadline": at(9)}, "deadline", "later"),
    (CPU | {"name": "a\0b"}, "", "NUL"),
    ([], "", "JSON object"),
]


def test_each_fault_is_located_and_explained(berth):
    berth.node("n1", cpu=4)
    for body, loc, advice in FAULTY:
        problem = expect(berth.post("/v1/reservations", json=body), 422, "invalid_request")
        assert problem["errors"][0]["loc"] == loc, problem
        assert advice in problem["detail"], problem
        assert not problem["detail"].endswith("?."), problem
    several = {"resources": {"cpu": "x", "memory": 5}, "ttl": "soon", "when_full": "never"}
    errors = expect(berth.post("/v1/reservations", json=several), 422)["errors"]
    assert {error["loc"] for error in errors} == {"resources.cpu", "resources.memory", "ttl", "when_full"}
    assert berth.read("nodes/n1")["free"] == {"cpu": 4}
    assert berth.reserve(**CPU, start=at(-59))["start"] == at(0)


def test_what_is_not_json_or_not_a_route_is_a_problem_too(launch):
    berth = launch(max_body_bytes=20_000)
    berth.node("n1", cpu=4)
    for text in (b"", b"{", b'{"resources": {"cpu": NaN}}', b'{"name": "\\ud800"}', b"\xff", b"[" * 9_000):
        expect(berth.post("/v1/reservations", content=text, headers=JSON), 422, "invalid_request")
    problem = expect(berth.post("/v1/reservations", data={"cpu": "1"}), 415)
    assert "Content-Type: application/json" in problem["detail"]
    for content in (b" " * 20_001, iter([b" " * 9_000] * 3)):
        expect(berth.post("/v1/reservations", content=content, headers=JSON), 413, "too_large")
    assert "dry_run" in expect(berth.post("/v1/reservations?dryrun=true", json=CPU), 422)["detail"]
    assert "default" in expect(berth.ask(**CPU, pool="defualt"), 404, "not_found")["detail"]
    expect(berth.post("/v1/reservations/batch", json={"requests": [{}] * 1001}), 422, "invalid_request")
    for path in (
        "/v1/reservations/%00",
        "/v1/reservations?name=%00",
        "/v1/nodes?limit=1001",
        "/v1/events?cursor=x",
    ):
        expect(berth.get(path), 422, "invalid_request")
    expect(berth.get("/v1/nothing"), 404, "not_found")
    response = berth.put("/v1/reservations")
    assert (response.status_code, response.headers["allow"]) == (405, "GET, POST")
    assert berth.read("reservations")["items"] == []


def test_a_blank_query_parameter_is_absent_but_a_blank_dry_run_never_books(berth):
    berth.node("n1", labels={"rack": ""}, cpu=4)
    berth.reserve(**CPU)
    for path in (
        "nodes?pool=&state=&selector=",
        "nodes?cursor=&selector=rack=&limit=",
        "reservations?pool=&tenant=&state=&node=&name=&label=",
        "events?cursor=&type=node.created&subject=",
        "pools/default/availability?start=&end=",
    ):
        assert len(expect(berth.get(f"/v1/{path}"), 200)["items"]) == 1, path
    for query in ("dry_run=", "dry_run", "dryrun="):
        expect(berth.post(f"/v1/reservations?{query}", json=CPU), 422, "invalid_request")
    expect(berth.patch("/v1/nodes?selector=&pool=", json={"state": "down"}), 422, "invalid_request")
