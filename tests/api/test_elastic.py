"""`min_count`, members' numbers, and changing how many there are."""

import pytest

from app.service.reservations import flexible
from tests.harness import at, expect
from tests.queues import events, queue, states, tenant
from tests.steps import change, set_state

CPU = {"cpu": 4}


def fleet(berth, nodes, racks=1):
    for n in range(nodes):
        berth.node(f"n{n}", labels={"rack": f"r{n % racks}"}, cpu=4)


def seats(reservation):
    return {placement["member"]: placement["node"] for placement in reservation["placements"]}


def test_it_takes_as_many_members_as_fit(berth):
    fleet(berth, 6)
    assert len(berth.reserve(CPU, count=2, min_count=1)["placements"]) == 2
    berth.refusal("insufficient_capacity", CPU, count=16, min_count=5)
    berth.refusal("unsatisfiable", CPU, count=16, min_count=7)
    job = berth.reserve(groups=[{"resources": CPU, "count": 16, "min_count": 2}])
    assert list(seats(job)) == [0, 1, 2, 3]
    assert (job["min_count"], job["groups"][0]["min_count"], job["groups"][0]["count"]) == (2, 2, 16)


def test_it_takes_no_more_than_its_rack_its_quota_or_its_budget_allow(berth):
    fleet(berth, 9, racks=2)
    tenant(berth, "small", quotas={"default": {"cpu": 9}})
    tenant(berth, "poor", budgets={"default": {"cpu": 13}})
    for fields, members in (({"same": "rack"}, 5), ({"tenant": "small"}, 2), ({"tenant": "poor"}, 3)):
        job = berth.reserve(CPU, count=9, min_count=1, duration="1h", **fields)
        assert len(job["placements"]) == members
        berth.release(job)


def test_whole_nodes_are_taken_up_to_a_quota(berth):
    fleet(berth, 6)
    tenant(berth, "small", quotas={"default": {"cpu": 13}})
    assert len(berth.reserve(exclusive=True, count=6, min_count=1, tenant="small")["placements"]) == 3


@pytest.mark.parametrize("when_full", ["later", "queue"])
def test_the_minimum_decides_when_it_starts(berth, clock, when_full):
    fleet(berth, 5)
    for count, seconds in ((1, 50), (2, 100), (2, 200)):
        berth.reserve(CPU, count=count, duration=seconds)
    job = berth.ask(CPU, count=5, min_count=2, duration=500, when_full=when_full).json()
    assert (job["start"] or job["estimated_start"]) == at(100)
    berth.restart()
    clock.go_to(100)
    job = berth.now(job)
    assert (job["state"], job["start"], len(job["placements"])) == ("active", at(100), 3)


def test_it_evicts_only_for_its_minimum(berth):
    fleet(berth, 5)
    victims = [berth.reserve(CPU, preemptible=True) for _ in range(4)]
    job = berth.reserve(CPU, count=5, min_count=2, when_full="preempt")
    assert (len(job["placements"]), len(job["evicts"])) == (2, 1)
    assert states(berth, *victims).count("preempted") == 1


def test_more_members_leave_a_claim_alone(berth):
    fleet(berth, 4)
    berth.reserve(CPU, nodes=["n0"], duration=100)
    head = queue(berth, 4, count=2, nodes=["n0", "n1"], duration=100)
    job = berth.reserve(CPU, count=4, min_count=1, duration=1000)
    assert sorted(seats(job).values()) == ["n2", "n3"]
    refusal = change(berth, job, 409, "insufficient_capacity", count=3)
    assert [one["reason"] for one in refusal["reasons"]] == ["queue"]
    assert berth.now(head)["estimated_start"] == at(100)


@pytest.mark.parametrize("start", [None, at(100)])
def test_members_keep_their_numbers_and_nodes(berth, start):
    fleet(berth, 6)
    job = berth.reserve(CPU, count=4, start=start, duration=1000)
    before = seats(job)
    assert seats(change(berth, job, drop=[1, 3])) == {0: before[0], 2: before[2]}
    berth.restart()
    grown = seats(change(berth, job, count=5))
    assert list(grown) == [0, 2, 4, 5, 6] and (grown[0], grown[2]) == (before[0], before[2])
    smaller = change(berth, job, count=3)
    assert seats(smaller) == {number: grown[number] for number in (0, 2, 4)}
    assert smaller["groups"][0]["count"] == 3
    berth.reserve(CPU, count=3, start=start, duration=1000)
    refusal = change(berth, job, 409, "insufficient_capacity", count=4, ttl=50)
    assert refusal["conflicts"] and berth.now(job) == smaller
    change(berth, job, 409, "unsatisfiable", count=7)
    assert events(berth, job).count("reservation.changed") == 3


def test_new_members_keep_to_same_apart_and_near(berth):
    fleet(berth, 9, racks=3)
    for rule, racks in (({"same": "rack"}, 1), ({"near": ["rack"]}, 1), ({"apart": "rack"}, 3)):
        job = change(berth, berth.reserve(CPU, **rule), count=3)
        assert len({int(node[1]) % 3 for node in seats(job).values()}) == racks
        change(berth, job, 200 if "near" in rule else 409, count=4)
        berth.release(job)


def test_a_count_and_a_size_change_together(berth):
    fleet(berth, 2)
    job = berth.reserve(CPU, count=2)
    assert len(change(berth, job, count=4, resources={"cpu": 2})["placements"]) == 4
    assert list(seats(change(berth, job, count=2, resources=CPU))) == [0, 1]


def test_lost_members_are_the_first_to_go(berth):
    fleet(berth, 4)
    job = berth.reserve(CPU, count=4, min_count=2)
    set_state(berth, seats(job)[1], "down")
    assert berth.now(job)["degraded"]
    job = change(berth, job, count=3)
    assert (list(seats(job)), job["degraded"]) == ([0, 2, 3], False)


def test_a_moved_member_keeps_its_number(berth):
    fleet(berth, 4)
    job = change(berth, berth.reserve(CPU, count=3, on_node_loss="move"), drop=[0])
    set_state(berth, seats(job)[1], "down")
    moved = seats(berth.now(job))
    assert list(moved) == [1, 2] and moved[1] != seats(job)[1] and moved[2] == seats(job)[2]


def test_one_that_lacks_room_keeps_its_promise_until_its_start(berth, clock):
    fleet(berth, 4)
    job = berth.reserve(CPU, count=4, min_count=2, start=at(100), duration=100)
    node = seats(job)[1]
    set_state(berth, node, "draining")
    assert berth.now(job)["degraded"] and list(seats(berth.now(job))) == [0, 2, 3]
    set_state(berth, node, "ready")
    assert list(seats(berth.now(job))) == [0, 1, 2, 3]
    set_state(berth, node, "draining")
    clock.go_to(100)
    job = berth.now(job)
    assert (job["state"], job["degraded"], job["end"], len(seats(job))) == ("active", False, at(200), 3)


def test_dropping_the_member_with_no_room_makes_it_whole(berth):
    fleet(berth, 3)
    job = berth.reserve(CPU, count=3, start=at(100), duration=100)
    before = seats(job)
    set_state(berth, before[0], "draining")
    job = change(berth, job, drop=[0])
    assert (job["degraded"], seats(job)) == (False, {1: before[1], 2: before[2]})


def test_a_victim_shrinks_but_does_not_grow(berth):
    fleet(berth, 4)
    job = berth.reserve(CPU, count=3, preemptible=True)
    berth.reserve(CPU, count=4, start=at(100), when_full="preempt")
    change(berth, job, 409, "invalid_state", count=4)
    assert change(berth, job, count=2)["preempt_at"] == at(100)


def test_a_queued_request_takes_a_count(berth):
    fleet(berth, 3)
    berth.reserve(CPU)
    job = queue(berth, 4, count=9, min_count=3)
    change(berth, job, 409, "invalid_state", drop=[0])
    change(berth, job, 409, "unsatisfiable", count=4)
    job = change(berth, job, count=1)
    assert (job["state"], len(job["placements"])) == ("active", 1)


def test_a_queued_request_that_starts_while_its_new_count_is_checked_grows(berth, monkeypatch):
    berth.node("n", cpu=2)
    blocker, waiting = berth.reserve({"cpu": 2}), expect(berth.ask({"cpu": 1}, when_full="queue"), 202)
    unsatisfiable, other = flexible.unsatisfiable, berth.client()

    def slowly(ledger, request, steps):
        if steps.is_small:
            steps.spend(steps.left + 1)
        else:
            other.release(blocker)
        return unsatisfiable(ledger, request, steps)

    monkeypatch.setattr(flexible, "unsatisfiable", slowly)
    assert len(change(berth, waiting, count=2)["placements"]) == 2


def test_thousands_of_members_are_found_off_the_writer(berth):
    nodes = [{"name": f"n{n}", "capacity": {"cpu": 30}} for n in range(100)]
    expect(berth.post("/v1/nodes", json={"nodes": nodes}), 200)
    first = berth.reserve({"cpu": 1}, count=10_000, min_count=1)
    second = queue(berth, 1, count=10_000, min_count=1)
    berth.release(first)
    second = berth.read(f"reservations/{second['id']}", wait=60)
    assert len(first["placements"]) == len(second["placements"]) == 3_000


def test_requests_that_have_no_meaning_are_refused(berth):
    fleet(berth, 4)
    group = {"resources": CPU, "count": 2, "min_count": 1}
    for loc, fields in (
        ("min_count", {"resources": CPU, "min_count": 2}),
        ("min_count", group | {"min_count": 0}),
        ("count", group | {"count": 10_001}),
        ("groups.0.min_count", {"groups": [group, {"resources": CPU}]}),
        ("min_duration", group | {"min_duration": 5}),
        ("alternatives", {"alternatives": [group]}),
    ):
        assert expect(berth.ask(**fields), 422)["errors"][0]["loc"] == loc
    job, gang = berth.reserve(CPU, count=2), berth.reserve(groups=[{"resources": CPU}] * 2)
    assert list(seats(gang)) == [0, 1]
    for fields in (
        {"drop": [2]},
        {"drop": [0, 1]},
        {"drop": [0], "count": 1},
        {"count": 0},
        {"count": 10_001},
    ):
        change(berth, job, 422, **fields)
    change(berth, gang, 422, count=1)
    assert berth.now(job) == job
