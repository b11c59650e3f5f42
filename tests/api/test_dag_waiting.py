"""What a DAG does while it waits, is staged, or is sent more than one turn has time for."""

import pytest

from app.engine import freed_room
from app.errors import StoreUnavailableError
from app.service.dags import admission, replanning, reports
from tests.dags import Driven, ask, cpu_task, windows
from tests.harness import at, expect
from tests.queues import queue, states, tenant


def test_a_retry_moves_up_into_the_room_that_another_retry_left(berth):
    berth.node("n", cpu=1)
    dag = Driven(berth, cpu_task("a", 10, retry={"max_retries": 1, "backoff": 5}))
    dag.add(cpu_task("b", 100, retry={"max_retries": 1, "backoff": 50}))
    dag.report("a", "failed")
    assert dag.windows() == {"a": (100, 110), "b": (0, 100)}
    dag.report("b", "failed")
    assert dag.windows() == {"a": (5, 15), "b": (50, 150)}


def test_a_task_starts_in_a_gap_that_only_another_tasks_margin_does_not_fit(berth, monkeypatch):
    monkeypatch.setattr(freed_room, "_MOST_CREDIT", (0, 0))  # no sweep makes up for it
    berth.node("busy", cpu=1)
    berth.reserve({"cpu": 1}, duration=100)
    first, second = (Driven(berth, cpu_task("a", 10), margin=margin) for margin in (0.25, 0))
    berth.node("n", cpu=1, taints=[{"key": "others"}])
    berth.reserve({"cpu": 1}, start=at(11), nodes=["n"], tolerations=[{"key": "others"}])
    expect(berth.patch("/v1/nodes/n", json={"taints": []}), 200)
    assert (first.windows(), second.windows()) == ({"a": (100, 112.5)}, {"a": (0, 10)})


def test_tasks_that_lapsed_often_are_offered_what_is_left_of_their_parent(berth, clock, monkeypatch):
    berth.node("n", cpu=3)
    parent = berth.reserve({"cpu": 3}, open_to=["default"], duration=30)
    dag = Driven(berth, *(cpu_task(name, 1) for name in "abc"), within=parent["id"])
    for second in (1, 2, 4, 8):
        clock.go_to(second)
        dag.read()
    monkeypatch.setattr(replanning, "TURN", 0)  # so that the last finds its DAG blocked already
    for step in range(5):
        clock.go_to(16 + step / 100)
        dag.read()
    assert dag.states() == dict.fromkeys("abc", "ready")


def test_a_dag_that_is_late_because_it_waited_says_for_how_long(berth, clock):
    berth.node("n", cpu=1)
    hold = berth.reserve({"cpu": 1})
    tasks = cpu_task("a", 50), cpu_task("b", 50, "a")
    dag = Driven(berth, *tasks, when_full="queue", deadline=at(200), answer=202)
    clock.go_to(300)
    assert dag.read()["late_tasks"] == [{"task": "a", "cause": "no_room", "seconds": 0}]
    berth.release(hold)
    assert dag.read()["late_tasks"] == [{"task": "a", "cause": "no_room", "seconds": 300}]


@pytest.mark.parametrize("duration", [0, 50])
def test_a_dag_that_is_late_because_nobody_started_a_task_names_it(berth, clock, duration):
    berth.node("n", cpu=1)
    dag = Driven(berth, cpu_task("a", duration), deadline=at(100))
    clock.go_to(200)
    assert [(one["task"], one["cause"]) for one in dag.read()["late_tasks"]] == [("a", "not_started")]


def test_a_wide_task_that_loses_a_node_is_searched_for_in_full(berth):
    expect(berth.put("/v1/pools/default", json={"strategy": "spread"}), 200)
    nodes = [{"name": f"n{number}", "capacity": {"cpu": 8}} for number in range(40)]
    berth.post("/v1/nodes", json={"nodes": nodes}).raise_for_status()
    dag = Driven(berth, cpu_task("wide", 100, count=300, retry={"max_retries": 1}))
    dag.report("wide", "started")
    expect(berth.patch("/v1/nodes/n0", json={"state": "down"}), 200)
    (task,) = berth.read(f"dags/{dag.id}/tasks", state="ready", wait=60)["items"]
    assert (task["attempt"], len(task["placements"])) == (1, 300)


def test_an_admission_that_breaks_off_is_not_metered_and_wakes_the_queue(berth, clock, monkeypatch):
    berth.node("n", cpu=2)
    book = admission.book

    def stop_halfway(tx, draft, progress):
        if progress:
            raise StoreUnavailableError("The replica has stopped.")
        return book(tx, draft, progress)

    monkeypatch.setattr(admission, "TASKS_A_TURN", 1)
    monkeypatch.setattr(admission, "book", stop_halfway)
    monkeypatch.setattr(admission, "abandon", lambda *_: None)
    expect(ask(berth, cpu_task("a", 2), cpu_task("b", 2, "a")), 503)
    waiter = queue(berth, 2, duration=100)
    clock.go_to(2)
    assert states(berth, waiter) == ["active"]
    assert berth.read("usage")["items"] == []


def test_an_overdue_timer_does_not_spend_what_later_work_has_used_by_now(berth, clock):
    berth.node("n", cpu=2)
    tenant(berth, "lab", budgets={"default": {"cpu": 1}})
    dag = Driven(berth, cpu_task("a", 600), tenant="lab", idle_timeout="1d")
    berth.reserve({"cpu": 1}, tenant="lab", start=at(700), duration=2900)
    clock.go_to(
        1_500
    )  # what is left of the budget, and the 800 seconds that have been used, would pay for it
    assert (dag.task("a")["start"], dag.read()["degraded"]) == (None, True)


def test_a_long_batch_of_reports_is_taken_in_turns(berth, monkeypatch):
    berth.node("n", cpu=400)
    dag = Driven(berth, *(cpu_task(str(number), 100) for number in range(400)))
    take, turns = reports.take, []
    monkeypatch.setattr(reports, "take", lambda *given: turns.append(take(*given)) or turns[-1])
    sent = [{"task": str(number), "status": "succeeded"} for number in range(400)]
    results = expect(berth.post(f"/v1/dags/{dag.id}/reports", json={"reports": sent}), 200)["results"]
    assert [one["task"]["id"] for one in results] == [one["task"] for one in sent]
    assert max(map(len, turns)) < 100 and dag.read()["state"] == "succeeded"


def test_the_default_timeout_follows_a_longer_learned_duration(berth, clock):
    berth.node("n", cpu=1)
    for _ in range(3):
        dag = Driven(berth, cpu_task("a", 2000, kind="align"))
        dag.report("a", "started")
        clock.now_ms += 2_000_000
        dag.report("a", "succeeded")
    assert Driven(berth, cpu_task("a", 10, kind="align"), learn=True).task("a")["timeout"] == 6000


def test_a_task_of_no_duration_is_not_blocked_with_those_that_ask_for_the_same(berth):
    berth.node("n", cpu=1)
    first = {"id": "first", "duration": 10, "retry": {"max_retries": 1, "backoff": 100}}
    second = {"id": "second", "duration": 10, "needs": ["first"]}
    dag = Driven(berth, first, second, cpu_task("real", 50, "first"), cpu_task("instant", 0, "second"))
    berth.reserve({"cpu": 1}, start=at(60))
    dag.report("first", "failed")
    assert windows(dag.read()) == {
        "first": (100, 110),
        "second": (110, 120),
        "real": None,
        "instant": (120, 120),
    }


def test_a_task_that_is_too_long_for_a_gap_does_not_keep_a_shorter_one_out(berth):
    berth.node("a", cpu=1)
    dag = Driven(berth, cpu_task("long", 500), cpu_task("short", 50), start=at(10))
    assert dag.windows() == {"long": (10, 510), "short": (510, 560)}
    expect(berth.patch("/v1/nodes/a", json={"state": "down"}), 200)
    berth.node("b", taints=[{"key": "new"}], cpu=2)
    berth.reserve({"cpu": 2}, start=at(100), tolerations=[{"key": "new"}])
    berth.node("b", cpu=2)
    assert dag.windows() == {"long": None, "short": (10, 60)}
