"""Run times are remembered by tenant and kind, and a DAG that learns is booked by them."""

from tests.dags import Driven, cpu_task
from tests.harness import EPOCH_MS, expect


def run(dag, clock, name, seconds, status="succeeded"):
    dag.report(name, "started")
    clock.now_ms += seconds * 1000
    dag.report(name, status)


def teach(client, clock, *times):
    for seconds in times:
        run(Driven(client, cpu_task("a", 1000, kind="align")), clock, "a", seconds)


def test_after_three_runs_the_rest_of_a_dag_is_booked_for_what_they_took(berth, clock):
    berth.node("n", cpu=1)
    links = [cpu_task(str(n), 1000, *([str(n - 1)] if n else []), kind="align") for n in range(6)]
    dag = Driven(berth, *links, cpu_task("other", 7, "5"), learn=True)
    for name in "01":
        run(dag, clock, name, 100)
    assert not any(task["learned"] for task in dag.read()["tasks"])
    run(dag, clock, "2", 100)
    assert [(task["learned"], task["duration"], task["timeout"]) for task in dag.read()["tasks"][2:]] == [
        (False, 1000, 3000),
        *[(True, 100, 3000)] * 3,
        (False, 7, 600),
    ]
    assert list(dag.windows().values())[3:] == [(300, 400), (400, 500), (500, 600), (600, 607)]
    assert dag.add(cpu_task("more", 5, kind="align"))["tasks"][-1]["duration"] == 100


def test_a_guess_that_was_too_short_grows_without_taking_anothers_room(berth, clock):
    berth.node("n", cpu=1)
    berth.node("side", cpu=1, labels={"side": "yes"})
    start = "2027-03-01T01:00:00Z"
    tasks = cpu_task("a", 10, kind="align"), cpu_task("b", 10, "a", kind="align")
    dag = Driven(berth, *tasks, learn=True, start=start, defaults={"selector": {"side": "yes"}})
    berth.reserve({"cpu": 1}, nodes=["side"], start="2027-03-01T01:00:30Z", duration=70)
    teach(berth, clock, 100, 100, 100)
    assert dag.windows() == {"a": (3700, 3800), "b": (3800, 3900)}


def test_most_runs_stay_under_the_figure_and_one_outlier_does_not_set_it(berth, clock):
    berth.node("n", cpu=1)
    times = [80, 120, 95, 900, 100, 105, 90, 110, 85, 115]
    teach(berth, clock, *times)
    berth.restart()
    (kind,) = berth.read("task-kinds")["items"]
    assert (kind["tenant"], kind["kind"], kind["runs"], kind["longest"]) == ("default", "align", 10, 900)
    assert 5 < sum(seconds <= kind["duration"] for seconds in times) < 10
    for learn, seconds in [(True, kind["duration"]), (False, 1000)]:
        task = Driven(berth, cpu_task("a", 1000, kind="align"), learn=learn).task("a")
        assert (task["learned"], task["duration"]) == (learn, seconds)


def test_only_a_run_from_started_to_succeeded_counts(berth, clock):
    berth.node("n", cpu=3)
    dag = Driven(berth, *(cpu_task(name, 100, kind="align") for name in "abc"), on_failure="continue")
    dag.report("a", "succeeded")
    run(dag, clock, "b", 5, "failed")
    run(dag, clock, "c", 5, "skipped")
    assert (berth.read("task-kinds")["items"], clock.now_ms) == ([], EPOCH_MS + 10_000)


def test_a_tenant_neither_sees_nor_books_by_anothers_runs(secured, clock):
    secured.node("n", cpu=1)
    red, blue = secured.member("red"), secured.member("blue")
    teach(red, clock, 10, 10, 10)
    assert blue.read("task-kinds")["items"] == blue.read("task-kinds", tenant="red")["items"] == []
    assert not Driven(blue, cpu_task("a", 1000, kind="align"), learn=True).task("a")["learned"]
    assert len(red.read("task-kinds")["items"]) == len(secured.read("task-kinds")["items"]) == 1


def test_a_learned_figure_keeps_within_the_pools_longest_duration(secured, clock):
    secured.node("n", cpu=1)
    team = secured.member("team")
    teach(team, clock, 500, 500, 500)
    expect(secured.put("/v1/pools/default", json={"max_duration": 300}), 200)
    dag = Driven(team, cpu_task("a", 10, kind="align"), learn=True, margin=0.5)
    assert dag.windows() == {"a": (1500, 1800)}
