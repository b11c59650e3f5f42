"""Open DAGs, added tasks and needs, leases, and reports in batches."""

from concurrent.futures import ThreadPoolExecutor

from app.service.dags import admission
from tests.dags import Driven, ask, cpu_task, submit, windows
from tests.harness import at, expect
from tests.queues import tenant


def test_an_open_dag_may_begin_empty_and_succeeds_only_once_it_is_closed(berth, clock):
    berth.node("n", cpu=1)
    expect(ask(berth), 422)
    dag = Driven(berth, open=True, start=at(50), defaults={"duration": 10, "resources": {"cpu": 1}})
    empty = dag.read()
    assert (empty["state"], empty["start"], empty["end"], empty["makespan"]) == (
        "scheduled",
        at(50),
        at(50),
        0,
    )

    grown = dag.add({"id": "a"})
    assert (windows(grown), grown["makespan"]) == ({"a": (50, 60)}, 10)
    assert grown["fingerprint"] == empty["fingerprint"]
    clock.go_to(50)
    dag.report("a", "succeeded")
    berth.restart()
    assert dag.read()["state"] == "running"
    dag.add({"id": "b", "needs": ["a"]})
    assert (dag.close()["state"], dag.states()["b"]) == ("running", "ready")
    dag.report("b", "succeeded")
    assert dag.close()["state"] == "succeeded"
    expect(dag.grow({"id": "c"}), 409, "invalid_state")
    assert Driven(berth, open=True).close()["state"] == "succeeded"


def test_an_open_dag_with_nothing_left_to_run_expires(berth, clock):
    berth.node("n", cpu=1)
    dag = Driven(berth, open=True, idle_timeout=60)
    clock.go_to(59)
    dag.add(cpu_task("a", 500))
    dag.report("a", "started")
    clock.go_to(500)
    dag.report("a", "succeeded")
    clock.go_to(559)
    assert dag.read()["state"] == "running"
    clock.go_to(560)
    assert dag.read()["state"] == "expired"


def test_a_dag_with_a_ttl_lives_on_reports_and_renewals(berth, clock):
    berth.node("n", cpu=1)
    dag = Driven(berth, cpu_task("a", 1000), ttl=30)
    clock.go_to(29)
    dag.report("a", "started")
    clock.go_to(58)
    expect(berth.post(f"/v1/dags/{dag.id}/renew"), 200)
    berth.restart(seconds_later=100)
    clock.go_to(187)
    assert dag.read()["state"] == "running"
    clock.go_to(188)
    assert (dag.read()["state"], dag.states()) == ("expired", {"a": "cancelled"})
    expect(berth.post(f"/v1/dags/{dag.id}/renew"), 409, "invalid_state")
    berth.reserve({"cpu": 1})


def test_tasks_are_added_between_a_checkpoint_and_what_follows_it(berth):
    berth.node("n", cpu=2)
    dag = Driven(berth, cpu_task("split", 100), cpu_task("final", 10, "split"), cpu_task("mail", 5, "final"))
    before = dag.read()
    parts = [cpu_task(f"part-{number}", 50, "split") for number in (1, 2)]
    needs = {"final": ["part-1", "part-2"]}
    planned = {"split": (0, 100), "final": (150, 160), "mail": (160, 165)}
    planned |= {"part-1": (100, 150), "part-2": (100, 150)}

    assert windows(dag.add(*parts, needs=needs, query={"dry_run": True})) == planned
    assert dag.read() == before
    grown = dag.add(*parts, needs=needs, key="parts")
    assert (windows(grown), grown["end"], grown["fingerprint"]) == (planned, at(165), before["fingerprint"])
    assert grown["critical_path"][::2] == ["split", "final"]
    replay = dag.grow(*parts, needs=needs, key="parts")
    assert (expect(replay, 200), replay.headers["idempotency-replayed"]) == (grown, "true")
    assert dag.grow(parts[0], key="parts").json()["code"] == "idempotency_mismatch"

    berth.restart()
    for name in ("split", "part-1"):
        dag.report(name, "succeeded")
    dag.refused("final", "started")
    dag.report("part-2", "succeeded")
    assert dag.states()["final"] == "ready"
    only = dag.add(cpu_task("log", 1), needs={"final": ["log"]}, query={"show": "changed"})
    assert {task["id"]: task["state"] for task in only["tasks"]} == {"final": "waiting", "log": "ready"}


def test_an_addition_is_refused_as_a_submission_is_and_changes_nothing(launch, monkeypatch):
    monkeypatch.setattr(admission, "TASKS_A_TURN", 2)
    berth = launch(max_dag_tasks=10)
    berth.node("n", cpu=4)
    tenant(berth, "lab", quotas={"default": {"cpu": 3}})
    berth.reserve({"cpu": 2})
    tasks = cpu_task("done", 1), cpu_task("a", 100), cpu_task("b", 100, "a")
    dag = Driven(berth, *tasks, tenant="lab", deadline=at(400))
    dag.report("done", "succeeded")
    dag.report("a", "started")
    before, sound = dag.read(), [cpu_task(f"ok-{number}", 1) for number in range(5)]
    for status, code, task, needs in [
        (422, "invalid_graph", cpu_task("a", 1), {}),
        (422, "invalid_graph", cpu_task("done", 1), {}),
        (422, "invalid_graph", cpu_task("x", 1, "nobody"), {}),
        (422, "invalid_graph", cpu_task("x", 1), {"nobody": ["x"]}),
        (422, "invalid_graph", cpu_task("x", 1, "b"), {"b": ["x"]}),
        (409, "invalid_state", cpu_task("x", 1), {"a": ["x"]}),
        (409, "invalid_state", cpu_task("x", 1), {"done": ["x"]}),
        (409, "unsatisfiable", cpu_task("x", 1, cpu=5), {}),
        (409, "quota_exceeded", cpu_task("x", 1, cpu=4), {}),
        (409, "insufficient_capacity", cpu_task("x", 1, cpu=3), {}),
        (409, "deadline_unreachable", cpu_task("x", 401), {}),
        (409, "deadline_unreachable", cpu_task("x", 350), {"b": ["x"]}),
    ]:
        for dry_run in (True, False):
            expect(dag.grow(*sound, task, needs=needs, query={"dry_run": dry_run}), status, code)
            assert dag.read() == before
    assert dag.grow(*(cpu_task(str(number), 1) for number in range(8))).status_code in (413, 422)
    berth.reserve({"cpu": 1}, duration=300)


def test_additions_through_two_replicas_all_arrive_and_keep_to_max_parallel(launch):
    berth, replica = launch(), launch()
    berth.node("n", cpu=8)
    dag = Driven(berth, open=True, max_parallel=2)

    def add(number):
        body = {"tasks": [cpu_task(str(number), 10)]}
        expect((berth, replica)[number % 2].client().post(f"/v1/dags/{dag.id}/tasks", json=body), 200)

    with ThreadPoolExecutor() as threads:
        list(threads.map(add, range(6)))
    assert sorted(start for start, _ in dag.windows().values()) == [0, 0, 10, 10, 20, 20]


def test_a_batch_of_reports_is_answered_one_by_one(berth):
    berth.node("n", cpu=1)
    dag = Driven(berth, cpu_task("a", 100), cpu_task("b", 100, "a"), cpu_task("c", 100, "b"))
    sent = [("b", "started"), ("a", "started"), ("a", "succeeded"), ("z", "started"), ("b", "started")]
    reports = [{"task": task, "status": status, "attempt": 0} for task, status in sent]
    results = expect(berth.post(f"/v1/dags/{dag.id}/reports", json={"reports": reports}), 200)["results"]
    assert [
        (result["status"], result["problem"]["code"] if "problem" in result else result["task"]["state"])
        for result in results
    ] == [(409, "invalid_state"), (200, "running"), (200, "succeeded"), (404, "not_found"), (200, "running")]
    assert dag.windows() == {"a": (0, 0), "b": (0, 100), "c": (100, 200)}
    expect(berth.post(f"/v1/dags/{dag.id}/reports", json={"reports": []}), 422)
    expect(berth.post("/v1/dags/absent/reports", json={"reports": reports}), 404)


def test_new_fields_enter_the_fingerprint_only_when_set_and_kind_and_learn_never(berth):
    berth.node("n", cpu=1)

    def fingerprint(learn=False, **fields):
        return submit(berth, cpu_task("a", 1, **fields), learn=learn, dry_run=True, answer=200)["fingerprint"]

    plain = fingerprint()
    assert fingerprint(learn=True, kind="align", allow_failure=False, always_run=False, same=None) == plain
    changed = [{"allow_failure": True}, {"always_run": True}, {"same": "node"}, {"apart": "node"}]
    assert len({plain, *(fingerprint(**fields) for fields in changed)}) == 5


def test_members_of_a_task_keep_together_or_apart(berth):
    for number, rack in enumerate("aabb"):
        berth.node(f"n{number}", labels={"rack": rack}, cpu=2)
    berth.reserve({"cpu": 2}, nodes=["n0"], duration=1000)
    together, apart = (
        cpu_task("t", 10, cpu=2, count=2, same="rack"),
        cpu_task("s", 10, "t", count=3, apart="node"),
    )
    placed = [
        sorted(one["node"] for one in task["placements"]) for task in submit(berth, together, apart)["tasks"]
    ]
    assert placed == [["n2", "n3"], ["n1", "n2", "n3"]]
    refusal = expect(ask(berth, cpu_task("t", 10, count=3, apart="rack")), 409, "unsatisfiable")
    assert refusal["task"] == "t"


def test_a_large_dag_knows_at_once_that_it_is_late_and_who_made_it_so(berth, clock):
    berth.node("n", cpu=1)
    links = [cpu_task(str(number), 100, *([str(number - 1)] if number else [])) for number in range(300)]
    dag = Driven(berth, *links, deadline=at(30_020))
    clock.go_to(50)
    dag.report("0", "started")
    late = dag.read()
    assert late["late"]
    assert at(30_050) <= late["end"] <= at(30_100)  # a task that was pushed back takes a whole window
    assert [(delay["task"], delay["cause"]) for delay in late["late_tasks"]] == [("0", "late_start")]
    clock.go_to(60)
    dag.report("0", "succeeded")
    assert dag.read()["late"] is False


def test_the_limit_on_edges_binds_a_dag_with_all_its_additions(launch):
    berth = launch(max_dag_edges=3)
    berth.node("n", cpu=1)
    dag = Driven(berth, cpu_task("a", 10), cpu_task("b", 10, "a"), start=at(50))
    dag.add(cpu_task("c", 10, "b"))
    berth.restart()
    expect(dag.grow(cpu_task("d", 10, "a", "b")), 422)
    dag.add(needs={"c": ["a", "b"]})
    expect(dag.grow(cpu_task("d", 10), needs={"c": ["d"]}), 422)
    dag.add(cpu_task("d", 10))


def test_a_replica_that_hears_at_once_of_the_last_task_and_of_many_more_moves_them_up(launch):
    first, second = launch(), launch()
    first.node("n1", cpu=2)
    blocker = first.reserve({"cpu": 1}, duration=3_600)
    dag = Driven(first, cpu_task("seed", 60), open=True)
    second.read(f"dags/{dag.id}")
    dag.report("seed", "succeeded")
    dag.add(*(cpu_task(f"t{number}", 60) for number in range(70)))
    second.release(blocker)
    assert second.read(f"dags/{dag.id}")["counts"]["ready"] == 2


def test_the_limit_on_members_binds_a_dag_with_all_its_additions(launch):
    berth = launch(max_dag_tasks=5)
    berth.node("n", cpu=3)
    dag = Driven(berth, cpu_task("a", 10) | {"count": 2}, start=at(50))
    dag.add(cpu_task("b", 10) | {"count": 2})
    berth.restart()
    expect(dag.grow(cpu_task("c", 10) | {"count": 2}), 422)
    dag.add(cpu_task("c", 10))
