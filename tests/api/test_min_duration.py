"""`min_duration`: the longest window that is free at the start."""

import random

import pytest

from tests.harness import at, expect
from tests.queues import DAY, queue, states, tenant

CPU = {"cpu": 4}


def test_it_takes_the_longest_window_up_to_its_bound(berth):
    for node, booked_at in (("a", 100), ("b", 300), ("c", 200)):
        berth.node(node, cpu=4)
        berth.reserve(CPU, nodes=[node], start=at(booked_at), duration=50)
    for fields, end in (({}, 300), ({"duration": 250}, 250), ({"end": at(150)}, 150), ({"count": 2}, 200)):
        job = berth.reserve(CPU, min_duration=60, **fields)
        assert (job["end"], job["duration"], job["min_duration"]) == (at(end), end, 60)
        berth.release(job)
    assert berth.refusal("insufficient_capacity", CPU, min_duration=301)["earliest_start"] == at(150)
    berth.node("d", cpu=4)
    assert berth.reserve(CPU, min_duration=60)["end"] is None


def test_no_longer_window_fits(berth):
    dice = random.Random(0)
    for n in range(6):
        berth.node(f"n{n}", cpu=8, gpu=2, labels={"rack": f"r{n % 2}"})
    tenant(berth, "lab", quotas={"default": {"cpu": 20}})

    def shape():
        resources = {"cpu": dice.randint(1, 5), "gpu": dice.choice([0, 0.5, 1])}
        return {
            "resources": resources,
            "count": dice.randint(1, 4),
            "tenant": dice.choice(["lab", "default"]),
        }

    bounded = 0
    for _ in range(30):
        berth.ask(**shape(), start=at(dice.randint(20, 900)), duration=dice.randint(50, 400))
        asked = shape() | dice.choice([{}, {"same": "rack"}])
        job = berth.post("/v1/reservations?dry_run=true", json=asked | {"min_duration": 10}).json()
        if job.get("duration"):
            bounded += 1
            expect(berth.ask(**asked, duration=job["duration"] + 0.001), 409)
    assert bounded > 10


@pytest.mark.parametrize("when_full", ["later", "queue"])
def test_the_minimum_decides_when_it_starts(berth, clock, when_full):
    berth.node("a", cpu=4)
    for start, seconds in ((0, 100), (130, 70), (300, 100)):
        berth.reserve(CPU, start=at(start), duration=seconds)
    job = berth.ask(CPU, min_duration=60, duration=500, when_full=when_full).json()
    assert job["duration"] == (500 if when_full == "queue" else 100)
    berth.restart()
    clock.go_to(200)
    assert [berth.now(job)[key] for key in ("state", "start", "end")] == ["active", at(200), at(300)]


def test_an_end_and_a_deadline_bound_one_that_starts_late(berth, clock):
    berth.node("a", cpu=4)
    berth.reserve(CPU, duration=100)
    berth.refusal("deadline_unreachable", CPU, min_duration=60, end=at(150), when_full="later")
    assert berth.reserve(CPU, min_duration=60, end=at(180), when_full="later")["end"] == at(180)
    assert berth.reserve(CPU, min_duration=60, deadline=at(300), when_full="later")["end"] == at(300)
    waiting = queue(berth, 4, min_duration=60, end=at(200))
    clock.go_to(141)
    assert states(berth, waiting) == ["expired"]


def test_it_evicts_only_for_its_minimum(berth):
    berth.node("a", cpu=4)
    present = berth.reserve(CPU, duration=100, preemptible=True)
    coming = berth.reserve(CPU, start=at(200), duration=100, preemptible=True)
    assert berth.reserve(CPU, min_duration=60, when_full="preempt")["end"] == at(200)
    assert states(berth, present, coming) == ["preempted", "scheduled"]
    assert berth.now(coming)["preempt_at"] is None


def test_it_stops_at_a_claim_and_lasts_a_day_in_one_with_no_start(berth):
    for node, seconds in (("a", 100), ("b", None)):
        berth.node(node, cpu=8)
        berth.reserve(CPU, nodes=[node], duration=seconds)
        queue(berth, 8, nodes=[node], duration=100)
    assert berth.reserve(CPU, nodes=["a"], min_duration=60)["end"] == at(100)
    job = berth.reserve(CPU, min_duration=60)
    assert job["end"] == at(DAY)
    berth.release(job)
    berth.node("c", cpu=4)
    berth.reserve(CPU, nodes=["c"], start=at(3 * DAY))
    assert berth.reserve(CPU, min_duration=60)["end"] == at(3 * DAY)


def test_budgets_and_the_pools_durations_bound_it(secured):
    secured.node("a", cpu=64)
    tenant(secured, "poor", budgets={"default": {"cpu": 10}})
    assert secured.reserve(CPU, tenant="poor", min_duration="1h")["duration"] == 9_000
    secured.refusal("budget_exceeded", CPU, tenant="poor", min_duration="1h")
    expect(secured.put("/v1/pools/default", json={"default_duration": 100, "max_duration": 500}), 200)
    member = secured.member("lab")
    assert [member.reserve(CPU, min_duration=least)["duration"] for least in (60, 200)] == [100, 200]
    expect(member.ask(CPU, min_duration=600), 422)
    expect(member.ask(CPU, min_duration=60, duration=600), 422)


def test_a_queued_request_takes_a_new_upper_bound(berth):
    berth.node("a", cpu=4)
    blocker = berth.reserve(CPU)
    job = queue(berth, 4, min_duration=60, duration=500)
    for change in ({"duration": 300}, {"ttl": 900}):
        changed = expect(berth.patch(f"/v1/reservations/{job['id']}", json=change), 200)
        assert (changed["min_duration"], changed["duration"]) == (60, 300)
    berth.release(blocker)
    assert berth.now(job)["end"] == at(300)


def test_one_that_lacks_room_at_its_start_takes_a_shorter_window(berth, clock):
    berth.node("a", cpu=4)
    berth.node("b", cpu=4)
    berth.reserve(CPU, nodes=["b"], start=at(300))
    job = berth.reserve(CPU, start=at(100), min_duration=60, duration=900)
    expect(berth.patch("/v1/nodes/a", json={"state": "draining"}), 200)
    assert berth.now(job)["degraded"]
    clock.go_to(100)
    assert [berth.now(job)[key] for key in ("state", "end")] == ["active", at(300)]


def test_a_minimum_above_the_bound_is_refused(berth):
    berth.node("a", cpu=4)
    for bound in ({"duration": 59}, {"end": at(59)}):
        assert expect(berth.ask(CPU, min_duration=60, **bound), 422)["errors"][0]["loc"] == "min_duration"
