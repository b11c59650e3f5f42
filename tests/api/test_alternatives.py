"""`alternatives`: the first that fits or, after a wait, the first that can start."""

import pytest

from app.service.reservations import flexible
from tests.harness import at, expect
from tests.queues import DAY, events, states, tenant

GPUS = {"gpu": 4}
FAST = {"resources": GPUS, "selector": {"model": "H100"}}
SLOW = {"resources": GPUS, "selector": {"model": "A100"}, "duration": 300}
ABSENT = {"resources": GPUS, "selector": {"model": "B200"}}


@pytest.fixture(autouse=True)
def _two_models(berth):
    berth.node("h", labels={"model": "H100"}, gpu=4, cpu=8)
    berth.node("a", labels={"model": "A100"}, gpu=4, cpu=8)


def outcome(reservation):
    nodes = [placement["node"] for placement in reservation["placements"]]
    return reservation["alternative"], nodes, reservation["start"], reservation["end"]


def wait_for(berth, *alternatives, **fields):
    return expect(berth.ask(alternatives=alternatives, duration=100, when_full="queue", **fields), 202)


def test_the_first_that_fits_wins(berth):
    asked = {"alternatives": [ABSENT, FAST, SLOW], "duration": 100}
    assert outcome(berth.reserve(**asked)) == (1, ["h"], at(0), at(100))
    second = berth.reserve(**asked)
    assert outcome(second) == (2, ["a"], at(0), at(300))
    assert (second["groups"][0]["selector"], second["duration"]) == ({"model": ["A100"]}, 300)
    refusal = berth.refusal("insufficient_capacity", **asked)
    assert (refusal["alternative"], refusal["earliest_start"]) == (1, at(100))
    berth.refusal("unsatisfiable", alternatives=[ABSENT, {"resources": {"gpu": 5}}])
    assert berth.reserve({"cpu": 1})["alternative"] is None


def test_an_alternative_may_be_a_gang(berth):
    gang = {
        "groups": [{"name": "driver", "resources": {"cpu": 1}}, {"name": "w", "count": 2, "resources": GPUS}]
    }
    job = berth.reserve(alternatives=[{"resources": {"gpu": 8}}, gang], end=at(50))
    assert ([one["group"] for one in job["placements"]], job["end"]) == (["driver", "w", "w"], at(50))


@pytest.mark.parametrize("when_full", ["later", "queue"])
def test_after_a_wait_the_first_that_can_start_wins(berth, clock, when_full):
    berth.reserve(**FAST, duration=200)
    berth.reserve(**SLOW | {"duration": 100})
    job = berth.ask(alternatives=[ABSENT, FAST, SLOW], duration=50, when_full=when_full).json()
    if when_full == "queue":
        assert (job["alternative"], job["groups"][0]["selector"]) == (None, {"model": ["B200"]})
        assert (job["estimated_start"], job["reason"]) == (at(100), None)
        assert job["waiting_for"][0]["reason"] in ("gpu", "selector")
    assert berth.reserve(**SLOW, when_full="later")["start"] == at(400)
    berth.restart()
    clock.go_to(100)
    assert outcome(berth.now(job)) == (2, ["a"], at(100), at(400))


def test_an_early_release_changes_which_one_starts(berth):
    fast, _ = berth.reserve(**FAST, duration=200), berth.reserve(**SLOW | {"duration": 100})
    head, behind = wait_for(berth, FAST, SLOW), wait_for(berth, FAST, SLOW)
    assert [job["estimated_start"] for job in (head, behind)] == [at(100), at(200)]
    berth.release(fast)
    assert outcome(berth.now(head)) == (0, ["h"], at(0), at(100))


def test_a_late_timer_does_not_cost_it_its_claim(berth, clock):
    berth.reserve(**FAST)
    berth.reserve(**SLOW | {"duration": 100})
    job = wait_for(berth, FAST, SLOW)
    berth.reserve(**SLOW, when_full="later")
    clock.go_to(100.5)
    assert outcome(berth.now(job)) == (1, ["a"], at(100), at(400))


def test_it_backfills_by_any_alternative(berth):
    berth.reserve(**FAST, duration=100)
    slow = berth.reserve(**SLOW)
    expect(berth.ask(**FAST, duration=100, when_full="queue"), 202)
    expect(berth.ask(**FAST, duration=100, when_full="queue"), 202)
    job = wait_for(berth, FAST, SLOW)
    berth.release(slow)
    assert berth.now(job)["alternative"] == 1


def test_eviction_is_tried_only_if_none_fits(berth):
    victim = berth.reserve(**FAST, preemptible=True)
    assert berth.reserve(alternatives=[FAST, SLOW], when_full="preempt")["alternative"] == 1
    assert states(berth, victim) == ["active"]
    assert berth.reserve(alternatives=[SLOW, FAST], when_full="preempt")["alternative"] == 1
    assert states(berth, victim) == ["preempted"]


def test_a_quota_a_budget_or_a_deadline_rules_one_out(berth):
    tenant(berth, "small", quotas={"default": {"gpu": 2}})
    tenant(berth, "poor", budgets={"default": {"gpu": 2}})
    ways = [{"resources": GPUS, "duration": "2h"}, {"resources": {"gpu": 1}, "duration": "1h"}]
    for fields in ({"tenant": "small"}, {"tenant": "poor"}, {"deadline": at(3_600)}):
        assert berth.reserve(alternatives=ways, when_full="later", **fields)["alternative"] == 1
    berth.refusal("deadline_unreachable", alternatives=ways, when_full="queue", deadline=at(60))


def test_only_a_long_one_is_bound_by_a_claim_with_no_start(berth):
    berth.reserve({"cpu": 4}, nodes=["h"])
    expect(berth.ask({"cpu": 8}, nodes=["h"], when_full="queue"), 202)
    ways = [{"resources": {"cpu": 4}, "nodes": ["h"], "duration": seconds} for seconds in (2 * DAY, DAY)]
    assert berth.reserve(alternatives=ways)["alternative"] == 1


def test_it_is_impossible_only_when_all_are(berth):
    berth.reserve(GPUS, count=2)
    job = wait_for(berth, FAST, SLOW)
    for node, expected in (("h", []), ("a", ["reservation.impossible"])):
        expect(berth.patch(f"/v1/nodes/{node}", json={"labels": {"model": "T4"}}), 200)
        assert events(berth, job)[1:] == expected


def test_one_that_lacks_room_at_its_start_takes_another(berth, clock):
    job = berth.reserve(alternatives=[FAST, SLOW], start=at(100), duration=100)
    expect(berth.patch("/v1/nodes/h", json={"state": "down"}), 200)
    assert [berth.now(job)[key] for key in ("degraded", "alternative")] == [True, 0]
    clock.go_to(100)
    assert outcome(berth.now(job)) == (1, ["a"], at(100), at(400))


def test_requests_that_have_no_meaning_are_refused(berth):
    for loc, fields in (
        ("alternatives", {"alternatives": []}),
        ("alternatives", {"alternatives": [FAST] * 9}),
        ("alternatives", {"alternatives": [FAST], "min_duration": 5}),
        ("resources", {"alternatives": [FAST], "resources": GPUS}),
        ("alternatives.1.resources", {"alternatives": [FAST, {"count": 2}]}),
        ("alternatives.0.start", {"alternatives": [FAST | {"start": at(5)}]}),
        ("deadline", {"alternatives": [FAST, SLOW], "when_full": "later", "deadline": at(900)}),
    ):
        assert expect(berth.ask(**fields), 422)["errors"][0]["loc"] == loc
    berth.reserve(GPUS, count=2)
    job = wait_for(berth, FAST, SLOW)
    for change in ({"count": 2}, {"resources": GPUS}, {"duration": 50}):
        expect(berth.patch(f"/v1/reservations/{job['id']}", json=change), 422)


def test_one_that_came_to_miss_the_deadline_during_the_search_is_not_booked(berth, clock, monkeypatch):
    propose = flexible.Options.propose

    def slowly(options, ledger, steps):
        if steps.is_small:
            steps.spend(steps.left + 1)
        else:
            clock.go_to(5)
        return propose(options, ledger, steps)

    monkeypatch.setattr(flexible.Options, "propose", slowly)
    booked = berth.reserve(alternatives=[SLOW, FAST], duration=100, deadline=at(302), when_full="later")
    assert outcome(booked) == (1, ["h"], at(5), at(105))
