"""Work of many changes is cut into turns, so that no batch holds the writer for long."""

import pytest

from app.engine import batch, transaction
from app.errors import StoreUnavailableError
from app.service import lifecycle, parent_moves, relocation
from app.service.banks import terms as bank_terms
from app.service.dags import estimate
from tests.banks import Bank
from tests.dags import Driven, cpu_task, windows
from tests.harness import at, expect
from tests.waiting import eventually

MANY = 100
A_FEW_TURNS = 40
"""A turn here is ten changes, and a batch gives one each to its timers, its pass and its command."""
ONE_SLICE_A_BLOCK = {"block": {"cpu": 1}, "slice": {"cpu": 1}}


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


@pytest.fixture
def changes(monkeypatch):
    """How many each batch has made."""
    counts, decide = [], batch.decide

    def counting(tx, *arguments):
        outcomes = decide(tx, *arguments)
        counts.append(len(tx.changes))
        return outcomes

    monkeypatch.setattr(transaction, "TURN", 2_500)
    monkeypatch.setattr(batch, "decide", counting)
    return counts


def count(berth, state):
    return len(berth.read("reservations", state=state, limit=1_000)["items"])


def test_a_bank_of_many_blocks_is_foreseen_made_changed_and_deleted(berth, changes):
    berth.node("n1", cpu=MANY)
    bank, terms = Bank(berth), ONE_SLICE_A_BLOCK | {"spare": MANY}
    foreseen = expect(berth.put(bank.path, json=terms, params={"dry_run": True}), 200)
    assert (foreseen["slices_total"], count(berth, "active")) == (MANY, 0)
    assert (bank.create(**terms)["slices_total"], count(berth, "active")) == (MANY, MANY)
    changed = expect(bank.put(**terms | {"block": {"cpu": 2}}), 200)
    assert (changed["slices_total"], count(berth, "active")) == (MANY, MANY // 2)
    cut_anew = expect(bank.put(**terms | {"slice": {"cpu": "500m"}}), 200)
    assert (cut_anew["slices_total"], count(berth, "active")) == (MANY, MANY // 2)
    assert expect(berth.delete(bank.path), 200)["slices_total"] == MANY
    assert count(berth, "active") == 0
    assert max(changes) < A_FEW_TURNS


def test_a_bank_whose_deletion_breaks_off_gets_its_blocks_back(berth, clock, changes, monkeypatch):
    berth.node("n1", cpu=MANY)
    bank, delete = Bank(berth), bank_terms.delete
    bank.create(**ONE_SLICE_A_BLOCK, spare=MANY)

    def one_turn_only(tx, stored, **options):
        if stored.emptying_until_ms:
            raise StoreUnavailableError("The store is unavailable; retry.")
        return delete(tx, stored, **options)

    monkeypatch.setattr(bank_terms, "delete", one_turn_only)
    expect(berth.delete(bank.path), 503)
    assert count(berth, "active") < MANY
    berth.restart(1)
    clock.go_to(12)
    eventually(lambda: count(berth, "active") == MANY)


def test_a_bank_that_waits_out_its_victims_grace_grows_in_turns_too(berth, changes):
    expect(berth.put("/v1/pools/default", json={"auto_preempt": True}), 200)
    berth.node("n1", cpu=MANY)
    berth.reserve({"cpu": MANY}, preemptible=True, grace=20)
    Bank(berth).create(**ONE_SLICE_A_BLOCK, spare=MANY)
    assert count(berth, "scheduled") == MANY
    assert max(changes) < A_FEW_TURNS


def test_many_bookings_start_together_and_end_together(berth, clock, changes):
    berth.node("n1", cpu=MANY)
    requests = [{"resources": {"cpu": 1}, "start": at(100), "duration": 100}] * MANY
    last = expect(berth.post("/v1/reservations/batch", json={"requests": requests}), 200)["results"][-1]
    following = berth.reserve({"cpu": MANY}, start=at(200))
    changes.clear()
    clock.go_to(100)
    assert berth.read(f"reservations/{last['reservation']['id']}", wait=60)["state"] == "active"
    clock.go_to(200)
    assert berth.read(f"reservations/{following['id']}", wait=60)["state"] == "active"
    eventually(lambda: count(berth, "expired") == MANY)
    assert max(changes) < A_FEW_TURNS


def test_many_slices_expire_together(berth, clock, changes):
    berth.node("n1", cpu=MANY + 1)
    bank = Bank(berth)
    bank.create(block={"cpu": MANY + 1}, slice={"cpu": 1}, spare=1)
    for holder in range(MANY):
        bank.take(holder, ttl=10)
    changes.clear()
    clock.go_to(10)
    eventually(lambda: bank.used() == [0])
    assert max(changes) < A_FEW_TURNS


def crowd(berth, **fields):
    requests = [{"resources": {"cpu": 1}, "duration": 1_000, **fields}] * MANY
    results = expect(berth.post("/v1/reservations/batch", json={"requests": requests}), 200)["results"]
    return sorted(result["reservation"]["id"] for result in results)


def test_bookings_that_start_together_are_charged_to_their_budget_once(berth, clock, changes):
    berth.node("n1", cpu=MANY)
    expect(berth.put("/v1/tenants/lab", json={"budgets": {"default": {"cpu": 3 * MANY}}}), 201)
    crowd(berth, tenant="lab", start=at(100), duration="1h")
    changes.clear()
    clock.go_to(100)
    eventually(lambda: count(berth, "active") == MANY)
    clock.go_to(1_900)
    assert berth.read("tenants/lab")["budget_left"]["default"]["cpu"] == 2 * MANY
    assert max(changes) < A_FEW_TURNS


def test_a_crowded_node_is_drained_and_removed_by_force(berth, changes):
    berth.node("n1", cpu=MANY)
    ids = crowd(berth, start=at(100))
    berth.node("n2", cpu=MANY)
    changes.clear()
    drain = {"state": "draining"}
    foreseen = expect(berth.patch("/v1/nodes/n1", json=drain, params={"dry_run": True}), 200)
    drained = expect(berth.patch("/v1/nodes/n1", json=drain, params={"expect": foreseen["preview"]}), 200)
    assert drained["moved"] == foreseen["moved"] == ids
    assert drained["changed_cards"] == []
    expect(berth.delete("/v1/nodes/n2", params={"force": True}), 200)
    assert count(berth, "released") == MANY
    assert [node["name"] for node in berth.read("nodes")["items"]] == ["n1"]
    assert max(changes) < A_FEW_TURNS


def test_a_large_drain_is_held_to_the_bookings_of_its_first_turn_too(berth, changes):
    berth.node("n0", cpu=1)
    berth.reserve({"cpu": 1}, start=at(100), duration=1_000)
    berth.node("n1", cpu=MANY)
    first, *_ = crowd(berth, start=at(100))
    drain = {"state": "draining"}
    foreseen = expect(berth.patch("/v1/nodes/n1", json=drain, params={"dry_run": True}), 200)
    berth.release({"id": first})
    assert expect(berth.patch("/v1/nodes/n0", json=drain), 200)["moved"]
    response = berth.patch("/v1/nodes/n1", json=drain, params={"expect": foreseen["preview"]})
    expect(response, 412, "precondition_failed")


def break_off_a_drain(berth, monkeypatch):
    """Most of the bookings on n1 are left there, with room for them on n2."""
    berth.node("n2", cpu=MANY)
    take_turn = relocation.take_turn

    def one_turn_only(tx, owners, *options):
        if len(owners) < MANY:
            raise StoreUnavailableError("The store is unavailable; retry.")
        return take_turn(tx, owners, *options)

    with monkeypatch.context() as patch:
        patch.setattr(relocation, "take_turn", one_turn_only)
        expect(berth.patch("/v1/nodes/n1", json={"state": "draining"}), 503)
    berth.restart(1)


def test_no_reservation_starts_on_a_node_whose_drain_broke_off(berth, clock, changes, monkeypatch):
    berth.node("n1", cpu=MANY)
    crowd(berth, start=at(30))
    break_off_a_drain(berth, monkeypatch)
    clock.go_to(31)
    eventually(lambda: count(berth, "active") == MANY)
    assert berth.read("reservations", node="n1")["items"] == []


@pytest.mark.parametrize("start", [0, 30], ids=["ready before", "ready after"])
def test_no_task_starts_on_a_node_whose_drain_broke_off(berth, clock, changes, monkeypatch, start):
    berth.node("n1", cpu=MANY)
    dag = Driven(berth, *(cpu_task(f"t{number}", 1_000) for number in range(MANY)), start=at(start))
    break_off_a_drain(berth, monkeypatch)
    milliseconds = iter(range(31_000, 40_000))

    def all_have_started():
        clock.go_to(next(milliseconds) / 1_000)  # a DAG goes on with its tasks in the next one
        tasks = dag.read()["tasks"]
        reports = [{"task": one["id"], "status": "started"} for one in tasks if one["state"] == "ready"]
        if reports:
            expect(berth.post(f"/v1/dags/{dag.id}/reports", json={"reports": reports}), 200)
        return all(one["state"] == "running" for one in tasks)

    eventually(all_have_started)
    assert {one["placements"][0]["node"] for one in dag.read()["tasks"]} == {"n2"}


def test_crowded_nodes_fall_silent_together(berth, clock, changes):
    for name in ("n1", "n2"):
        expect(berth.put(f"/v1/nodes/{name}", json={"capacity": {"cpu": 50}, "heartbeat_timeout": 10}), 201)
    crowd(berth)
    changes.clear()
    clock.go_to(10)
    eventually(lambda: all(one["degraded"] for one in berth.read("reservations", limit=MANY)["items"]))
    assert max(changes) < A_FEW_TURNS


def dag_in_a_parent(berth, **fields):
    berth.node("n1", cpu=MANY)
    parent = berth.reserve({"cpu": MANY // 2}, duration=1_000, open_to=["default"], **fields)
    tasks = [cpu_task(f"t{number}", 100, retry={"max_retries": 1}) for number in range(MANY)]
    return f"/v1/reservations/{parent['id']}", Driven(berth, *tasks, within=parent["id"])


def shifted(dag, seconds):
    return {task: (start + seconds, end + seconds) for task, (start, end) in windows(dag).items()}


def test_a_dag_follows_its_parent_task_by_task(berth, changes):
    parent, dag = dag_in_a_parent(berth, start=at(100))
    before = dag.read()
    changes.clear()
    expect(berth.patch(parent, json={"start": at(500), "duration": 1_000}), 200)
    assert windows(moved := dag.read()) == shifted(before, 400)
    assert (moved["start"], moved["end"]) == (at(500), at(700))
    assert max(changes) < A_FEW_TURNS


@pytest.mark.parametrize("then", ["restart", "release"])
def test_a_dag_that_has_half_followed_its_parent_loses_no_task(berth, changes, monkeypatch, then):
    parent, dag = dag_in_a_parent(berth, start=at(100))
    before, turns = dag.read(), iter([True])

    def one_turn_only(tx, parent_id, _):
        if tx.state.subpools.stale(parent_id) and next(turns, False):
            parent_moves.follow(tx, parent_id)
        tx.state.agenda.woken.clear()

    with monkeypatch.context() as stopping:
        stopping.setattr(lifecycle, "_schedule_inside", one_turn_only)
        expect(berth.patch(parent, json={"start": at(500), "duration": 1_000}), 200)
        assert windows(dag.read()) not in (windows(before), shifted(before, 400))
        expect(dag.send("t0", "skipped"), 429, "overloaded")
        if then == "release":
            expect(berth.delete(parent), 200)
    berth.restart()
    if then == "release":
        eventually(lambda: dag.read()["counts"]["cancelled"] == MANY)
    else:
        eventually(lambda: windows(dag.read()) == shifted(before, 400))


def test_running_tasks_are_retried_once_all_have_followed_their_parent(berth, clock, changes):
    _, dag = dag_in_a_parent(berth, on_node_loss="move")
    for task, (start, _) in windows(dag.read()).items():
        if start == 0:
            dag.report(task, "started")
    berth.node("n2", cpu=MANY)
    expect(berth.patch("/v1/nodes/n1", json={"state": "down"}), 200)
    clock.go_to(1)
    eventually(lambda: dag.read()["counts"]["ready"] == MANY // 2)
    tasks = dag.read()["tasks"]
    assert {member["node"] for task in tasks for member in task["placements"]} == {"n2"}
    assert sum(task["attempt"] for task in tasks) == MANY // 2


def test_the_end_of_a_long_chain_is_estimated_over_several_turns(berth, clock, monkeypatch):
    monkeypatch.setattr(estimate, "_TAILS_A_TURN", MANY // 5)
    berth.node("n1", cpu=2)
    first = cpu_task("t0", 10, retry={"max_retries": 1, "backoff": 500})
    dag = Driven(berth, first, *(cpu_task(f"t{number + 1}", 10, f"t{number}") for number in range(MANY - 1)))
    dag.report("t0", "failed")
    ends = []
    for second in range(6):
        clock.go_to(second)
        ends.append(dag.read()["end"])
    assert (ends[0], ends[-1]) == (at(1_000), at(1_500))


def test_a_pass_reaches_its_last_stage_though_each_stage_uses_up_a_turn(berth, monkeypatch):
    berth.node("n1", cpu=1)
    in_the_way = berth.reserve({"cpu": 1}, duration=100)
    dag = Driven(berth, cpu_task("t", 60))
    monkeypatch.setattr(transaction, "TURN", 1)
    expect(berth.delete(f"/v1/reservations/{in_the_way['id']}"), 200)
    eventually(lambda: dag.states() == {"t": "ready"}, "the task moves into the freed room")


def test_a_task_that_gives_way_after_the_turn_is_over_holds_up_its_dependants(berth, clock, monkeypatch):
    berth.node("n1", cpu=8)
    expect(berth.put("/v1/pools/default", json={"shared": {"license": 3}}), 200)
    licensed = {"id": "t", "duration": 60, "resources": {"cpu": 1, "license": 1}}
    dags = [Driven(berth, licensed, cpu_task("after", 10, "t"), start=at(100)) for _ in range(3)]
    monkeypatch.setattr(transaction, "TURN", 250)
    expect(berth.put("/v1/pools/default", json={"shared": {"license": 1}}), 200)
    clock.go_to(1)
    assert sorted(dag.windows()["after"][0] for dag in dags) == [160, 220, 280]
