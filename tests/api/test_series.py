"""Series: all dates or those that fit, staged booking, release, and booking inside an occurrence."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from app.errors import StoreUnavailableError
from app.service.series import booking, ending, planning
from tests.harness import at, expect
from tests.queues import DAY, states, tenant

HOUR = 3_600


def body(rrule="FREQ=DAILY;COUNT=3", first="2027-03-02T00:00", on_conflict="reject", **reservation):
    asked = {"resources": {"cpu": 2}, "duration": "2h"} | reservation
    return {"first": first, "rrule": rrule, "on_conflict": on_conflict, "reservation": asked}


def book(berth, status=201, code=None, **fields):
    return expect(berth.post("/v1/series", json=body(**fields)), status, code)


def starts(entries):
    return [entry["start"] for entry in entries]


def event_types(berth):
    return [
        event["type"] for event in berth.read("events", limit=1000)["items"] if "node" not in event["type"]
    ]


def test_each_occurrence_with_a_ttl_has_its_own_lease_token(berth, clock):
    berth.node("a", cpu=2)
    series = book(berth, ttl=60)
    first, second, _ = series["occurrences"]
    holder = {"Authorization": f"Bearer {first['lease_token']}"}
    for seconds in (0, 40, 80):
        clock.go_to(DAY + seconds)
        expect(berth.post(f"/v1/reservations/{first['id']}/renew", headers=holder), 200)
    expect(berth.post(f"/v1/reservations/{second['id']}/renew", headers=holder), 403)
    assert "lease_token" not in str(berth.read(f"series/{series['id']}"))


def test_each_occurrence_is_an_ordinary_reservation(berth, clock):
    berth.node("a", cpu=2)
    series = book(berth, name="class")
    assert [(one["start"], one["end"]) for one in series["occurrences"]] == [
        (at(day * DAY), at(day * DAY + 2 * HOUR)) for day in (1, 2, 3)
    ]
    first, second, _ = series["occurrences"]
    assert (berth.now(first)["series"], berth.now(first)["name"]) == (series["id"], "class")
    assert starts(berth.read("reservations", series=series["id"])["items"]) == starts(series["occurrences"])
    assert event_types(berth) == ["series.created", *["reservation.scheduled"] * 3]
    berth.restart()
    assert berth.read(f"series/{series['id']}") == berth.read("series", name="class")["items"][0] == series

    expect(berth.patch(f"/v1/reservations/{second['id']}", json={"start": at(2.5 * DAY)}), 200)
    berth.release(first)
    now = berth.read(f"series/{series['id']}")["occurrences"]
    assert (now[0]["state"], now[1]["start"]) == ("released", at(2.5 * DAY))
    clock.go_to(4 * DAY)
    assert berth.read("series", state="ended")["items"][0]["id"] == series["id"]


def test_reject_books_none_and_skip_books_the_rest(berth):
    berth.node("a", cpu=2)
    other = berth.reserve({"cpu": 1}, start=at(2 * DAY + HOUR), duration="1d")
    refusal = book(berth, 409, "insufficient_capacity", rrule="FREQ=DAILY;COUNT=4")
    assert (refusal["start"], refusal["conflicts"][0]["id"]) == (at(2 * DAY), other["id"])
    assert (berth.read("series")["items"], len(berth.read("reservations")["items"])) == ([], 1)

    series = book(berth, rrule="FREQ=DAILY;COUNT=4", on_conflict="skip")
    assert starts(series["occurrences"]) == [at(DAY), at(4 * DAY)]
    assert starts(series["skipped"]) == [at(2 * DAY), at(3 * DAY)]
    problem = series["skipped"][0]["problem"]
    assert (problem["status"], problem["code"]) == (409, "insufficient_capacity")
    assert problem["conflicts"][0]["id"] == other["id"]
    assert book(berth, on_conflict="skip")["state"] == "ended"


def test_a_dry_run_counts_its_own_occurrences_against_nodes_and_budgets(berth):
    berth.node("a", cpu=2)
    tenant(berth, "lab", budgets={"default": {"cpu": 9}})
    before = event_types(berth)
    for fields, fitting, code in [
        ({"rrule": "FREQ=HOURLY;COUNT=4"}, [DAY, DAY + 2 * HOUR], "insufficient_capacity"),
        ({"tenant": "lab"}, [DAY, 2 * DAY], "budget_exceeded"),
    ]:
        tried = expect(berth.post("/v1/series?dry_run=true", json=body(on_conflict="skip", **fields)), 200)
        assert starts(tried["occurrences"]) == [at(seconds) for seconds in fitting]
        assert {one["problem"]["code"] for one in tried["skipped"]} == {code}
        assert {tried["id"], *(one["id"] for one in tried["occurrences"])} == {None}
        expect(berth.post("/v1/series?dry_run=true", json=body(**fields)), 409, code)
    assert event_types(berth) == before


def test_a_key_books_one_series_however_often_it_is_sent(launch):
    replicas = launch(), launch()
    replicas[0].node("a", cpu=2)
    sent = {"json": body("FREQ=DAILY;COUNT=150"), "headers": {"Idempotency-Key": "term"}}
    with ThreadPoolExecutor(4) as clients:
        replies = list(clients.map(lambda n: replicas[n % 2].client().post("/v1/series", **sent), range(4)))
    assert len({expect(reply, 201)["id"] for reply in replies}) == 1
    assert sum("Idempotency-Replayed" in reply.headers for reply in replies) == 3
    assert len(replicas[0].read("reservations", limit=1000)["items"]) == 150
    expect(replicas[0].post("/v1/series", **sent | {"json": body()}), 422, "idempotency_mismatch")


@pytest.mark.parametrize("spare_node", [True, False])
def test_room_that_is_taken_after_planning_is_sought_again_or_all_is_withdrawn(
    berth, monkeypatch, spare_node
):
    berth.node("a", cpu=2)
    plan, rival = planning.plan, berth.client()

    def plan_and_lose_the_race(*arguments, **options):
        dates = plan(*arguments, **options)
        rival.reserve({"cpu": 1}, start=at(100 * DAY), duration=60)
        if spare_node:
            rival.node("b", cpu=2)
        return dates

    monkeypatch.setattr(planning, "plan", plan_and_lose_the_race)
    reply = berth.post("/v1/series", json=body("FREQ=DAILY;COUNT=100"))
    if spare_node:
        assert berth.now(expect(reply, 201)["occurrences"][-1])["placements"][0]["node"] == "b"
    else:
        assert expect(reply, 409)["start"] == at(100 * DAY)
        assert event_types(berth) == ["reservation.scheduled"]
        berth.reserve({"cpu": 2}, duration="99d")


def test_a_series_that_its_replica_abandons_is_never_seen_and_gives_its_room_back(berth, clock, monkeypatch):
    berth.node("a", cpu=2)
    book_some = booking.book

    def stop_halfway(tx, progress, dates):
        if progress.decided > booking.MEMBERS_A_TURN:
            raise StoreUnavailableError("The replica has stopped.")
        return book_some(tx, progress, dates)

    monkeypatch.setattr(booking, "book", stop_halfway)
    monkeypatch.setattr(ending, "withdraw", lambda *_: True)
    book(berth, 503, rrule="FREQ=DAILY;COUNT=200")
    berth.restart()
    assert berth.read("reservations")["items"] == berth.read("series")["items"] == event_types(berth) == []
    berth.refusal("insufficient_capacity", {"cpu": 2})
    for seconds in (10, 11, 12):
        clock.go_to(seconds)
        berth.read("pools")
    berth.reserve({"cpu": 2})


def test_deleting_releases_what_has_not_begun(berth, clock):
    berth.node("a", cpu=2)
    series = book(berth, rrule="FREQ=DAILY;COUNT=100", open_to=["default"])
    job = berth.reserve({"cpu": 1}, within=series["id"], start=at(99 * DAY))
    clock.go_to(DAY)
    for _ in range(2):
        released = expect(berth.delete(f"/v1/series/{series['id']}"), 200)
        assert released["state"] == "released"
        assert [one["state"] for one in released["occurrences"]] == ["active", *["released"] * 99]
    assert states(berth, job) == ["released"]
    berth.reserve({"cpu": 1}, within=series["id"])


def test_within_a_series_means_the_occurrence_at_the_start_or_the_next(secured, clock):
    secured.node("a", cpu=2)
    teacher, student, stranger = map(secured.member, ("staff", "students", "other"))
    series = book(teacher, open_to=["students"])
    ids, inside = [one["id"] for one in series["occurrences"]], {"within": series["id"], "duration": 60}
    assert student.refusal("insufficient_capacity", {"cpu": 1}, **inside)["earliest_start"] == at(DAY)
    assert student.reserve({"cpu": 1}, when_full="later", **inside)["within"] == ids[0]
    assert student.reserve({"cpu": 1}, start=at(2 * DAY + HOUR), **inside)["within"] == ids[1]
    following = student.reserve({"cpu": 1}, start=at(2 * DAY + 2 * HOUR), when_full="queue", **inside)
    assert (following["within"], following["start"]) == (ids[2], at(3 * DAY))
    expect(student.ask({"cpu": 1}, start=at(4 * DAY), **inside), 409, "invalid_state")
    assert len(student.read("reservations", within=series["id"])["items"]) == 3

    path = f"/v1/series/{series['id']}"
    assert student.read("series", open_to="students")["items"] == [expect(student.get(path), 200)]
    expect(student.delete(path), 403)
    for hidden in (stranger.get(path), stranger.delete(path), stranger.ask({"cpu": 1}, **inside)):
        expect(hidden, 404)
    assert stranger.read("series")["items"] == []


def test_occurrences_may_be_flexible_and_lie_inside_a_parent(berth):
    berth.node("a", cpu=8)
    term = berth.reserve({"cpu": 4}, open_to=["default"], end=at(2.5 * DAY))
    berth.reserve({"cpu": 2}, within=term["id"], start=at(2 * DAY))
    series = book(berth, within=term["id"], min_count=1, count=4, on_conflict="skip")
    assert [len(berth.now(one)["placements"]) for one in series["occurrences"]] == [2, 1]
    assert series["skipped"][0]["problem"]["code"] == "unsatisfiable"


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_bad_input_names_its_field(berth):
    berth.node("a", cpu=2)
    for loc, sent in [
        ("reservation.start", body(start=at(DAY))),
        ("reservation.end", body(duration=None, end=at(DAY))),
        ("reservation.when_full", body(when_full="later")),
        ("reservation.duration", body(duration=None)),
        ("reservation.preemptible", body(open_to=["default"], preemptible=True)),
        ("first", body(first="2027-03-02")),
        ("first", body(first="next Tuesday")),
        ("first", body(first="2027-02-01T09:00")),
        ("rrule", body("FREQ=DAILY")),
        ("timezone", body() | {"timezone": "../../etc/passwd"}),
        ("except.1", body() | {"except": ["2027-03-03", "3/4/2027"]}),
        ("except.1", body() | {"except": ["2027-03-03", "2027-09-03"]}),
        ("except.0", body() | {"except": ["2027-03-03T04:44"]}),
    ]:
        assert expect(berth.post("/v1/series", json=sent), 422)["errors"][0]["loc"] == loc, sent


def test_a_date_that_only_an_earlier_one_keeps_out_is_told_so(berth):
    berth.node("a", cpu=2)
    refused = book(berth, 409, "insufficient_capacity", rrule="FREQ=HOURLY;COUNT=3")
    assert refused["start"] == at(DAY + HOUR) and "earlier occurrence" in refused["detail"]
    series = book(berth, rrule="FREQ=HOURLY;COUNT=3", on_conflict="skip")
    assert starts(series["occurrences"]) == [at(DAY), at(DAY + 2 * HOUR)]
    assert starts(series["skipped"]) == [at(DAY + HOUR)]
