"""Lease tokens, and renewals that wait for news."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from openapi.compatibility import DOCUMENT
from tests.harness import ADMIN_TOKEN, at, expect
from tests.waiting import eventually

DAG = {"tasks": [{"id": "a", "resources": {"cpu": 1}, "duration": "1h"}], "ttl": 60}
BANK = {"block": {"cpu": 2}, "slice": {"cpu": 1}}
KINDS = {
    "reservation": ("POST", "/v1/reservations", {"resources": {"cpu": 1}, "ttl": 60}),
    "dag": ("POST", "/v1/dags", DAG),
    "slice": ("PUT", "/v1/slice-banks/bank/slices/{key}", {"ttl": 60}),
}
ALLOWED = {
    "reservation": {"get_reservation", "renew_reservation", "release_reservation"},
    "dag": {"get_dag", "list_tasks", "renew_dag", "report_task", "report_tasks", "cancel_dag"},
    "slice": {"get_slice", "take_slice", "release_slice"},
}


def book(client, kind, key):
    verb, path, body = KINDS[kind]
    response = client.request(verb, path.format(key=key), json=body, headers={"Idempotency-Key": key})
    assert response.is_success, response.text
    return response.json()


def renew(client, booking, **query):
    return client.post(
        f"/v1/{'dags' if 'counts' in booking else 'reservations'}/{booking['id']}/renew", params=query
    )


@pytest.fixture
def member(secured):
    secured.node("a", cpu=8)
    client = secured.member("vision")
    expect(client.put("/v1/slice-banks/bank", json=BANK), 201)
    return client


@pytest.mark.parametrize("kind", KINDS)
def test_a_lease_token_reaches_its_own_booking_and_nothing_else(secured, member, kind):
    own, other = book(member, kind, "own"), book(member, kind, "other")
    assert book(member, kind, "own")["lease_token"] == own["lease_token"] != other["lease_token"]
    for token in secured.read("tokens")["items"]:
        expect(secured.delete(f"/v1/tokens/{token['id']}"), 200)
    secured.restart()
    holder, let_in = secured.client(own["lease_token"]), set()
    paths = json.loads(DOCUMENT.read_bytes())["paths"]
    operations = [(verb, path, each) for path, verbs in paths.items() for verb, each in verbs.items()]
    for booking in (other, own):
        names = {"id": booking.get("id", "x"), "name": "bank", "holder": booking.get("holder", "x")}
        for verb, path, operation in sorted(operations, key=lambda each: each[0] == "delete"):
            if operation["security"]:
                response = holder.request(verb, re.sub(r"\{(\w+)\}", lambda m: names.get(m[1], "a"), path))  # noqa: B023
                assert own["lease_token"] not in response.text
                if response.status_code != 403:
                    assert booking is own
                    assert response.is_success or "requestBody" in operation, response.text
                    let_in.add(operation["operationId"])
    assert let_in == ALLOWED[kind]
    for path in ("events", "reservations", "dags", "slice-banks/bank/slices"):
        assert "lease_token" not in secured.get(f"/v1/{path}").text
    forged = other["lease_token"][:44] + own["lease_token"][44:]
    expect(secured.client(forged).get("/v1/reservations"), 401, "unauthenticated")


def test_only_what_is_booked_with_a_ttl_has_a_token(secured, member):
    leased, plain = {"resources": {"cpu": 1}, "ttl": 60}, {"resources": {"cpu": 1}}
    for _ in range(2):
        batch = member.post(
            "/v1/reservations/batch", json={"requests": [leased, plain]}, headers={"Idempotency-Key": "k"}
        )
        first, second = (each["reservation"] for each in expect(batch, 200)["results"])
        assert secured.client(first["lease_token"]).now(first)["tenant"] == "vision"
        assert "lease_token" not in second
    for verb, path, body in KINDS.values():
        assert "lease_token" not in expect(
            member.request(verb, path.format(key="x") + "?dry_run=true", json=body), 200
        )


def test_a_slices_token_neither_changes_it_nor_outlives_it(secured, member, clock):
    path, holder = (
        "/v1/slice-banks/bank/slices/job",
        secured.client(book(member, "slice", "job")["lease_token"]),
    )
    expect(holder.put(path, json={"ttl": None}), 403, "forbidden")
    clock.go_to(61)
    expect(holder.put(path), 404, "not_found")
    book(member, "slice", "job")
    assert expect(holder.delete(path), 200)["released"] is False


def test_a_renewal_waits_for_a_change_on_any_replica_and_misses_none(launch, clock):
    first, second = launch(admin_token=ADMIN_TOKEN), launch(admin_token=ADMIN_TOKEN)
    first.node("a", cpu=8)
    held = first.reserve({"cpu": 1}, ttl=60, duration="1h")
    holder, path = second.client(held["lease_token"]), f"/v1/reservations/{held['id']}"
    after = expect(renew(holder, held), 200)["revision"]
    with ThreadPoolExecutor() as pool:
        clock.go_to(10)
        waiting = pool.submit(renew, holder, held, after=after, wait=100)
        eventually(lambda: first.now(held)["expires_at"] == at(70))
        clock.go_to(11)
        expect(renew(first, held), 200)
        first.reserve({"cpu": 1})
        assert expect(renew(first, held, after=after, wait=0.5), 200)["now"] == at(11)
        assert not waiting.done(), "neither a renewal nor another booking is news"
        expect(first.patch(path, json={"duration": "2h"}), 200)
        heard = expect(waiting.result(60), 200)
    assert heard["end"] == at(7200)

    expect(first.patch(path, json={"duration": "3h"}), 200)  # between two renewals
    holder.timeout = 60
    assert expect(renew(holder, held, after=heard["revision"], wait=300), 200)["end"] == at(10_800)
    first.release(held)
    assert expect(renew(holder, held, after=after, wait=300), 409, "invalid_state")["state"] == "released"
    assert expect(renew(first, {"id": "0"}), 404, "not_found")["state"] == "unknown"
    expect(renew(first, held, wait=1), 422, "invalid_request")


def test_a_holder_hears_of_a_task_and_of_its_parents_new_end(berth):
    berth.node("a", cpu=8)
    parent = berth.reserve({"cpu": 2}, duration="1h", open_to=["default"])
    child, dag = berth.reserve({"cpu": 1}, within=parent["id"], ttl=60), book(berth, "dag", "k")
    after, berth.timeout = expect(renew(berth, dag), 200)["revision"], 60
    expect(berth.patch(f"/v1/reservations/{parent['id']}", json={"duration": "2h"}), 200)
    expect(berth.post(f"/v1/dags/{dag['id']}/tasks/a/report", json={"status": "started"}), 200)
    assert expect(renew(berth, child, after=after, wait=300), 200)["end"] == at(7200)
    assert expect(renew(berth, dag, after=after, wait=300), 200)["counts"]["running"] == 1
