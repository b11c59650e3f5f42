"""A DAG beside other work: freed room, the queue and its claims, eviction, and its owner's limits."""

import pytest

from tests.dags import Driven, ask, cpu_task, submit, windows
from tests.harness import at, expect
from tests.queues import DAY, queue, states, tenant

HOUR = 3600


def auto_preempt(berth, **fields):
    expect(berth.put("/v1/pools/default", json={"auto_preempt": True, **fields}), 200)


def test_a_dag_moves_forward_into_room_that_is_released_or_added(berth):
    berth.node("n", cpu=2)
    hold = berth.reserve({"cpu": 2}, duration="8h")
    dag = Driven(
        berth, cpu_task("a", 60, cpu=2), cpu_task("b", 60, "a", cpu=2), cpu_task("c", 60, "a", cpu=2)
    )
    berth.restart()
    berth.release(hold)
    assert (dag.states()["a"], dag.read()["end"]) == ("ready", at(180))
    berth.node("more", cpu=2)
    assert dag.windows() == {"a": (0, 60), "b": (60, 120), "c": (60, 120)}


def test_a_large_dag_moves_forward_whole(berth):
    berth.node("n", cpu=2)
    hold = berth.reserve({"cpu": 2}, duration="8h")
    dag = Driven(berth, *(cpu_task(str(n), 10, *([str(n - 2)] if n > 1 else [])) for n in range(400)))
    berth.release(hold)
    assert any(dag.read()["end"] == at(2000) for _ in range(50))  # a part moves in each batch


def test_freed_room_goes_to_the_queue_before_a_dag_moves_into_it(berth):
    berth.node("n", cpu=1)
    hold = berth.reserve({"cpu": 1}, duration=1000)
    dag = Driven(berth, cpu_task("a", 500), cpu_task("b", 50, "a"))
    first = queue(berth, 1, duration=100)
    berth.release(hold)
    assert (states(berth, first), dag.windows()["a"]) == (["active"], (100, 600))

    berth.release(first)
    second = queue(berth, 1, duration=200)
    dag.report("a", "succeeded")
    assert (states(berth, second), dag.windows()["b"]) == (["active"], (200, 250))


@pytest.mark.parametrize(("priority", "start"), [(0, 300), (10, 200), (11, 100)])
def test_claims_bind_a_dag_by_its_priority(berth, priority, start):
    berth.node("n", cpu=1)
    berth.reserve({"cpu": 1}, duration=100)
    for _ in range(2):
        queue(berth, 1, duration=100, priority=10)
    dag = submit(berth, cpu_task("week", 7 * DAY), priority=priority)
    assert (windows(dag)["week"][0], dag["priority"]) == (start, priority)


def test_a_dag_cannot_pass_its_tenants_highest_priority(berth):
    berth.node("n", cpu=1)
    tenant(berth, "lab", max_priority=2)
    refusal = ask(berth, cpu_task("a", 1), tenant="lab", priority=3)
    assert refusal.status_code == berth.ask({"cpu": 1}, tenant="lab", priority=3).status_code >= 400


def test_a_claim_with_no_known_start_keeps_out_only_tasks_of_over_a_day(berth):
    berth.node("n", cpu=8)
    berth.reserve({"cpu": 1})
    head = queue(berth, 8)
    assert windows(submit(berth, cpu_task("a", DAY), cpu_task("b", DAY, "a")))["b"] == (DAY, 2 * DAY)
    mixed = cpu_task("short", 60), cpu_task("long", DAY + 1)
    for dry_run in (True, False):
        refusal = expect(ask(berth, *mixed, dry_run=dry_run), 409, "insufficient_capacity")
        assert (refusal["task"], refusal["reasons"][0]["reason"]) == ("long", "queue")
        assert [conflict["id"] for conflict in refusal["conflicts"]] == [head["id"]]
    waiting = submit(berth, *mixed, when_full="queue", answer=202)
    assert windows(waiting) == {"short": (0, 60), "long": None}
    assert waiting["tasks"][1]["waiting_for"][0]["reason"] == "queue"


def test_an_overrun_keeps_its_hold_against_a_claim_for_the_default_timeout(berth, clock):
    berth.node("n", cpu=1)
    dag = Driven(berth, cpu_task("a", 3, timeout="1h"))
    dag.report("a", "started")
    head = queue(berth, 1, duration=100)
    for seconds in (3, 10, 300, 599):
        clock.go_to(seconds)
        assert (dag.task("a")["overdue"], states(berth, head)) == (False, ["queued"])
    clock.go_to(600)
    assert (dag.task("a")["overdue"], states(berth, head)) == (True, ["active"])


def test_a_refusal_lists_the_bookings_in_the_way_as_far_as_the_caller_may_see_them(secured):
    secured.node("n", cpu=2)
    red, blue = secured.member("red"), secured.member("blue")
    own = red.reserve({"cpu": 1}, name="mine")
    blue.reserve({"cpu": 1}, name="secret")
    refusal = expect(ask(red, cpu_task("a", 10)), 409, "insufficient_capacity")
    assert {(one["id"], one["name"], one["node"], one["end"]) for one in refusal["conflicts"]} == {
        (own["id"], "mine", "n", None),
        (None, None, "n", None),
    }


def test_a_blocked_dag_may_queue_and_runs_what_it_can_meanwhile(berth, clock):
    berth.node("n", cpu=4)
    hold = berth.reserve({"cpu": 3})
    tasks = cpu_task("a", 10), cpu_task("big", 10, "a", cpu=4), cpu_task("c", 10, "big")
    expect(ask(berth, *tasks), 409, "insufficient_capacity")
    expect(ask(berth, cpu_task("a", 1, cpu=5), when_full="queue"), 409, "unsatisfiable")
    dag = Driven(berth, *tasks, when_full="queue", answer=202)
    assert dag.windows() == {"a": (0, 10), "big": None, "c": None}
    assert [dag.task(name)["waiting_for"][0]["reason"] for name in ("big", "c")] == ["cpu", "needs"]
    dag.report("a", "succeeded")
    berth.restart()
    clock.go_to(DAY)
    berth.release(hold)
    assert dag.windows() == {"a": (0, 0), "big": (DAY, DAY + 10), "c": (DAY + 10, DAY + 20)}
    assert (dag.states()["big"], dag.read()["end"]) == ("ready", at(DAY + 20))


def test_a_dag_waits_for_an_absent_node_with_nothing_placed(berth):
    berth.node("n", cpu=1)
    expect(berth.patch("/v1/nodes/n", json={"state": "draining"}), 200)
    dag = Driven(berth, *(cpu_task(str(number), 10) for number in range(100)), when_full="queue", answer=202)
    empty = dag.read()
    assert (empty["state"], empty["start"], empty["end"], empty["makespan"]) == ("scheduled", at(0), at(0), 0)
    expect(berth.patch("/v1/nodes/n", json={"state": "ready"}), 200)
    assert any(dag.read()["end"] == at(1000) for _ in range(50))


@pytest.mark.parametrize(("priority", "start"), [(1, 0), (0, 200), (-1, 300)])
def test_queued_tasks_take_their_turn_by_priority_and_arrival(berth, clock, priority, start):
    berth.node("n", cpu=1)
    hold = berth.reserve({"cpu": 1})
    before = [queue(berth, 1, duration=100) for _ in range(2)]
    dag = Driven(berth, cpu_task("a", 50), when_full="queue", priority=priority, answer=202)
    after = queue(berth, 1, duration=100)
    berth.release(hold)
    assert dag.windows() == {"a": (start, start + 50)}
    assert states(berth, *before, after) == ["active" if start else "queued", "queued", "queued"]


def test_a_dag_evicts_only_where_the_pool_says_so_and_no_free_room_serves(berth):
    for name in ("n1", "n2"):
        berth.node(name, cpu=2)
    borrowers = [berth.reserve({"cpu": 1}, nodes=["n1"], preemptible=True) for _ in range(2)]
    wide = cpu_task("wide", 100, count=3)
    expect(ask(berth, wide), 409, "insufficient_capacity")
    auto_preempt(berth)
    free = Driven(berth, cpu_task("a", 10, cpu=2), cpu_task("b", 10, "a", cpu=2))
    assert states(berth, *borrowers) == ["active", "active"]
    free.cancel()

    rehearsed = submit(berth, wide, dry_run=True, answer=200)
    assert states(berth, *borrowers) == ["active", "active"]
    booked = submit(berth, wide)
    assert (
        [one["id"] for one in booked["evicts"]]
        == [one["id"] for one in rehearsed["evicts"]]
        == [borrowers[1]["id"]]
    )
    assert states(berth, *borrowers) == ["active", "preempted"]


def test_a_victim_keeps_its_room_until_a_task_needs_it(berth, clock):
    auto_preempt(berth)
    berth.node("n", cpu=2)
    borrower = berth.reserve({"cpu": 1}, preemptible=True, duration=DAY)
    tasks = cpu_task("a", 100), cpu_task("b", 100, "a", cpu=2)
    dag = Driven(berth, *tasks)
    assert (dag.windows()["b"], berth.now(borrower)["preempt_at"]) == ((100, 200), at(100))
    dag.cancel()
    assert berth.now(borrower)["preempt_at"] is None

    dag = Driven(berth, *tasks)
    clock.go_to(10)
    dag.report("a", "succeeded")
    assert (dag.states()["b"], states(berth, borrower)) == ("ready", ["preempted"])


def test_a_dag_waits_out_a_victims_grace_and_begins_sooner_if_it_leaves(berth, clock):
    auto_preempt(berth, max_grace=600)
    berth.node("n", cpu=1)
    borrower = berth.reserve({"cpu": 1}, preemptible=True, grace=300)
    dag = Driven(berth, cpu_task("a", 100), cpu_task("b", 100, "a"))
    assert (dag.windows(), berth.now(borrower)["preempt_at"]) == ({"a": (300, 400), "b": (400, 500)}, at(300))
    clock.go_to(20)
    berth.release(borrower)
    assert dag.windows() == {"a": (20, 120), "b": (120, 220)}


def test_a_retry_and_an_added_task_evict_too(berth):
    auto_preempt(berth)
    berth.node("n", cpu=3)
    dag = Driven(berth, cpu_task("a", 100, retry={"max_retries": 1}))
    borrowers = [berth.reserve({"cpu": 1}, preemptible=True) for _ in range(2)]
    assert dag.report("a", "failed", retry_with={"resources": {"cpu": 2}})["state"] == "ready"
    assert states(berth, *borrowers) == ["active", "preempted"]
    assert [one["id"] for one in dag.add(cpu_task("b", 100))["evicts"]] == [borrowers[0]["id"]]


def test_a_plan_bends_around_its_users_quota(berth):
    berth.node("n", cpu=8)
    tenant(berth, "lab", user_quotas={"default": {"cpu": 2}})
    tasks = [cpu_task(name, 10) for name in "abcd"]
    berth.reserve({"cpu": 1}, tenant="lab", user="ada")
    ends = [submit(berth, *tasks, tenant="lab", user=user)["makespan"] for user in ("ada", "bob", None)]
    assert ends == [40, 20, 10]
    refusal = expect(ask(berth, cpu_task("a", 1, cpu=3), tenant="lab", user="bob"), 409, "quota_exceeded")
    assert (refusal["user"], refusal["task"]) == ("bob", "a")


@pytest.fixture
def lab(berth):
    """A team in a department that has 10 core-hours a month."""
    berth.node("n", cpu=64)
    tenant(berth, "physics", budgets={"default": {"cpu": 10}})
    tenant(berth, "lab", parent="physics")
    return berth


def hours_left(berth):
    return berth.read("tenants/lab")["budget_left"]["default"]["cpu"]


def test_a_dag_and_what_is_added_to_it_are_paid_for_whole_or_refused(lab):
    tasks = [cpu_task("a", 4 * HOUR), cpu_task("b", 4 * HOUR, "a"), cpu_task("c", 4 * HOUR, "b")]
    for fields in ({}, {"dry_run": True}, {"when_full": "queue"}):
        assert expect(ask(lab, *tasks, tenant="lab", **fields), 409, "budget_exceeded")["tenant"] == "physics"
    dag = Driven(lab, *tasks[:2], tenant="lab")
    expect(dag.grow(tasks[2]), 409, "budget_exceeded")
    assert hours_left(lab) == 2
    dag.report("a", "succeeded")
    dag.add(tasks[2])
    assert hours_left(lab) == 2


def test_an_overrun_ends_where_the_budget_does(lab, clock):
    dag = Driven(lab, cpu_task("a", 4 * HOUR), cpu_task("b", 4 * HOUR, "a"), tenant="lab")
    dag.report("a", "started")
    for hour in (4, 5, 6):
        clock.go_to(hour * HOUR)
        dag.read()
    assert (dag.task("a")["overdue"], dag.windows()["a"], hours_left(lab)) == (True, (0, 6 * HOUR), 0)


@pytest.mark.parametrize("hour", [9, 11])
def test_an_overrun_pays_for_the_time_by_which_its_timer_was_late(lab, clock, hour):
    dag = Driven(lab, cpu_task("a", 8 * HOUR), tenant="lab")
    dag.report("a", "started")
    clock.go_to(hour * HOUR)
    assert (dag.windows()["a"], hours_left(lab)) == ((0, 10 * HOUR), 0)


def test_a_retry_that_the_budget_cannot_pay_for_waits_until_it_can(lab, clock):
    dag = Driven(lab, cpu_task("a", 6 * HOUR, retry={"max_retries": 1}), tenant="lab")
    dag.report("a", "started")
    clock.go_to(5 * HOUR)
    retry = dag.report("a", "failed")
    assert (retry["start"], retry["waiting_for"][0]["reason"], hours_left(lab)) == (None, "budget", 5)
    clock.go_to(31 * DAY)
    assert dag.states() == {"a": "ready"}


def test_the_longest_duration_bounds_a_tasks_whole_hold_unless_an_admin_asks(secured, clock):
    secured.node("n", cpu=8)
    team = secured.member("team")
    expect(secured.put("/v1/pools/default", json={"max_duration": 100}), 200)
    assert "max_duration" in expect(ask(team, cpu_task("a", 90), margin=0.2), 422)["detail"]
    bound, exempt = Driven(team, cpu_task("a", 90)), Driven(secured, cpu_task("a", 90), margin=0.2)
    expect(bound.grow(cpu_task("b", 101)), 422)
    for dag in (bound, exempt):
        dag.report("a", "started")
    for seconds in (90, 100, 120):
        clock.go_to(seconds)
        bound.read()
    assert (bound.windows(), bound.task("a")["overdue"]) == ({"a": (0, 100)}, True)
    assert not exempt.task("a")["overdue"]


def test_an_added_task_evicts_nobody_while_its_need_has_no_room(berth):
    auto_preempt(berth)
    berth.node("cpus", cpu=1)
    berth.node("gpus", gpu=1)
    berth.reserve({"gpu": 1})
    borrower = berth.reserve({"cpu": 1}, preemptible=True)
    train = {"id": "train", "duration": 100, "resources": {"gpu": 1}}
    dag = Driven(berth, train, when_full="queue", answer=202)
    assert dag.add(cpu_task("report", 100, "train"))["evicts"] == []
    assert (dag.windows()["report"], states(berth, borrower)) == (None, ["active"])
