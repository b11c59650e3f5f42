"""Requests that are too long for one command give the answers that one command would."""

import pytest

from app.engine import searches, turns
from app.engine.transaction import TURN
from app.errors import StoreUnavailableError
from app.service import relocation
from tests.harness import at, expect


@pytest.fixture(autouse=True)
def _an_item_a_turn(monkeypatch):
    monkeypatch.setattr(turns, "_TURN_SECONDS", 0)
    monkeypatch.setattr(relocation, "_STEPS_A_LOOK", TURN)


@pytest.fixture
def break_off(monkeypatch):
    """Make the store fail once, after so many more turns."""

    def after(count, module=turns):
        take_turn, left = module.take_turn, iter(range(count, -1, -1))

        def failing(*arguments):
            if next(left, None) == 0:
                raise StoreUnavailableError("The store is unavailable; retry.")
            return take_turn(*arguments)

        monkeypatch.setattr(module, "take_turn", failing)

    return after


def batch(berth, cores, query="", **options):
    requests = [{"resources": {"cpu": cpu}} for cpu in cores]
    return berth.post(f"/v1/reservations/batch{query}", json={"requests": requests}, **options)


def statuses(response):
    return [result["status"] for result in expect(response, 200)["results"]]


def booked(berth):
    return len(berth.read("reservations")["items"])


def test_each_item_of_a_long_dry_run_sees_those_before_it(berth):
    berth.node("n1", cpu=4)
    berth.reserve({"cpu": 1})
    assert statuses(batch(berth, [2, 2, 1, 1], "?dry_run=true")) == [200, 409, 200, 409]
    assert booked(berth) == 1
    assert statuses(batch(berth, [2, 2, 1, 1])) == [201, 409, 201, 409]


def test_a_batch_that_broke_off_goes_on_where_it_was(berth, break_off):
    berth.node("n1", cpu=4)
    key = {"Idempotency-Key": "batch"}
    break_off(3)
    expect(batch(berth, [5, 1, 1, 1, 1, 1], headers=key), 503, "store_unavailable")
    assert booked(berth) == 2
    resumed = batch(berth, [5, 1, 1, 1, 1, 1], headers=key)
    assert (statuses(resumed), booked(berth)) == ([409, 201, 201, 201, 201, 409], 4)
    replayed = batch(berth, [5, 1, 1, 1, 1, 1], headers=key)
    assert (replayed.json(), replayed.headers["Idempotency-Replayed"]) == (resumed.json(), "true")


def test_without_a_key_a_batch_that_broke_off_says_what_it_booked(berth, break_off):
    berth.node("n1", cpu=4)
    break_off(2)
    assert (statuses(batch(berth, [1, 1, 1, 1])), booked(berth)) == ([201, 201, 503, 503], 2)


def test_a_batch_with_too_many_members_is_refused_whole(launch):
    berth = launch(max_batch_members=2)
    berth.node("n1", cpu=4)
    assert "2 members" in expect(batch(berth, [1, 1, 1]), 422, "invalid_request")["detail"]
    assert booked(berth) == 0


def test_gangs_whose_searches_leave_the_writer_are_booked_once_and_in_order(berth, monkeypatch):
    monkeypatch.setattr(turns, "_TURN_SECONDS", 60)
    monkeypatch.setattr(searches, "ON_WRITER", 1)
    berth.node("n1", cpu=7)
    one, gang = {"resources": {"cpu": 1}}, {"resources": {"cpu": 1}, "count": 2}
    response = berth.post("/v1/reservations/batch", json={"requests": [one, gang, gang, one, gang, one]})
    assert (statuses(response), booked(berth)) == ([201, 201, 201, 201, 409, 201], 5)


def booked_on_an_old_rack(berth):
    """Three bookings yet to start on a rack, and room elsewhere for two of them."""
    for name in ("a", "b", "c"):
        berth.node(name, labels={"rack": "old"}, cpu=1)
    bookings = [berth.reserve({"cpu": 1}, start=at(3600), duration=60) for _ in range(3)]
    berth.node("spare", cpu=2)
    return bookings


def drain_the_rack(berth, query=""):
    return berth.patch(f"/v1/nodes?selector=rack=old{query}", json={"state": "draining"})


def on_the_spare(berth, bookings):
    return sorted(
        one["id"] for one in bookings for member in berth.now(one)["placements"] if member["node"] == "spare"
    )


def test_a_large_drain_and_its_dry_run_report_every_booking_that_moves(berth):
    bookings = booked_on_an_old_rack(berth)
    foreseen = expect(drain_the_rack(berth, "&dry_run=true"), 200)
    assert (len(foreseen["moved"]), on_the_spare(berth, bookings)) == (2, [])
    assert expect(drain_the_rack(berth), 200) | {"preview": foreseen["preview"]} == foreseen
    assert on_the_spare(berth, bookings) == foreseen["moved"]


def test_timers_finish_a_drain_that_broke_off(berth, break_off):
    bookings = booked_on_an_old_rack(berth)
    break_off(1, relocation)
    expect(drain_the_rack(berth), 503, "store_unavailable")
    assert len(on_the_spare(berth, bookings)) == 1
    berth.restart(120)
    assert len(on_the_spare(berth, bookings)) == 2
