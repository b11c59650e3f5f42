"""Missed wakes, stale answers and endless searches in the queue, each in the fewest steps that show it."""

import pytest
from msgspec.structs import replace

from app.engine import searches, transaction
from app.engine.batch import Command
from app.errors import QuotaExceededError
from app.ledger.model import Demand, Gang, Group, NodeSpec, Policy
from app.records.access import Tenant
from app.records.parents import Within
from app.records.requests import Alternative, CountRange, DurationRange, Request
from app.service import lifecycle, nodes, pools, tenants
from app.service.reservations import admission, amendment, states
from tests.simulation.faults import Replica

START_MS = 1_800_000_000_000


@pytest.fixture
def replica(tmp_path):
    """With two nodes of four cores. Time passes by its `skew_ms`."""
    one = Replica(f"sqlite:///{tmp_path / 'berth.db'}", lambda: START_MS)
    one.database.migrate()
    one.engine.run(lambda tx: nodes.register(tx, [NodeSpec(name, {"cpu": 4_000}) for name in "ab"]))
    yield one
    one.database.close()


def groups(cores, on="a", count=1):
    return (Group(Demand.of({"cpu": cores * 1_000}, nodes=list(on)), count),)


def reserve(replica, cores, on="a", count=1, tenant="default", preemptible=False, **asked):
    request = Request(Gang(groups(cores, on, count), tenant, preemptible), **asked)
    return replica.engine.run(lambda tx: admission.admit(tx, request))


def at_rest(replica, reservation):
    """Each batch is a millisecond after the last."""
    for _ in range(20):
        replica.engine.execute([])
        if replica.engine.wait_ms():
            return replica.engine.state.reservations[reservation.id]
        replica.skew_ms += 1
    raise AssertionError("it never comes to rest")


def evict_unasked(replica):
    replica.engine.run(lambda tx: pools.put(tx, "default", Policy(auto_preempt=True, max_grace_ms=20_000)))


def test_room_is_sought_again_if_a_victims_grace_has_come_to_outlast_it(replica, monkeypatch):
    evict_unasked(replica)
    blocker = reserve(replica, 4, "ab", count=2, start_ms=START_MS + 30_000)
    for node, grace_ms in (("a", 10_000), ("b", 20_000)):
        reserve(replica, 4, node, preemptible=True, grace_ms=grace_ms, duration_ms=30_000)
    waiting = reserve(replica, 2, "ab", count=2, duration_ms=60_000, when_full="queue")

    def swap_blockers(tx):
        states.release(tx, blocker)
        admission.admit(tx, Request(Gang(groups(4)), start_ms=START_MS + 70_000, priority=1))

    monkeypatch.setattr(searches, "ON_WRITER", 1)
    replica.engine.run(swap_blockers)
    while not (replica.engine.state.indexes["default"].searches._running[0][1]).startswith("start"):
        replica.engine.execute([])
    replica.skew_ms += 1
    assert {member.node for member in at_rest(replica, waiting).placements} == {"b"}


def test_a_due_claim_for_a_later_alternative_is_not_sought_for_ever(replica, monkeypatch):
    evict_unasked(replica)
    monkeypatch.setattr(searches, "ON_WRITER", 1)
    reserve(replica, 4, "a", duration_ms=600_000)
    reserve(replica, 4, "b", start_ms=START_MS + 70_000)
    reserve(replica, 4, "b", preemptible=True, grace_ms=20_000, duration_ms=70_000)
    ways = tuple(Alternative(groups(2, node, 2)) for node in "ab")
    waiting = reserve(replica, 2, count=2, alternatives=ways, duration_ms=60_000, when_full="queue")
    assert at_rest(replica, waiting).alternative == 1


def test_the_last_stage_has_a_turn_though_every_batch_wakes_the_pool(replica, monkeypatch):
    reserve(replica, 4)
    reserve(replica, 4, when_full="queue")
    reached = []

    def long(tx, _scope):
        tx.steps_left = 0
        yield from ()

    def last(_tx, scope):
        reached.append(scope)
        yield from ()

    monkeypatch.setattr(lifecycle, "STAGES", (long, *lifecycle.STAGES[1:-1], last))
    for _ in range(10):
        replica.engine.state.agenda.woken.add("default")
        replica.engine.execute([])
    assert reached


def test_a_claim_that_comes_to_borrow_lets_firm_work_start(replica):
    replica.engine.run(lambda tx: tenants.put(tx, Tenant("lab", quotas={"default": {"cpu": 4_000}})))
    reserve(replica, 2, duration_ms=60_000)
    reserve(replica, 4, tenant="lab", preemptible=True, duration_ms=60_000, when_full="queue", priority=1)
    waiting = reserve(replica, 2, duration_ms=600_000, when_full="queue")
    assert waiting.state == "queued"
    reserve(replica, 1, "b", tenant="lab")
    assert at_rest(replica, waiting).state == "active"


def test_room_that_was_found_for_a_later_start_is_not_booked_for_an_earlier_one(replica):
    first = reserve(replica, 4, duration_ms=50_000)
    waiting = reserve(replica, 4, count_range=CountRange(1, 2), duration_ms=60_000, when_full="queue")

    def dry_run(tx):
        with tx.trial():
            amendment.amend(tx, waiting, {"start_ms": START_MS + 100_000})

    replica.engine.run(dry_run)
    replica.engine.run(lambda tx: states.release(tx, first))
    assert at_rest(replica, waiting).window.start_ms == START_MS


def test_a_claim_is_as_long_as_its_request_after_a_change_that_keeps_the_end(replica):
    reserve(replica, 4, duration_ms=100_000)
    waiting = reserve(replica, 4, duration_ms=60_000, when_full="queue")
    replica.skew_ms = 30_000
    changed = replica.engine.run(lambda tx: amendment.amend(tx, waiting, {"duration_ms": 30_000}))
    assert changed.claim.window.duration_ms == 30_000


def test_a_budget_is_freed_when_a_deleted_child_comes_back_elsewhere(replica):
    run = replica.engine.run
    run(lambda tx: tenants.put(tx, Tenant("lab", budgets={"default": {"cpu": 100}})))
    run(lambda tx: tenants.put(tx, Tenant("team", parent="lab")))
    reserve(replica, 4, tenant="team", duration_ms=60_000)
    blocker = reserve(replica, 4, "b")
    reserve(replica, 4, start_ms=START_MS + 60_000, duration_ms=600_000)
    reserve(replica, 4, "ab", count=2, duration_ms=60_000, when_full="queue", priority=1)  # the head
    waiting = reserve(replica, 4, "b", tenant="lab", duration_ms=20_000, when_full="queue")
    run(lambda tx: tenants.put(tx, replace(tx.state.tenants["lab"], budgets={"default": {"cpu": 70}})))
    replica.skew_ms = 60_000
    run(lambda tx: states.release(tx, blocker))
    run(lambda tx: tenants.delete(tx, tx.state.tenants["team"]))
    assert at_rest(replica, waiting).state == "queued"
    run(lambda tx: tenants.put(tx, Tenant("team")))
    assert at_rest(replica, waiting).state == "active"


def test_a_paused_pass_inside_a_parent_outlasts_a_batch_that_fails_before_it(replica, monkeypatch):
    inside = {"on": "", "within": Within(reserve(replica, 4, open_to=("default",)).id)}
    first = reserve(replica, 4, **inside)
    waiting = reserve(replica, 4, when_full="queue", **inside)
    with monkeypatch.context() as patch:
        patch.setattr(transaction, "TURN", 0)
        replica.engine.run(lambda tx: states.release(tx, first))

    def failing_read(tx):
        replica.database.arm("failed statement")
        tx.find(type(first), first.id)

    with monkeypatch.context() as patch:
        patch.setattr(lifecycle.budgets, "review", failing_read)
        assert replica.engine.execute([Command(lambda _: None)])[0].error
    assert at_rest(replica, waiting).state == "active"


def test_a_long_last_stage_never_goes_before_the_queue(replica, monkeypatch):
    reserve(replica, 4)
    reserve(replica, 4, when_full="queue")
    turns = []

    def first(_tx, _scope):
        turns.append("first")
        yield from ()

    def endless(tx, _scope):
        while True:
            turns.append("last")
            tx.steps_left = 0
            tx = yield

    monkeypatch.setattr(lifecycle, "STAGES", (first, *lifecycle.STAGES[1:-1], endless))
    for _ in range(10):
        replica.engine.state.agenda.woken.add("default")
        replica.engine.execute([])
    assert turns == ["first", "last"] * 10


def test_a_brief_request_keeps_its_node_though_a_claim_closes_that_to_long_work(replica, monkeypatch):
    reserve(replica, 1, "a")
    reserve(replica, 4, "a", when_full="queue")
    reserve(replica, 4, "b", start_ms=START_MS + 20_000)
    monkeypatch.setattr(searches, "ON_WRITER", 0)
    booked = reserve(replica, 1, "ab", duration_ms=60_000, duration_range=DurationRange(10_000, 60_000))
    assert (booked.placements[0].node, booked.window.duration_ms) == ("a", 60_000)


def test_a_waiter_evicts_nobody_for_the_sake_of_its_budget(replica, caplog):
    """The victim's grace is still charged, so less would come back than it holds."""
    run = replica.engine.run
    evict_unasked(replica)
    run(lambda tx: tenants.put(tx, Tenant("lab")))
    blocker = reserve(replica, 4)
    victim = reserve(replica, 4, "b", tenant="lab", preemptible=True, grace_ms=20_000, duration_ms=80_000)
    waiting = reserve(replica, 4, tenant="lab", duration_ms=80_000, when_full="queue")
    run(lambda tx: tenants.put(tx, Tenant("lab", budgets={"default": {"cpu": 100}})))  # 360 core-seconds
    run(lambda tx: states.release(tx, blocker))
    behind = reserve(replica, 4, duration_ms=1_000, when_full="queue")
    assert (at_rest(replica, waiting).state, at_rest(replica, victim), behind.state) == (
        "queued",
        victim,
        "active",
    )
    assert not caplog.records


def test_a_borrower_does_not_pass_its_limit_by_evicting_work_that_the_limit_does_not_bind(replica):
    lab = Tenant("lab", quotas={"default": {"cpu": 2_000}}, borrow_limits={"default": {"cpu": 0}})
    replica.engine.run(lambda tx: tenants.put(tx, lab))
    replica.engine.run(lambda tx: tenants.put(tx, Tenant("team", may_borrow=False, parent="lab")))
    reserve(replica, 2, tenant="team", preemptible=True, grace_ms=5_000, priority=-1)
    with pytest.raises(QuotaExceededError):
        reserve(replica, 2, "b", tenant="lab", preemptible=True, when_full="preempt")
