"""Admitting DAGs over HTTP: the plan, its refusals, and what is left of them afterwards."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

from app.service.dags import admission, cancellation, drafting, settling
from tests.dags import cpu_task, submit, windows
from tests.harness import GI, at, expect

NIGHTLY = {
    "name": "nightly",
    "labels": {"team": "vision"},
    "defaults": {"resources": {"cpu": 1, "memory": "1Gi"}, "duration": "5m"},
    "tasks": [
        {"id": "train", "needs": ["extract"], "duration": "2h", "resources": {"cpu": 8}, "tags": ["gpu:2"]},
        {"id": "extract"},
    ],
}


def test_a_dag_is_booked_read_listed_and_cancelled(berth):
    berth.node("gpu-1", cpu=8, memory="16Gi", gpu=2)
    rehearsal = expect(berth.post("/v1/dags?dry_run=true", json=NIGHTLY), 200)
    assert (rehearsal["id"], rehearsal["makespan"], berth.read("dags")["items"]) == (None, 7500, [])

    dag = expect(berth.post("/v1/dags", json=NIGHTLY), 201)
    assert (dag["state"], dag["start"], dag["end"]) == ("scheduled", at(0), at(7500))
    assert (dag["makespan"], dag["lower_bound"], dag["critical_path"]) == (7500, 7500, ["extract", "train"])
    assert dag["peak"] == {"cpu": 8, "gpu": 2, "memory": GI}
    assert [(task["id"], task["state"]) for task in dag["tasks"]] == [
        ("train", "waiting"),
        ("extract", "ready"),
    ]
    assert dag["tasks"][0]["placements"][0]["granted"] == {"cpu": 8, "gpu": 2}  # the default went whole
    berth.refusal("insufficient_capacity", {"gpu": 1}, start=at(7499), duration=10)

    berth.restart()
    assert berth.read(f"dags/{dag['id']}") == dag
    for query in (
        {},
        {"name": "nightly"},
        {"label": "team=vision"},
        {"node": "gpu-1"},
        {"state": "scheduled"},
    ):
        (listed,) = berth.read("dags", **query)["items"]
        assert "tasks" not in listed
        assert (listed["counts"]["ready"], listed["counts"]["waiting"]) == (1, 1)
    assert berth.read("dags", node="other")["items"] == []
    page = berth.read(f"dags/{dag['id']}/tasks", limit=1)
    rest = berth.read(f"dags/{dag['id']}/tasks", limit=1, cursor=page["next"])
    assert [task["id"] for task in page["items"] + rest["items"]] == ["extract", "train"]
    assert (rest["next"], rest["dag_state"]) == (None, "scheduled")

    cancelled = expect(berth.delete(f"/v1/dags/{dag['id']}"), 200)
    assert (cancelled["state"], cancelled["counts"]["cancelled"]) == ("cancelled", 2)
    assert expect(berth.delete(f"/v1/dags/{dag['id']}"), 200) == cancelled
    berth.reserve({"cpu": 8, "gpu": 2})
    events = [event["type"] for event in berth.read("events", subject=dag["id"])["items"]]
    assert events == ["dag.scheduled", "task.ready", "dag.cancelled"]


def test_a_plan_bends_around_bookings_and_obeys_start_margin_and_max_parallel(berth):
    berth.node("n", cpu=4)
    berth.reserve({"cpu": 4}, start=at(150), duration=100)
    chain = submit(berth, cpu_task("a", 80), cpu_task("b", 80, "a"), margin=0.25)
    assert windows(chain) == {"a": (0, 100), "b": (250, 350)}
    serial = submit(berth, cpu_task("a", 10), cpu_task("b", 10), start=at(1000), max_parallel=1)
    assert sorted(windows(serial).values()) == [(1000, 1010), (1010, 1020)]
    empty = submit(berth, cpu_task("mark", 0), {"id": "wait", "duration": 30, "needs": ["mark"]})
    assert windows(empty) == {"mark": (0, 0), "wait": (0, 30)}
    assert [task["placements"] for task in empty["tasks"]] == [[], []]


def test_refusals_name_the_cause_and_hold_nothing(launch):
    berth = launch(max_dag_tasks=5)
    berth.node("n", cpu=4)
    berth.node("held", {"zone": "b"}, cpu=4)
    berth.reserve({"cpu": 4}, nodes=["held"])

    def refused(status, code, *tasks, **fields):
        return expect(berth.post("/v1/dags", json={"tasks": tasks, **fields}), status, code)

    fine = cpu_task("fine", 60)
    assert (
        "'a' -> 'b'" in refused(422, "invalid_graph", cpu_task("a", 1, "b"), cpu_task("b", 1, "a"))["detail"]
    )
    faults = refused(422, "invalid_request", {"id": "a", "need": []}, cpu_task("b", 1, cpu=-1))["errors"]
    assert [fault["loc"] for fault in faults] == ["tasks.0.need", "tasks.1.resources.cpu"]
    assert "'needs'" in faults[0]["message"]
    assert refused(422, "invalid_request", {"id": "a"})["errors"][0]["loc"] == "tasks.0.duration"
    assert "at most 5 tasks" in refused(422, "invalid_request", *[{}] * 6)["detail"]
    refused(422, "invalid_graph", cpu_task("two\nlines", 1))
    refused(422, "invalid_request", cpu_task("a", "3000d"))
    refused(422, "invalid_request", fine, start=at(-120))
    refused(404, "not_found", fine, pool="nowhere")
    expect(berth.post("/v1/dags"), 422, "invalid_request")
    expect(berth.post("/v1/dags", json=[]), 422, "invalid_request")

    huge = refused(409, "unsatisfiable", fine, cpu_task("huge", 1, cpu=5))
    assert (huge["task"], huge["reasons"]) == ("huge", [{"reason": "cpu", "nodes": 2}])
    assert (
        refused(409, "insufficient_capacity", fine, cpu_task("b", 1, selector={"zone": "b"}))["task"] == "b"
    )
    assert refused(409, "deadline_unreachable", fine, deadline=at(59))["earliest_end"] == at(60)
    assert berth.read("dags")["items"] == []
    berth.reserve({"cpu": 4})


def test_a_key_books_once_and_the_fingerprint_ignores_spelling(berth):
    berth.node("gpu-1", cpu=8, memory="16Gi", gpu=2)
    key = {"Idempotency-Key": "night-1"}
    dag = expect(berth.post("/v1/dags", json=NIGHTLY, headers=key), 201)
    berth.restart()
    again = berth.post("/v1/dags", json=NIGHTLY, headers=key)
    assert (expect(again, 201), again.headers["Idempotency-Replayed"]) == (dag, "true")
    expect(berth.post("/v1/dags", json=NIGHTLY | {"name": "other"}, headers=key), 422, "idempotency_mismatch")

    extract = {"id": "extract", "duration": 300, "resources": {"memory": GI, "cpu": "1000m"}}
    assert submit(berth, extract, NIGHTLY["tasks"][0])["fingerprint"] == dag["fingerprint"]
    assert (
        submit(berth, extract | {"duration": 301}, NIGHTLY["tasks"][0])["fingerprint"] != dag["fingerprint"]
    )


def test_files_and_the_example_are_admitted(berth):
    berth.node("gpu-1", cpu=32, memory="128Gi", gpu=4)
    steps = [{"id": "a.1", "parents": []}, {"id": "b.1", "parents": ["a.1"]}]
    file = json.dumps({"name": "record", "workflow": {"specification": {"tasks": steps}}})
    expect(berth.post("/v1/dags/from/wfformat", content=file), 422, "invalid_request")
    query = {"default_duration": "1m", "margin": 0.5, "start": at(100), "effort": "thorough"}
    dag = expect(berth.post("/v1/dags/from/wfformat", params=query, content=file), 201)
    assert (dag["name"], windows(dag)) == ("record", {"a.1": (100, 190), "b.1": (190, 280)})
    query |= {"name": "mine", "dry_run": True}
    assert expect(berth.post("/v1/dags/from/wfformat", params=query, content=file), 200)["name"] == "mine"
    example = json.loads((Path(__file__).parents[2] / "examples" / "dag.json").read_text())
    assert expect(berth.post("/v1/dags", json=example), 201)["peak"]["gpu"] == 2


def test_a_plan_bends_around_its_quota_and_stays_its_tenants_own(secured):
    secured.node("n", cpu=8)
    expect(secured.put("/v1/tenants/vision", json={"quotas": {"default": {"cpu": 2}}}), 201)
    ours, theirs = secured.member("vision"), secured.member("speech")
    dag = submit(ours, cpu_task("a", 10, cpu=2), cpu_task("b", 10, cpu=2))
    assert (dag["tenant"], dag["makespan"]) == ("vision", 20)
    too_big = ours.post("/v1/dags", json={"tasks": [cpu_task("big", 10, cpu=3)]})
    assert expect(too_big, 409, "quota_exceeded")["task"] == "big"

    path = f"/v1/dags/{dag['id']}"
    for response in (
        theirs.get(path),
        theirs.get(f"{path}/tasks"),
        theirs.delete(path),
        theirs.post(f"{path}/tasks/a/report", json={"status": "started"}),
    ):
        expect(response, 404, "not_found")
    assert theirs.read("dags")["items"] == theirs.read("events", subject=dag["id"])["items"] == []
    expect(theirs.post("/v1/dags", json={"tasks": [cpu_task("a", 1)], "tenant": "vision"}), 403, "forbidden")
    expect(secured.delete("/v1/tenants/vision"), 409, "in_use")


def test_a_dag_that_takes_several_commits_is_booked_whole_or_not_at_all(berth, monkeypatch):
    monkeypatch.setattr(admission, "TASKS_A_TURN", 3)
    for module in (cancellation, settling):
        monkeypatch.setattr(module, "TASKS_A_TURN", 3)
    berth.node("n", cpu=1)
    tasks = [cpu_task(f"t{number}", 10) for number in range(10)]
    dag = submit(berth, *tasks)
    assert sorted(windows(dag).values()) == [(start, start + 10) for start in range(0, 100, 10)]
    assert expect(berth.delete(f"/v1/dags/{dag['id']}"), 200)["counts"]["cancelled"] == 10

    plan = drafting.draft

    def plan_while_another_books(survey):
        berth.client().reserve({"cpu": 1}, start=at(50), duration=50)
        return plan(survey)

    monkeypatch.setattr(drafting, "draft", plan_while_another_books)
    refused = berth.post("/v1/dags", json={"tasks": tasks, "deadline": at(100)})
    assert expect(refused, 409, "deadline_unreachable")["earliest_end"] == at(150)
    assert [listed["id"] for listed in berth.read("dags")["items"]] == [dag["id"]]
    berth.reserve({"cpu": 1}, duration=50)
    berth.reserve({"cpu": 1}, start=at(100))


def test_past_a_bound_dags_are_turned_away_while_reservations_go_on(launch, monkeypatch):
    berth = launch(max_pending_dags=1)
    berth.node("n", cpu=2)
    planning, go_on, plan = Event(), Event(), drafting.draft

    def plan_slowly(survey):
        planning.set()
        go_on.wait(30)
        return plan(survey)

    monkeypatch.setattr(drafting, "draft", plan_slowly)
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(submit, berth.client(), cpu_task("a", 10, cpu=2))
        assert planning.wait(30)
        turned_away = berth.post("/v1/dags", json={"tasks": [cpu_task("a", 10)]})
        berth.reserve({"cpu": 1}, duration=60)
        go_on.set()
    expect(turned_away, 429, "overloaded")
    assert windows(slow.result()) == {"a": (60, 70)}


def test_room_that_is_freed_while_a_dag_is_planned_is_offered_to_it(berth, monkeypatch):
    berth.node("n", cpu=1)
    in_the_way, client, plan = berth.reserve({"cpu": 1}, duration=100), berth.client(), drafting.draft

    def plan_and_release(given):
        expect(client.delete(f"/v1/reservations/{in_the_way['id']}"), 200)
        return plan(given)

    monkeypatch.setattr(drafting, "draft", plan_and_release)
    assert windows(berth.read(f"dags/{submit(berth, cpu_task('a', 10))['id']}")) == {"a": (0, 10)}


def test_a_dag_does_not_delay_the_head_of_the_queue(berth, clock):
    berth.node("n", cpu=2)
    berth.reserve({"cpu": 1}, duration=100)
    head = expect(berth.ask({"cpu": 2}, duration=100, when_full="queue"), 202)
    assert windows(submit(berth, cpu_task("long", 150))) == {"long": (200, 350)}
    clock.go_to(100)
    assert berth.now(head)["start"] == at(100)


def test_the_reply_is_the_plan_as_admitted_although_brief_tasks_lapse_at_once(berth, clock, monkeypatch):
    def ticking(_):
        clock.now_ms += 100
        return clock.now_ms

    berth.node("n", cpu=1)
    monkeypatch.setattr(type(clock), "__call__", ticking)
    dag = submit(berth, cpu_task("a", 0.035), cpu_task("b", 60, "a"))
    assert dag["makespan"] == 60.035
