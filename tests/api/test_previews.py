"""With `?expect=`, a request is done only as its dry run showed it."""

from functools import partial

import pytest

from tests.harness import at, expect

TASK = {"id": "one", "resources": {"cpu": 4}, "duration": 600}


def previewed(berth, path, body=None, method="POST"):
    """The dry run's reply, and a way to send the same request under its preview."""
    reply = expect(berth.request(method, f"/v1/{path}", json=body, params={"dry_run": True}), 200)

    def send(**headers):
        return berth.request(
            method, f"/v1/{path}", json=body, params={"expect": reply["preview"]}, headers=headers
        )

    return reply, send


def refused(berth, send):
    """Why it was refused. Nothing may have happened."""
    cursor = berth.read("events", cursor="now")["next"]
    detail = expect(send(), 412, "precondition_failed")["detail"]
    assert berth.read("events", cursor=cursor)["items"] == []
    return detail


def series(**reservation):
    return {
        "first": "2027-03-01T09:00",
        "rrule": "FREQ=DAILY;COUNT=3",
        "reservation": {"duration": "1h"} | reservation,
    }


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("reservations", {"resources": {"cpu": 1}}),
        ("reservations", {"resources": {"cpu": 1}, "end": at(600)}),
        ("reservations", {"resources": {"cpu": 1}, "count": 9, "min_count": 1, "duration": 600}),
        ("reservations/batch", {"requests": [{"resources": {"cpu": 3}, "duration": 600}] * 2}),
        ("series", series(resources={"cpu": 1}, count=9, min_count=1)),
        ("dags", {"tasks": [TASK]}),
    ],
)
def test_what_comes_out_the_same_is_booked_once(berth, clock, path, body):
    berth.node("a", cpu=4)
    _, send = previewed(berth, path, body)
    clock.go_to(59)
    response = send(**{"Idempotency-Key": "key"})
    assert response.is_success, response.text
    assert "preview" not in response.json()
    clock.go_to(200)
    assert send(**{"Idempotency-Key": "key"}).headers["idempotency-replayed"] == "true"


def test_an_end_that_the_client_counts_from_now_keeps_its_length(berth, clock):
    berth.node("a", cpu=4)
    body = {"resources": {"cpu": 1}, "end": at(600)}
    _, send = previewed(berth, "reservations", body)
    clock.go_to(30)
    body["end"] = at(629)
    assert "length" in refused(berth, send)
    body["end"] = at(629.95)
    expect(send(), 201)


@pytest.mark.parametrize(
    ("path", "body", "taken", "why"),
    [
        ("reservations", {"resources": {"cpu": 1}, "count": 4, "min_count": 1}, {}, "size"),
        (
            "reservations",
            {"alternatives": [{"resources": {"cpu": 4}}, {"resources": {"cpu": 1}}]},
            {},
            "alternative",
        ),
        (
            "reservations",
            {"resources": {"cpu": 4}, "duration": 600, "min_duration": 60},
            {"start": at(590)},
            "length",
        ),
        (
            "reservations",
            {"resources": {"cpu": 4}, "when_full": "preempt"},
            {"preemptible": True},
            "other bookings",
        ),
        ("reservations", {"resources": {"cpu": 4}, "when_full": "later"}, {"duration": 5}, "at once"),
        ("reservations", {"resources": {"cpu": 4}, "when_full": "queue"}, {"duration": 5}, "queue"),
        (
            "reservations",
            {"resources": {"cpu": 4}, "when_full": "later", "start": at(100)},
            {"duration": 161},
            "later",
        ),
        ("reservations/batch", {"requests": [{"resources": {"cpu": 2}}] * 2}, {}, "size"),
        ("series", series(resources={"cpu": 1}, count=4, min_count=1), {}, "size"),
        ("series", series(resources={"cpu": 4}) | {"on_conflict": "skip"}, {"duration": "1d"}, "size"),
        ("dags", {"tasks": [TASK]}, {"duration": 5}, "at once"),
        ("dags", {"tasks": [TASK, TASK | {"id": "two"}]}, {"start": at(600), "duration": 61}, "later"),
    ],
)
def test_what_comes_out_otherwise_is_refused(berth, path, body, taken, why):
    berth.node("a", cpu=4)
    _, send = previewed(berth, path, body)
    other = berth.reserve({"cpu": 1}, **taken)
    assert why in refused(berth, send)
    berth.release(other)
    assert berth.read("pools/default")["free"] == {"cpu": 4}
    assert send().is_success


def test_victims_are_those_that_were_shown_and_a_wait_may_turn_out_shorter(berth):
    berth.node("a", cpu=4)
    first = berth.reserve({"cpu": 4}, preemptible=True, duration=600)
    _, evict = previewed(berth, "reservations", {"resources": {"cpu": 4}, "when_full": "preempt"})
    _, queue = previewed(
        berth, "reservations", {"resources": {"cpu": 4}, "when_full": "queue", "duration": 60}
    )
    berth.release(first)
    second = berth.reserve({"cpu": 4}, preemptible=True, duration=700)
    refused(berth, evict)
    assert "later" in refused(berth, queue)
    berth.release(second)
    assert expect(queue(), 201)["state"] == "active"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("reservations", {"resources": {"cpu": 1}}),
        ("reservations/batch", {"requests": [{"resources": {"cpu": 1}}]}),
        ("dags/from/berth", {"tasks": [TASK]}),
        ("nodes", {"nodes": [{"name": "b", "capacity": {"cpu": 1}}]}),
    ],
)
def test_a_text_that_is_no_preview_changes_nothing(berth, path, body):
    """A script sends an empty one if its dry run failed."""
    berth.node("a", cpu=4)
    for text in ("", "nonsense", "é", "eJyLjgUAARUAuQ"):
        refused(berth, partial(berth.post, f"/v1/{path}", json=body, params={"expect": text}))


def test_a_dag_that_evicts_or_waits_is_held_to_that(berth):
    berth.node("a", cpu=4)
    other = berth.reserve({"cpu": 4}, preemptible=True)
    _, wait = previewed(berth, "dags", {"tasks": [TASK], "when_full": "queue"})
    expect(berth.delete(f"/v1/dags/{expect(wait(), 202)['id']}"), 200)
    expect(berth.put("/v1/pools/default", json={"auto_preempt": True}), 200)
    _, evict = previewed(berth, "dags", {"tasks": [TASK]})
    berth.release(other)
    other = berth.reserve({"cpu": 4}, preemptible=True)
    refused(berth, evict)
    assert berth.now(other) == other
    assert expect(previewed(berth, "dags", {"tasks": [TASK]})[1](), 201)["evicts"][0]["id"] == other["id"]


def test_added_tasks_are_held_to_their_preview(berth):
    berth.node("a", cpu=4)
    dag = expect(berth.post("/v1/dags", json={"tasks": [TASK], "open": True}), 201)
    _, send = previewed(berth, f"dags/{dag['id']}/tasks", {"tasks": [TASK | {"id": "two"}]})
    other = berth.reserve({"cpu": 1}, start=at(600), duration=100)
    refused(berth, send)
    berth.release(other)
    assert len(expect(send(), 200)["tasks"]) == 2


def test_an_extension_says_when_it_leaves_its_node(berth):
    berth.node("a", cpu=4)
    booked = berth.reserve({"cpu": 4}, start=at(100), duration=100)
    berth.node("b", cpu=4)
    reply, send = previewed(berth, f"reservations/{booked['id']}", {"duration": 200}, "PATCH")
    assert reply["leaves"] == []
    berth.reserve({"cpu": 4}, start=at(200), duration=100, nodes=["a"])
    refused(berth, send)
    reply, send = previewed(berth, f"reservations/{booked['id']}", {"duration": 200}, "PATCH")
    assert reply["leaves"] == ["a"]
    assert expect(send(), 200)["placements"][0]["node"] == "b"


def test_moving_or_ending_a_parent_lists_what_is_inside(secured):
    secured.node("a", cpu=4)
    owner, guest = secured.member("owner"), secured.member("guest")
    course = expect(owner.post("/v1/series", json=series(resources={"cpu": 4}, open_to=["guest"])), 201)
    parent = course["occurrences"][0]["id"]
    changes = [
        (f"series/{course['id']}", None, "DELETE"),
        (f"reservations/{parent}", None, "DELETE"),
        (f"reservations/{parent}", {"start": at(3600)}, "PATCH"),
    ]
    stale = [previewed(secured, *change)[1] for change in changes]
    inner = guest.reserve({"cpu": 1}, within=parent, name="secret", when_full="later")
    for change, send in zip(changes, stale, strict=True):
        refused(secured, send)
        assert [one["id"] for one in previewed(secured, *change)[0]["inside"]] == [inner["id"]]
        assert [(one["name"], one["tenant"]) for one in previewed(owner, *change)[0]["inside"]] == [
            (None, None)
        ]
    assert guest.now(inner) == inner
    assert expect(previewed(owner, *changes[0])[1](), 200)["state"] == guest.now(inner)["state"] == "released"


def test_a_drain_is_held_to_the_bookings_that_it_was_seen_to_displace(berth):
    berth.node("a", cpu=4)
    change = "nodes", {"state": "draining"}
    berth.params = {"pool": "default"}
    _, send = previewed(berth, *change, "PATCH")
    berth.params = {}
    berth.reserve({"cpu": 1}, start=at(100), duration=100)
    berth.params = {"pool": "default"}
    expect(send(), 412, "precondition_failed")
    assert expect(previewed(berth, *change, "PATCH")[1](), 200)["updated"] == ["a"]


BANK = {"block": {"cpu": 2}, "slice": {"cpu": 1}, "spare": 4}


def test_a_bank_is_held_to_the_slices_that_it_was_seen_to_get(berth):
    berth.node("a", cpu=4)
    reply, send = previewed(berth, "slice-banks/small", BANK, "PUT")
    rival = berth.reserve({"cpu": 2})
    assert "size" in refused(berth, send)
    expect(berth.get("/v1/slice-banks/small"), 404)
    berth.release(rival)
    assert expect(send(), 201)["slices_total"] == reply["slices_total"] == 4


def test_a_bank_that_grows_in_turns_is_held_to_all_of_them(berth):
    berth.node("a", cpu=600)
    reply, send = previewed(berth, "slice-banks/many", BANK | {"block": {"cpu": 1}, "spare": 600}, "PUT")
    rival = berth.reserve({"cpu": 10})
    assert "size" in refused(berth, send)
    berth.release(rival)
    assert expect(send(), 201)["slices_total"] == reply["slices_total"] == 600


def test_a_slice_is_held_to_its_size(berth):
    berth.node("a", cpu=4)
    expect(berth.put("/v1/slice-banks/small", json=BANK), 201)
    _, send = previewed(berth, "slice-banks/small/slices/job", method="PUT")
    expect(berth.put("/v1/slice-banks/small", json=BANK | {"slice": {"cpu": 0.5}}), 200)
    assert "size" in refused(berth, send)
    assert berth.read("slice-banks/small")["slices_used"] == 0
    expect(berth.put("/v1/slice-banks/small", json=BANK), 200)
    expect(send(), 201)


def test_a_dag_is_cancelled_only_in_the_state_that_was_seen(berth):
    berth.node("a", cpu=4)
    dag = expect(berth.post("/v1/dags", json={"tasks": [TASK, TASK | {"id": "two", "needs": ["one"]}]}), 201)
    path = f"dags/{dag['id']}"
    _, send = previewed(berth, path, method="DELETE")
    assert berth.read(path)["state"] == "scheduled"
    expect(berth.post(f"/v1/{path}/tasks/one/report", json={"status": "succeeded"}), 200)
    refused(berth, send)

    shown, send = previewed(berth, path, method="DELETE")
    for reply in (shown, expect(send(), 200)):
        assert [one["state"] for one in (reply, *reply["tasks"])] == ["cancelled", "succeeded", "cancelled"]
        assert reply["counts"]["cancelled"] == 1


def test_a_release_does_not_reach_a_later_slice_of_its_holder(berth, clock):
    berth.node("a", cpu=4)
    path = "slice-banks/bank/slices/job"
    expect(berth.put("/v1/slice-banks/bank", json={"block": {"cpu": 2}, "slice": {"cpu": 1}}), 201)
    expect(berth.put(f"/v1/{path}"), 201)
    shown, send = previewed(berth, path, method="DELETE")
    assert shown["released"]
    assert expect(send(), 200)["released"]
    clock.go_to(1)
    expect(berth.put(f"/v1/{path}"), 201)
    refused(berth, send)
    assert berth.read(path)["holder"] == "job"


def test_a_token_outlasts_the_dry_run_of_its_revocation(secured):
    token = expect(secured.post("/v1/tokens", json={"role": "viewer"}), 201)
    _, send = previewed(secured, f"tokens/{token['id']}", method="DELETE")
    expect(secured.client(token["token"]).get("/v1/whoami"), 200)
    expect(send(), 200)
    expect(secured.client(token["token"]).get("/v1/whoami"), 401)
