"""Retries with other figures, failures that are allowed, and tasks that always run."""

import pytest

from tests.dags import Driven, cpu_task
from tests.harness import expect
from tests.queues import tenant


def test_a_retry_is_booked_with_the_figures_that_its_report_gives(berth):
    berth.node("small", cpu=1)
    dag = Driven(berth, cpu_task("a", 100, retry={"max_retries": 1}), cpu_task("b", 10, "a"))
    berth.node("large", cpu=4)
    expect(dag.send("a", "started", retry_with={"duration": 1}), 422)
    retry = dag.report("a", "failed", retry_with={"resources": {"cpu": 4}, "duration": 300})
    assert (retry["attempt"], retry["resources"], retry["placements"][0]["node"]) == (1, {"cpu": 4}, "large")
    assert dag.windows() == {"a": (0, 300), "b": (300, 310)}
    berth.restart()
    assert dag.report("a", "failed", retry_with={"resources": {"cpu": 2}}) == retry


@pytest.mark.parametrize(
    ("figures", "cause"),
    [
        ({"resources": {"cpu": 9}}, "idle"),
        ({"resources": {"cpu": 5}}, "quota"),
        ({"duration": "2h"}, "max_duration"),
        ({"resources": {"cpu": 4}, "duration": "1h"}, "budget"),
    ],
)
def test_a_retry_that_could_never_be_admitted_keeps_its_old_figures(secured, figures, cause):
    secured.node("n", cpu=8)
    expect(secured.put("/v1/pools/default", json={"max_duration": "1h"}), 200)
    tenant(secured, "lab", quotas={"default": {"cpu": 4}}, budgets={"default": {"cpu": 3}})
    dag = Driven(secured.member("lab"), cpu_task("a", 100, retry={"max_retries": 1}))
    retry = dag.report("a", "failed", retry_with=figures)
    assert (retry["attempt"], retry["state"], retry["resources"], retry["duration"]) == (
        1,
        "ready",
        {"cpu": 1},
        100,
    )
    assert cause in retry["reason"]


def test_a_retry_and_unstarted_tasks_leave_a_node_that_was_tainted(berth):
    berth.node("n1", cpu=1)
    dag = Driven(berth, cpu_task("a", 100, retry={"max_retries": 1}), cpu_task("b", 10, "a"))
    dag.report("a", "started")
    berth.node("n2", cpu=1)
    berth.node("n1", cpu=1, taints=[{"key": "broken"}])
    assert [dag.task(name)["placements"][0]["node"] for name in "ab"] == ["n1", "n2"]
    assert dag.report("a", "failed")["placements"][0]["node"] == "n2"


def test_a_task_on_a_draining_node_that_falls_silent_has_failed(berth, clock):
    berth.node("n", cpu=1, heartbeat_timeout=30)
    dag = Driven(berth, cpu_task("a", 100))
    dag.report("a", "started")
    expect(berth.patch("/v1/nodes/n", json={"state": "draining"}), 200)
    clock.go_to(31)
    assert dag.states() == {"a": "failed"}


def test_an_allowed_failure_is_retried_and_then_stops_nothing(berth):
    berth.node("n", cpu=1)
    dag = Driven(
        berth, cpu_task("a", 10, allow_failure=True, retry={"max_retries": 1}), cpu_task("b", 10, "a")
    )
    dag.report("a", "failed")
    assert dag.states() == {"a": "ready", "b": "waiting"}
    dag.report("a", "failed", attempt=1)
    dag.add(cpu_task("c", 10, "a", "b"))
    for name in "bc":
        dag.report(name, "succeeded")
    assert (dag.read()["state"], dag.states()["a"]) == ("succeeded", "failed")


@pytest.mark.parametrize("on_failure", ["fail", "continue"])
def test_a_failing_dag_waits_for_the_task_that_always_runs(berth, on_failure):
    berth.node("n", cpu=2)
    tasks = cpu_task("a", 10), cpu_task("slow", 50), cpu_task("b", 10, "a", "slow")
    dag = Driven(berth, *tasks, cpu_task("tidy", 10, "b", always_run=True), on_failure=on_failure)
    dag.report("slow", "started")
    dag.report("a", "failed")
    berth.restart()
    assert dag.states() == {"a": "failed", "slow": "running", "b": "cancelled", "tidy": "waiting"}
    dag.report("slow", "succeeded")
    assert (dag.read()["state"], dag.states()["tidy"]) == ("running", "ready")
    dag.report("tidy", "succeeded")
    assert dag.read()["state"] == "failed"


def test_a_task_that_always_runs_gains_a_need_that_it_already_follows(berth):
    berth.node("n", cpu=2)
    tasks = cpu_task("a", 10), cpu_task("slow", 50), cpu_task("b", 10, "a", "slow")
    dag = Driven(berth, *tasks, cpu_task("tidy", 10, "b", always_run=True), on_failure="continue")
    dag.report("a", "failed")
    dag.add(needs={"tidy": ["slow"]})
    dag.report("slow", "succeeded")
    assert dag.states()["tidy"] == "ready"


def test_freed_room_is_offered_while_a_failed_tasks_many_dependants_are_being_cancelled(berth):
    berth.node("n", cpu=1)
    dependants = (cpu_task(f"t{number}", 10, "a") for number in range(200))
    dag = Driven(berth, cpu_task("a", 10), *dependants, on_failure="continue")
    dag.report("a", "failed")
    assert dag.read()["counts"]["cancelled"] == 200


def test_cancelling_a_dag_cancels_the_task_that_always_runs_too(berth):
    berth.node("n", cpu=1)
    dag = Driven(berth, cpu_task("a", 10), cpu_task("tidy", 10, "a", always_run=True))
    assert dag.cancel()["counts"]["cancelled"] == 2


def test_a_task_added_after_its_need_failed_is_cancelled_unless_it_always_runs(berth):
    berth.node("n", cpu=1)
    dag = Driven(berth, cpu_task("a", 10), open=True, on_failure="continue")
    dag.report("a", "failed")
    dag.add(cpu_task("b", 10, "a"), cpu_task("tidy", 10, "b", always_run=True))
    assert dag.states() == {"a": "failed", "b": "cancelled", "tidy": "ready"}


def test_a_retry_of_a_tagged_task_keeps_to_its_gpu_model(berth):
    berth.node("a100", {"model": "A100"}, cpu=2, gpu=1)
    berth.node("h100", {"model": "H100"}, cpu=8, gpu=1)
    dag = Driven(berth, cpu_task("a", 100, tags=["gpu"], gpu_model="H100", retry={"max_retries": 1}))
    retry = dag.report("a", "failed", retry_with={"resources": {"cpu": 2}})
    assert (retry["resources"], retry["placements"][0]["node"]) == ({"cpu": 2, "gpu": 1}, "h100")


@pytest.mark.parametrize("is_reported", [True, False])
def test_an_overdue_task_is_retried_after_its_node_was_removed(berth, clock, is_reported):
    berth.node("old", cpu=1)
    dag = Driven(berth, cpu_task("a", 100, timeout=100, retry={"max_retries": 1}))
    dag.report("a", "started")
    clock.go_to(150)
    berth.node("new", cpu=1)
    berth.delete("/v1/nodes/old").raise_for_status()
    dag.report("a", "failed") if is_reported else clock.go_to(401)
    retry = dag.task("a")
    assert (retry["attempt"], retry["state"], retry["placements"][0]["node"]) == (1, "ready", "new")


def test_a_cycle_by_way_of_a_cancelled_task_is_refused(berth):
    berth.node("n", cpu=2)
    tasks = cpu_task("a", 10), cpu_task("x", 10), cpu_task("b", 10, "a", "x")
    dag = Driven(berth, *tasks, cpu_task("cleanup", 10, "b", always_run=True), on_failure="continue")
    dag.report("a", "failed")
    assert "cycle" in expect(dag.grow(needs={"x": ["cleanup"]}), 422)["detail"]
