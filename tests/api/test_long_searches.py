"""What changes while a search runs off the writer does not spoil what is done with its answer."""

import pytest

from app.service.reservations import flexible, members, recovery, search
from app.service.series import planning
from tests.harness import at, expect
from tests.queues import DAY, events, queue
from tests.steps import change, nodes_of, set_state

CPU = {"cpu": 1}


@pytest.fixture
def slow(monkeypatch):
    """Make a function too hard for the writer. `meanwhile` happens during its first run elsewhere."""

    def make_slow(module, name, meanwhile=lambda: None):
        function, pending = getattr(module, name), [meanwhile]

        def slowly(*arguments, **keywords):
            steps = keywords.get("steps") or arguments[-1]
            if steps.is_small:
                steps.spend(steps.left + 1)
            elif pending:
                pending.pop()()
            return function(*arguments, **keywords)

        monkeypatch.setattr(module, name, slowly)

    return make_slow


def test_a_request_whose_node_goes_before_it_is_queued_is_impossible(berth, slow):
    berth.node("large", cpu=2)
    berth.node("small", cpu=1)
    berth.reserve({"cpu": 2})
    berth.reserve(CPU)
    queue(berth, 1)
    slow(search, "propose", lambda: expect(berth.client().delete("/v1/nodes/large?force=true"), 200))
    assert events(berth, queue(berth, 2)) == ["reservation.queued", "reservation.impossible"]


def test_a_new_member_stays_apart_from_one_that_has_moved_to_its_node(berth, slow):
    berth.node("a", cpu=2)
    job = berth.reserve(CPU, apart="node", start=at(100), duration=10)
    berth.node("b", cpu=2)
    slow(members, "place_beside", lambda: set_state(berth.client(), "a", "draining"))
    change(berth, job, 409, count=2)
    assert nodes_of(berth.now(job)) == ["b"]


def test_a_new_member_keeps_off_a_node_that_has_been_tainted(berth, slow):
    berth.node("a", cpu=2)
    job, taint = berth.reserve(CPU), {"taints": [{"key": "team"}]}
    slow(members, "place_beside", lambda: expect(berth.client().patch("/v1/nodes/a", json=taint), 200))
    change(berth, job, 409, count=2)


def test_room_for_one_more_member_is_not_taken_for_the_whole_gang(berth, slow):
    berth.node("a", cpu=3)
    job, other = berth.reserve(CPU, count=2, start=at(100), duration=10), berth.client()

    def meanwhile():
        change(other, job, count=3)
        other.reserve({"cpu": 2}, start=at(110), duration=10)

    slow(members, "place_beside", meanwhile)
    change(berth, job, 409, count=3, duration=20)
    assert nodes_of(berth.now(job)) == ["a"] * 3


def test_a_late_gang_takes_no_more_members_than_it_has_been_cut_to(berth, clock, slow):
    berth.node("a", cpu=4)
    job = berth.reserve(CPU, count=4, min_count=1, start=at(10), duration=100)
    set_state(berth, "a", "down")
    berth.node("b", cpu=3)
    slow(recovery, "place_instead")
    slow(flexible, "most_members", lambda: change(berth.client(), job, count=2))
    clock.go_to(10)
    assert nodes_of(berth.read(f"reservations/{job['id']}", wait=5)) == ["b"] * 2
    berth.reserve(CPU)


def test_the_room_found_for_one_date_of_a_series_is_not_given_to_another(berth, monkeypatch, slow):
    berth.node("a", cpu=1)
    berth.reserve(CPU, start=at(2 * DAY), duration=60)
    berth.node("b", cpu=1)
    berth.reserve(CPU, nodes=["b"], start=at(DAY), duration=60)
    plan, other = planning.plan, berth.client()

    def plan_and_lose_a_node(*arguments, **options):
        dates = plan(*arguments, **options)
        set_state(other, "b", "draining")
        other.node("c", cpu=4)
        return dates

    monkeypatch.setattr(planning, "plan", plan_and_lose_a_node)
    slow(search, "propose", lambda: set_state(other, "a", "draining"))
    asked = {"resources": CPU, "duration": 60}
    body = {"first": "2027-03-02T00:00", "rrule": "FREQ=DAILY;COUNT=2", "reservation": asked}
    series = expect(berth.post("/v1/series", json=body), 201)
    assert [one["start"] for one in series["occurrences"]] == [at(DAY), at(2 * DAY)]
