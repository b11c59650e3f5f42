"""A plan follows its run: reports, early finishes, overruns, retries and silence, in simulated time."""

from concurrent.futures import ThreadPoolExecutor

from tests.dags import Driven, cpu_task
from tests.harness import at, expect


def chain(berth, **fields):
    return Driven(berth, cpu_task("a", 100), cpu_task("b", 100, "a"), cpu_task("c", 100, "b"), **fields)


def test_reports_drive_a_dag_to_its_end_and_early_finishes_pull_it_forward(berth, clock):
    berth.node("n", cpu=1)
    dag = chain(berth)
    dag.refused("b", "started")
    dag.refused("b", "succeeded")
    dag.refused("a", "started", attempt=1)
    expect(dag.send("z", "started"), 404, "not_found")
    running = dag.report("a", "started")
    assert (running["state"], dag.read()["state"]) == ("running", "running")
    assert dag.report("a", "started") == running

    clock.go_to(40)
    done = dag.report("a", "succeeded")
    assert dag.windows() == {"a": (0, 40), "b": (40, 140), "c": (140, 240)}
    assert (dag.states()["b"], dag.read()["makespan"]) == ("ready", 240)
    berth.restart()
    assert dag.report("a", "succeeded") == dag.report("a", "started") == done
    dag.refused("a", "failed")

    clock.go_to(50)
    assert dag.report("b", "skipped")["placements"] == []
    dag.report("c", "started")
    clock.go_to(60)
    dag.report("c", "succeeded")
    assert (dag.read()["state"], dag.read()["makespan"]) == ("succeeded", 60)
    berth.reserve({"cpu": 1})
    (usage,) = berth.read("usage", start=at(0), end=at(60))["items"]
    assert usage["resource_seconds"] == {"cpu": 60}


def test_a_long_poll_wakes_for_a_ready_task_and_for_the_end(launch):
    berth, replica = launch(), launch()
    berth.node("n", cpu=1)
    odd = "steps/b[0].x"
    dag = Driven(berth, cpu_task("a", 100), cpu_task(odd, 100, "a"))
    dag.report("a", "started")
    assert replica.read(f"dags/{dag.id}/tasks", state="ready", wait=0.05)["items"] == []
    with ThreadPoolExecutor() as threads:
        poll = threads.submit(replica.read, f"dags/{dag.id}/tasks", state="ready", wait=60)
        dag.report("a", "succeeded")
        assert [task["id"] for task in poll.result(30)["items"]] == [odd]
        poll = threads.submit(replica.read, f"dags/{dag.id}/tasks", state="failed", wait=60)
        dag.report(odd, "succeeded")
        assert poll.result(30) == {"items": [], "next": None, "dag_state": "succeeded"}


def test_late_starts_and_overruns_push_back_the_dag_up_to_the_timeout(berth, clock):
    berth.node("n", cpu=1)
    dag = chain(berth, deadline=at(310))
    clock.go_to(30)
    dag.report("a", "started")
    assert dag.windows() == {"a": (0, 130), "b": (130, 230), "c": (230, 330)}
    assert dag.read()["late"]

    clock.go_to(135)
    assert dag.windows() == {"a": (0, 160), "b": (160, 260), "c": (260, 360)}
    clock.go_to(629)
    assert (dag.windows()["a"], dag.task("a")["overdue"]) == ((0, 630), False)
    clock.go_to(631)
    assert (dag.task("a")["overdue"], dag.states()["b"]) == (True, "waiting")
    dag.report("a", "succeeded")
    assert dag.windows() == {"a": (0, 630), "b": (631, 731), "c": (731, 831)}


def test_an_overrun_stops_at_anothers_promise_and_fails_after_five_silent_minutes(berth, clock):
    berth.node("n", cpu=1)
    dag = Driven(berth, cpu_task("a", 100, retry={"max_retries": 1}), cpu_task("b", 10, "a"))
    promise = berth.reserve({"cpu": 1}, start=at(120), duration=100)
    dag.report("a", "started")
    clock.go_to(150)
    assert (dag.windows()["a"], dag.task("a")["overdue"]) == ((0, 120), True)
    assert berth.now(promise) == promise | {"state": "active"}

    berth.restart(seconds_later=1000)  # Berth's own downtime is nobody's silence
    clock.go_to(1419)
    assert dag.states()["a"] == "running"
    clock.go_to(1420)
    retried = dag.task("a")
    assert (retried["state"], retried["attempt"], retried["overdue"]) == ("ready", 1, False)
    dag.refused("a", "succeeded")


def test_a_failure_is_retried_after_its_backoff_and_then_fails_the_dag(berth, clock):
    berth.node("n", cpu=2)
    flaky = cpu_task("a", 100, retry={"max_retries": 1, "backoff": 30})
    dag = Driven(berth, flaky, cpu_task("b", 100, "a"), cpu_task("long", 1000))
    dag.report("long", "started")
    clock.go_to(10)
    retried = dag.report("a", "failed")
    assert (retried["state"], retried["attempt"]) == ("waiting", 1)
    assert dag.report("a", "failed") == retried
    assert dag.windows() == {"a": (40, 140), "b": (140, 240), "long": (0, 1000)}
    dag.refused("a", "started", attempt=1)

    clock.go_to(40)
    dag.report("a", "failed", attempt=1)
    assert (dag.read()["state"], dag.states()) == (
        "failed",
        {"a": "failed", "b": "cancelled", "long": "running"},
    )
    berth.reserve({"cpu": 1})
    berth.refusal("insufficient_capacity", {"cpu": 1})
    berth.restart()
    dag.report("long", "succeeded")
    assert dag.read()["state"] == "failed"
    berth.reserve({"cpu": 1})


def test_with_continue_only_descendants_are_cancelled(berth):
    berth.node("n", cpu=1)
    tasks = cpu_task("a", 100), cpu_task("b", 10, "a"), cpu_task("c", 10, "b", "other"), cpu_task("other", 10)
    dag = Driven(berth, *tasks, on_failure="continue")
    dag.report("a", "failed")
    assert dag.states() == {"a": "failed", "b": "cancelled", "c": "cancelled", "other": "ready"}
    assert dag.read()["state"] == "running"
    dag.report("other", "succeeded")
    assert dag.read()["state"] == "failed"


def test_an_ignored_task_is_planned_anew_and_an_abandoned_dag_expires(berth, clock):
    berth.node("n", cpu=1)
    dag = chain(berth)
    clock.go_to(100)
    assert dag.windows() == {"a": (100, 200), "b": (200, 300), "c": (300, 400)}
    assert dag.states() == {"a": "ready", "b": "waiting", "c": "waiting"}
    berth.restart(seconds_later=5000)
    clock.go_to(5899)
    assert (dag.read()["state"], dag.states()["a"]) == ("scheduled", "ready")
    clock.go_to(1_000_000)
    assert (dag.read()["state"], dag.read()["finished_at"]) == ("expired", at(5900))

    untouched = chain(berth, idle_timeout="10m")
    clock.go_to(1_000_601)
    assert untouched.read()["state"] == "expired"
    berth.reserve({"cpu": 1})


def test_max_parallel_holds_through_overruns_and_early_finishes(berth, clock):
    berth.node("n", cpu=8)
    dag = Driven(berth, cpu_task("a", 300), cpu_task("b", 200), cpu_task("c", 100), max_parallel=1)
    dag.report("a", "started")
    clock.go_to(310)
    assert dag.states() == {"a": "running", "b": "waiting", "c": "waiting"}
    dag.report("a", "succeeded")
    assert sorted(dag.states().values()) == ["ready", "succeeded", "waiting"]
    _, second, third = sorted(dag.windows().values())
    assert (second[0], third) == (310, (second[1], 610))


def test_tasks_answer_to_nodes_that_drain_fail_shrink_and_go(berth, clock):
    berth.node("n1", cpu=2)
    dag = Driven(
        berth,
        cpu_task("a", 100, cpu=2),
        cpu_task("b", 100, "a", cpu=2),
        cpu_task("c", 100, "b"),
        defaults={"retry": {"max_retries": 2}},
    )
    dag.report("a", "started")
    berth.node("n2", cpu=2)

    def patch(node, **change):
        return expect(berth.patch(f"/v1/nodes/{node}", json=change), 200)

    def nodes():
        return [[placement["node"] for placement in task["placements"]] for task in dag.read()["tasks"]]

    assert patch("n1", state="draining")["moved"] == [dag.id]
    assert (nodes(), dag.windows()["b"]) == ([["n1"], ["n2"], ["n2"]], (100, 200))

    assert patch("n2", capacity={"cpu": 1})["degraded"] == [dag.id]
    assert dag.windows() == {"a": (0, 100), "b": None, "c": None}
    assert {"reason": "cpu", "nodes": 1} in dag.task("b")["waiting_for"]
    assert dag.task("c")["waiting_for"][0]["reason"] == "needs"
    patch("n2", capacity={"cpu": 2})
    assert dag.windows() == {"a": (0, 100), "b": (100, 200), "c": (200, 300)}

    clock.go_to(10)
    patch("n1", state="down")
    assert (dag.task("a")["attempt"], nodes()) == (1, [["n2"]] * 3)
    assert dag.windows() == {"a": (10, 110), "b": (110, 210), "c": (210, 310)}

    dag.report("a", "started", attempt=1)
    expect(berth.delete("/v1/nodes/n2"), 409, "in_use")
    assert berth.delete("/v1/nodes/n2?force=true").is_success
    assert (dag.task("a")["attempt"], nodes(), dag.read()["degraded"]) == (2, [[], [], []], True)
    berth.node("n3", cpu=2)
    assert (dag.states()["a"], nodes()) == ("ready", [["n3"]] * 3)


def test_an_overrun_keeps_to_the_quota_by_pushing_back_its_own_tasks(berth, clock):
    berth.node("n1", cpu=1)
    berth.node("n2", cpu=1)
    expect(berth.put("/v1/tenants/vision", json={"quotas": {"default": {"cpu": 1}}}), 201)
    dag = Driven(berth, cpu_task("a", 100), cpu_task("b", 50), tenant="vision")
    berth.reserve({"cpu": 1}, tenant="vision", start=at(200), duration=100)
    dag.report("a", "started")
    clock.go_to(100)
    assert dag.windows() == {"a": (0, 125), "b": (125, 175)}
    clock.go_to(210)
    assert (dag.windows(), dag.task("a")["overdue"]) == ({"a": (0, 200), "b": (300, 350)}, True)


def test_a_task_of_no_duration_holds_its_dependants_until_it_is_reported(berth, clock):
    berth.node("n", cpu=1)
    dag = Driven(berth, cpu_task("gate", 0), cpu_task("work", 100, "gate"))
    assert dag.states() == {"gate": "ready", "work": "waiting"}
    dag.refused("work", "started")
    clock.go_to(250)
    assert dag.states() == {"gate": "ready", "work": "waiting"}
    dag.report("gate", "succeeded")
    assert (dag.states()["work"], dag.windows()["work"]) == ("ready", (250, 350))


def test_a_jump_of_the_clock_gives_an_overrun_its_whole_timeout(berth, clock):
    berth.node("n", cpu=2)
    dag = Driven(berth, cpu_task("a", 100), cpu_task("ignored", 50), cpu_task("ignored too", 50))
    dag.report("a", "started")
    clock.go_to(800)
    assert (dag.windows()["a"], dag.states()["a"], dag.task("a")["overdue"]) == ((0, 600), "running", True)
