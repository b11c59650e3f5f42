"""Events, usage, retention and metrics."""

import csv
import json
from contextlib import ExitStack

import pytest

from tests.harness import GI, at, expect

pytestmark = pytest.mark.both_databases

DAY = 86_400


def next_event(lines):
    return json.loads(next(line for line in lines if line.startswith("data:"))[5:])


def test_events_page_in_commit_order_and_stream_from_where_a_reader_left(berth):
    berth.node("n1", cpu=1)
    booked = berth.reserve({"cpu": 1})
    page = berth.read("events", limit=1)
    rest = berth.read("events", cursor=page["next"])
    assert [event["type"] for event in page["items"] + rest["items"]] == [
        "node.created",
        "reservation.activated",
    ]
    assert berth.read("events", cursor=rest["next"]) == {"items": [], "next": rest["next"]}
    assert berth.read("events", type="reservation")["items"] == rest["items"]
    with berth.client().stream("GET", "/v1/events/stream", headers={"Last-Event-ID": page["next"]}) as stream:
        lines = stream.iter_lines()
        assert next_event(lines) == rest["items"][0]
        berth.release(booked)
        assert next_event(lines)["type"] == "reservation.released"
        berth.restart()
        assert not any(lines)


def test_streams_send_what_pages_list_and_one_that_is_revoked_ends_alone(secured):
    secured.node("n1", cpu=8)
    team, other = secured.member("team"), secured.member("other")
    first = team.reserve({"cpu": 1})
    readers = [(team, {}), (secured, {"type": "reservation.released"}), (team, {"subject": first["id"]})]
    readers += [(secured, {"type": "node"}), (secured, {"user": "ada"})]
    issued = expect(secured.post("/v1/tokens", json={"role": "viewer", "tenant": "team"}), 201)
    ada = secured.client(
        expect(secured.post("/v1/tokens", json={"role": "admin", "user": "ada"}), 201)["token"]
    )
    cursor = secured.read("events", cursor="now")["next"]
    with ExitStack() as stack:
        revoked, *streams = (
            stack.enter_context(client.stream("GET", "/v1/events/stream", params={"cursor": cursor, **query}))
            for client, query in [(secured.client(issued["token"]), {}), *readers]
        )
        expect(secured.delete(f"/v1/tokens/{issued['id']}"), 200)
        other.release(other.reserve({"cpu": 1}))
        ada.node("n2", cpu=1)
        team.release(first)
        assert first["id"] not in revoked.read().decode()
        for (client, query), stream in zip(readers, streams, strict=True):
            listed, lines = client.read("events", cursor=cursor, **query)["items"], stream.iter_lines()
            assert listed
            assert [next_event(lines) for _ in listed] == listed


def test_usage_is_what_was_granted_while_it_was_active(berth, clock):
    berth.put("/v1/tenants/=cmd;@x", json={})
    berth.node("n1", cpu=8, memory="8Gi")
    berth.reserve({"cpu": 2, "memory": "1Gi"}, start=at(10), duration=100)
    berth.reserve({"cpu": 0.5}, tenant="=cmd;@x")
    clock.go_to(1000)

    def used(**span):
        return {entry["tenant"]: entry["resource_seconds"] for entry in berth.read("usage", **span)["items"]}

    assert used() == {"default": {"cpu": 200, "memory": 100 * GI}, "=cmd;@x": {"cpu": 500}}
    assert used(start=at(100), end=at(200)) == {
        "default": {"cpu": 20, "memory": 10 * GI},
        "=cmd;@x": {"cpu": 50},
    }
    rows = list(csv.reader(berth.get("/v1/usage", headers={"Accept": "text/csv"}).text.splitlines()))
    assert rows[:2] == [
        ["tenant", "pool", "resource", "resource_seconds"],
        ["'=cmd;'@x", "default", "cpu", "500.000"],
    ]


def test_history_is_forgotten_after_its_retention_but_usage_is_not(berth, clock):
    berth.node("n1", cpu=8, widgets=2**53)
    live = berth.reserve({"widgets": 2**53})
    request = {"json": {"resources": {"cpu": 1}, "duration": 10}, "headers": {"Idempotency-Key": "k"}}
    finished = expect(berth.post("/v1/reservations", **request), 201)
    for start in (20, 40, 60):
        berth.reserve({"cpu": 1}, start=at(start), duration=10)
    clock.go_to(29 * DAY)
    assert berth.now(finished)["state"] == "expired"
    clock.go_to(31 * DAY)
    berth.read("pools")
    berth.restart()
    expect(berth.get(f"/v1/reservations/{finished['id']}"), 404)
    assert berth.read("reservations")["items"] == [live]
    assert berth.read("events")["items"] == []
    used = berth.read("usage", end=at(3600))["items"][0]["resource_seconds"]
    assert used == {"cpu": 40, "widgets": 2**53 * 3600}
    assert expect(berth.post("/v1/reservations", **request), 201)["id"] != finished["id"]


def test_metrics_count_decisions_and_show_the_pools(berth):
    berth.node("n1", cpu=2)
    berth.reserve({"cpu": 2})
    berth.ask({"cpu": 1})
    berth.ask({"cpu": 1}, when_full="queue")
    response = berth.get("/metrics", headers={"X-Request-Id": "mine-1"})
    assert response.headers["x-request-id"] == "mine-1"
    for outcome in ("admitted", "insufficient_capacity", "queued"):
        assert f'berth_decisions_total{{kind="reservation",outcome="{outcome}"}} 1.0' in response.text
    assert 'berth_queue_depth{pool="default"} 1.0' in response.text
    assert 'berth_pool_free{pool="default",resource="cpu"} 0.0' in response.text


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("reservations", {"resources": {"cpu": 1}}),
        (
            "reservations/batch",
            {"requests": [{"resources": {"cpu": 1}}, {"resources": {"cpu": 1}, "duration": 1}]},
        ),
        ("dags", {"start": at(99 * DAY), "tasks": [{"id": "a", "duration": 60, "resources": {"cpu": 1}}]}),
        (
            "series",
            {
                "first": "2027-03-02T09:00",
                "timezone": "UTC",
                "rrule": "FREQ=MONTHLY;COUNT=6",
                "reservation": {"resources": {"cpu": 1}, "duration": "1h"},
            },
        ),
    ],
)
def test_an_idempotency_key_lasts_as_long_as_its_booking(berth, clock, path, body):
    def is_replayed_on(day):
        clock.go_to(day * DAY)
        berth.read("pools")
        response = berth.post(f"/v1/{path}", json=body, headers={"Idempotency-Key": "k"})
        return "idempotency-replayed" in response.headers

    berth.node("n1", cpu=8)
    assert [is_replayed_on(day) for day in (0, 31, 70)] == [False, True, True]
    kind = path.removesuffix("/batch")
    (booking,) = berth.read(kind)["items"]
    expect(berth.delete(f"/v1/{kind}/{booking['id']}"), 200)
    assert [is_replayed_on(day) for day in (99, 101)] == [True, False]
