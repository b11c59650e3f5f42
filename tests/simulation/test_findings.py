"""Faults that the simulation or a review found, each in the fewest steps that show it."""

import pytest
from msgspec.structs import replace

from app.engine import searches, transaction
from app.engine.batch import Command, Deferred
from app.errors import InUseError, RejectedHoldError, StoreUnavailableError
from app.graph.model import Task
from app.graph.validation import build_graph
from app.ledger.amounts import CARD
from app.ledger.model import Demand, Gang, Group, NodeSpec, Window
from app.records import dags
from app.records.access import Tenant
from app.records.cluster import DEFAULT_POLICY, Pool
from app.records.dags import DagOptions
from app.records.parents import Within
from app.records.requests import CountRange, Request
from app.records.reservations import Reservation
from app.scheduler.proposal import Proposal
from app.service import nodes, queue, tenants
from app.service.dags import additions, drafting, reports
from app.service.dags import admission as dag_admission
from app.service.reservations import admission, amendment, states
from app.settings import Limits
from tests.simulation.auditor.memory import check_memory
from tests.simulation.faults import Replica

START_MS = 1_800_000_000_000


@pytest.fixture
def replicas(tmp_path):
    """Two, with one node of four cores. Time passes for each by its `skew_ms`."""
    pair = [Replica(f"sqlite:///{tmp_path / 'berth.db'}", lambda: START_MS) for _ in range(2)]
    pair[0].database.migrate()
    pair[0].engine.run(lambda tx: nodes.register(tx, [NodeSpec("n0", {"cpu": 4_000})]))
    yield pair
    for replica in pair:
        replica.database.close()


def reserve(replica, cores, **asked):
    gang = Gang((Group(Demand.of({"cpu": cores * 1_000})),))
    return replica.engine.run(lambda tx: admission.admit(tx, Request(gang, **asked)))


def test_a_commit_that_fails_without_rolling_back_keeps_neither_the_lock_nor_its_rows(replicas):
    first, second = replicas
    first.database.arm("commit left open")
    with pytest.raises(StoreUnavailableError):
        reserve(first, 4)
    assert reserve(second, 3).state == "active"
    assert reserve(first, 1).state == "active"


def test_the_head_of_the_queue_starts_ahead_of_what_was_booked_behind_it_though_the_timer_is_late(replicas):
    replica = replicas[0]
    reserve(replica, 4, duration_ms=60_000)
    head = reserve(replica, 4, duration_ms=60_000, when_full="queue")
    behind = reserve(replica, 4, duration_ms=60_000, when_full="later")
    assert behind.window.start_ms == START_MS + 120_000
    replica.skew_ms = 60_003
    started = replica.engine.run(lambda tx: tx.state.reservations[head.id])
    assert (started.state, started.window) == ("active", (START_MS + 60_000, START_MS + 120_000))


def test_a_node_that_an_operator_made_ready_comes_back_from_silence_into_the_drain(replicas):
    replica = replicas[0]
    run, spec = replica.engine.run, NodeSpec("n1", {"cpu": 1}, state="draining", heartbeat_timeout_ms=10_000)
    run(lambda tx: nodes.register(tx, [spec]))
    run(lambda tx: nodes.patch(tx, [tx.state.nodes["n1"]], {"state": "ready"}))
    replica.skew_ms = 20_000
    report = run(lambda tx: nodes.patch_many(tx, [tx.state.nodes["n1"]], {"state": "draining"}))
    assert "stays down" in report.skipped["n1"]
    run(lambda tx: nodes.heartbeat(tx, tx.state.nodes["n1"]))
    assert run(lambda tx: tx.state.nodes["n1"].spec.state) == "draining"


def test_an_exit_code_comes_after_its_pool_has_gone_and_beside_a_new_booking(replicas):
    replica, gang = replicas[0], Gang((Group(Demand.of({"cpu": 1})),))
    run = replica.engine.run
    run(lambda tx: tx.put(Pool("side", DEFAULT_POLICY)))
    run(lambda tx: nodes.register(tx, [NodeSpec("s0", {"cpu": 1_000}, pool="side")]))
    ended = run(lambda tx: states.release(tx, admission.admit(tx, Request(gang, "side"))))
    run(lambda tx: nodes.delete(tx, tx.state.nodes["s0"], force=False))
    run(lambda tx: tx.delete(tx.state.pools["side"]))
    commands = [lambda tx: admission.admit(tx, Request(gang)), lambda tx: states.release(tx, ended, 3)]
    assert replica.engine.execute(list(map(Command, commands)))[1].value.exit_code == 3


def test_a_lease_runs_from_the_start_of_a_booking_that_a_late_timer_moved(replicas):
    replica = replicas[0]
    flaky = NodeSpec("flaky", {"cpu": 2_000}, heartbeat_timeout_ms=10_000)
    replica.engine.run(lambda tx: nodes.register(tx, [flaky]))
    booked = reserve(replica, 2, start_ms=START_MS + 15_000, duration_ms=60_000, ttl_ms=5_000)
    assert booked.placements[0].node == "flaky"
    replica.skew_ms = 20_000
    moved = replica.engine.run(lambda tx: tx.booking(Reservation, booked.id))
    assert (moved.state, moved.placements[0].node) == ("active", "n0")


def test_a_dry_run_or_a_refusal_inside_a_parent_leaves_the_parent_as_it_was(replicas):
    replica = replicas[0]
    parent = reserve(replica, 2, open_to=("default",))

    def dry_run(tx):
        with tx.trial():
            admission.admit(tx, inside)

    def refused(tx):
        admission.admit(tx, inside)
        raise InUseError("It breaks off.")

    inside = Request(Gang((Group(Demand.of({"cpu": 1})),)), within=Within(parent.id))
    replica.engine.execute([Command(dry_run), Command(refused), Command(lambda _: None)])
    assert replica.engine.run(lambda tx: tx.state.reservations[parent.id]) == parent


def test_a_claim_whose_start_passed_while_it_was_sought_is_not_booked_in_the_past(replicas):
    replica = replicas[0]
    request = Request(Gang((Group(Demand.of({"cpu": 2_000}), 2),)), duration_ms=60_000, when_full="queue")
    blocking = replica.engine.run(lambda tx: admission.admit(tx, request))
    found = Proposal(claim=Proposal(blocking.hold))
    replica.engine.run(lambda tx: states.release(tx, blocking))
    reserve(replica, 4, start_ms=START_MS + 60_000, duration_ms=60_000)
    replica.skew_ms = 8_000
    assert replica.engine.run(lambda tx: admission.admit(tx, request, found)).state == "queued"


def test_heads_are_chosen_anew_if_a_turn_swaps_one_waiter_for_another(replicas):
    """As a task's turn can, among its DAG's tasks."""
    replica = replicas[0]
    reserve(replica, 4, duration_ms=60_000)
    _, leaving = (reserve(replica, 4, duration_ms=60_000, when_full="queue") for _ in range(2))

    def start(tx, _offer):
        if leaving.id in tx.state.reservations:
            states.release(tx, leaving)
            tx.put(replace(leaving, id=tx.new_id()))
        return "no room"

    def serve(tx):
        states.release(tx, next(one for one in tx.state.reservations.values() if one.state == "active"))
        return queue._serve_heads(tx, "default", start)

    assert replica.engine.run(serve)


def test_a_gang_that_shrank_while_more_members_were_sought_grows_whole(replicas, monkeypatch):
    engine, gang = replicas[0].engine, Gang((Group(Demand.of({"cpu": 1}), 2),))
    booked = engine.run(lambda tx: admission.admit(tx, Request(gang)))

    def resize(count):
        return Command(lambda tx: amendment.amend(tx, tx.state.reservations[booked.id], {"count": count}))

    with monkeypatch.context() as patch:
        patch.setattr(searches, "ON_WRITER", 0)
        ((_, deferred),) = engine.execute([resize(4)])
    assert isinstance(deferred, Deferred)
    assert len(engine.execute([resize(1), deferred.resume()])[1].value.placements) == 4


def test_a_request_is_marked_impossible_again_if_that_commit_fails(replicas, monkeypatch):
    replica = replicas[0]
    reserve(replica, 4)
    waiting = reserve(replica, 4, when_full="queue")
    with monkeypatch.context() as patch:
        patch.setattr(transaction, "TURN", 0)  # so that the pass is left to the next batch
        replica.engine.run(lambda tx: nodes.register(tx, [NodeSpec("n0", {"cpu": 2_000})]))
    replica.database.arm("failed commit")
    replica.engine.execute([])
    assert "impossible" in replica.engine.run(lambda tx: tx.state.reservations[waiting.id]).reason


def draft_dag(replica, *tasks, **asked):
    graph = build_graph(tasks, Limits())
    return drafting.draft(replica.engine.run(lambda tx: drafting.plan_input(tx, DagOptions(**asked), graph)))


def test_a_lone_task_takes_the_room_that_a_long_search_found_a_moment_ago(replicas, monkeypatch):
    replica, run = replicas[0], replicas[0].engine.run
    run(lambda tx: tx.put(Pool("default", replace(DEFAULT_POLICY, auto_preempt=True))))
    blocking = reserve(replica, 2, duration_ms=60_000)
    gang = Gang((Group(Demand.of({"cpu": 2_000})),), preemptible=True)
    run(lambda tx: admission.admit(tx, Request(gang, duration_ms=60_000)))
    draft = draft_dag(replica, Task("a", 60_000, Demand.of({"cpu": 4_000})))
    run(lambda tx: dag_admission.book(tx, draft))
    monkeypatch.setattr(searches, "ON_WRITER", 0)
    run(lambda tx: states.release(tx, blocking))
    for replica.skew_ms in range(1, 10):
        replica.engine.execute([])
    assert [task.state for task in replica.engine.state.all(dags.Task).values()] == ["ready"]


def test_a_staged_task_does_not_take_the_room_that_was_sought_for_another(replicas, monkeypatch):
    monkeypatch.setattr(dag_admission, "TASKS_A_TURN", 1)
    replica, half = replicas[0], Demand.of({"cpu": 2_000})
    draft = draft_dag(replica, Task("a", 10_000, half, count=2), Task("b", 5_000, half, ("a",), 2))
    reserve(replica, 4, start_ms=START_MS + 10_000)
    replica.engine.run(lambda tx: nodes.register(tx, [NodeSpec("n1", {"cpu": 4_000})]))

    def book_both(tx):
        dag_admission.book(tx, draft, dag_admission.book(tx, draft))
        return sorted(task.window.duration_ms for task in tx.state.all(dags.Task).values())

    with monkeypatch.context() as patch:
        patch.setattr(searches, "ON_WRITER", 0)
        ((_, deferred),) = replica.engine.execute([Command(book_both)])
    assert reserve(replica, 4, duration_ms=10_000).placements[0].node == "n0"
    assert replica.engine.execute([deferred.resume()])[0].value == [5_000, 10_000]


def test_a_window_that_ended_while_its_task_was_staged_is_not_held(replicas, monkeypatch):
    """Its budget would be credited for the time since."""
    monkeypatch.setattr(dag_admission, "TASKS_A_TURN", 1)
    replica, run = replicas[0], replicas[0].engine.run
    draft = draft_dag(replica, *(Task(name, 1_000, Demand.of({"cpu": 1})) for name in "ab"))
    progress = run(lambda tx: dag_admission.book(tx, draft))
    replica.skew_ms = 5_000

    def complete(tx):
        dag_admission.book(tx, draft, progress)
        return [hold.window.end_ms - tx.now_ms for hold in tx.ledger("default").holds.values()]

    assert run(complete) == [1_000, 1_000]


def test_a_replica_hears_at_once_of_a_withdrawn_addition_and_of_one_with_its_ids(replicas, monkeypatch):
    monkeypatch.setattr(dag_admission, "TASKS_A_TURN", 2)
    run, other = replicas[0].engine.run, replicas[1].engine
    draft = draft_dag(replicas[0], Task("first", 1_000, Demand()))
    dag = run(lambda tx: dag_admission.book(tx, draft)).dag

    def stage_two_of(names):
        chain = [Task(name, 1_000, Demand(), tuple(names[:at])) for at, name in enumerate(names)]
        addition = additions.Addition(chain)
        draft = additions.draft(
            run(lambda tx: additions.plan_input(tx, dag.id, addition)), addition, {}, Limits()
        )
        run(lambda tx: dag_admission.book(tx, draft))

    stage_two_of("azy")
    other.execute([])
    run(lambda tx: dag_admission.withdraw(tx, dag.id))
    stage_two_of("bay")
    other.execute([])
    check_memory(other)


def test_an_elastic_gang_is_sought_again_if_its_cards_went_while_it_was_sought(replicas):
    run = replicas[0].engine.run
    run(lambda tx: nodes.register(tx, [NodeSpec(name, {"gpu": CARD}) for name in ("g0", "g1")]))
    request = Request(Gang((Group(Demand.of({"gpu": CARD})),)), count_range=CountRange(1, 2))
    booked = run(lambda tx: admission.admit(tx, request))
    run(lambda tx: states.release(tx, booked))
    run(lambda tx: nodes.register(tx, [NodeSpec(name, {"cpu": 1}) for name in ("g0", "g1")]))
    with pytest.raises(RejectedHoldError):  # the other replica's ledger never had a row for cards
        replicas[1].engine.run(lambda tx: admission.admit(tx, request, Proposal(booked.hold)))


def test_a_timer_that_rings_early_after_an_outage_frees_no_budget_for_an_overrun(replicas):
    replica, run = replicas[0], replicas[0].engine.run
    run(lambda tx: tenants.put(tx, Tenant("red", budgets={"default": {"cpu": 100}})))  # 360 core-seconds
    graph = build_graph([Task("long", 20_000, Demand.of({"cpu": 1_000}))], Limits())
    draft = drafting.draft(run(lambda tx: drafting.plan_input(tx, DagOptions(tenant="red"), graph)))
    dag = run(lambda tx: dag_admission.book(tx, draft)).dag
    (task,) = run(lambda tx: reports.take(tx, dag.id, [reports.Report("long", "started", 0)]))
    gang = Gang((Group(Demand.of({"cpu": 3_000})),), "red")
    other = run(lambda tx: admission.admit(tx, Request(gang, start_ms=START_MS + 10_000, duration_ms=1_000)))
    run(lambda tx: tx.put(replace(other, window=Window.lasting(START_MS + 30_000, 1_000))))
    replica.skew_ms = 400_000
    assert run(lambda tx: tx.state.get(task.owner)).window.duration_ms <= 360_000


def test_what_a_late_timer_books_is_metered_from_its_start(replicas):
    replica, run = replicas[0], replicas[0].engine.run
    run(lambda tx: nodes.register(tx, [NodeSpec("flaky", {"cpu": 2_000}, heartbeat_timeout_ms=10_000)]))
    reserve(replica, 2, start_ms=START_MS + 15_000, duration_ms=60_000)
    replica.skew_ms = 20_000
    (meter,) = run(lambda tx: list(tx.state.meters.values()))
    (moved,) = run(lambda tx: list(tx.state.reservations.values()))
    assert (meter.at_ms, meter.level, meter.totals) == (moved.window.start_ms, {"cpu": 2_000}, {})
