"""What happens with no request asking for it: timers run out, and free room goes to what waits."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy.exc import DBAPIError

from app.engine import metering
from app.engine.agenda import Pass, Stage
from app.engine.caller import BERTH
from app.engine.transaction import Transaction
from app.ledger.times import FOREVER, MINUTE, SECOND
from app.records.banks import Bank, Slice
from app.records.base import Booking, Due
from app.records.cluster import Node
from app.records.dags import Dag, Task
from app.records.parents import InnerScope
from app.records.reservations import Reservation
from app.records.series import Series
from app.service import budgets, kinds, nodes, parent_moves, queue, relocation
from app.service.banks import blocks, slices
from app.service.dags import compression, timers
from app.service.reservations import states, waiting
from app.service.series import ending
from app.store.journal import Address

_LATEST_TIMER_MS = 5 * SECOND
"""Timers that are found this late were missed in an outage, and are all caught up before any command."""
_FOLLOWING_MS = 20
_MOST_SETBACKS = 8
_STEPS_A_RESUMPTION = 200

logger = logging.getLogger(__name__)


def _advance_reservation(tx: Transaction, reservation: Reservation) -> None:
    if reservation.state == "scheduled" and tx.is_relocating(reservation):
        relocation.react_each(tx, [reservation.owner])
    if tx.state.get(reservation.owner) is reservation:  # or else the swap has set its timer anew
        states.advance(tx, reservation)
    if reservation.allotment is not None:
        parent_moves.follow(tx, reservation.id)


_WHEN_DUE: dict[str, Callable[[Transaction, Any], object]] = {
    Node.KIND: nodes.advance,
    Reservation.KIND: _advance_reservation,
    Series.KIND: ending.resume,
    Dag.KIND: timers.advance_dag,
    Task.KIND: timers.advance_task,
    Bank.KIND: blocks.refill,
    Slice.KIND: slices.expire,
}
"""Each must change its record, so that it is no longer due at that instant."""
STAGES: tuple[Stage, ...] = (
    relocation.recover,
    partial(queue.serve_heads, kinds.start),
    partial(queue.backfill, kinds.start),
    waiting.review,
    compression.compress,
)
"""The scheduling pass."""


def run_due(tx: Transaction) -> None:
    """Run the timers that have run out, in time order, each at its own time. Then run a scheduling pass."""
    state, late = tx.state, tx.state.agenda.late_timers
    after_outage = (state.timers.next_ms() or FOREVER) <= tx.now_ms - _LATEST_TIMER_MS

    def may_wait(address: Address) -> bool:
        """The end of a running task's window cannot, or others might take the room that it overruns into."""
        record = state.get(address)
        return not (isinstance(record, Task) and record.may_overrun and not record.overdue)

    with metering.counting_overdue_starts(state):
        while late and (after_outage or not tx.is_turn_over):
            _fire(tx, *late.popleft())
        while ringing := state.timers.pop(tx.now_ms):
            waits = tx.is_turn_over and not after_outage and may_wait(ringing[1])
            late.append(ringing) if waits else _fire(tx, *ringing)
    tx.at_ms = tx.now_ms
    _isolated(tx, partial(budgets.review, tx))
    run_scheduling_pass(tx)


def run_scheduling_pass(tx: Transaction) -> None:
    """Run the stages wherever something has changed: first in the pools, since parents may move there."""
    agenda = tx.state.agenda
    if not (agenda.woken or agenda.passes):
        return
    with tx.acting_as(BERTH):
        for pool in sorted((agenda.woken | agenda.passes.keys()) & tx.state.indexes.keys()):
            _schedule(tx, pool)
        inner = [scope for scope in agenda.woken | agenda.passes.keys() if isinstance(scope, InnerScope)]
        for parent in sorted({scope.within.parent for scope in inner} - tx.paused):
            _schedule_inside(tx, parent, [scope for scope in inner if scope.within.parent == parent])


def _fire(tx: Transaction, armed: Due, address: Address) -> None:
    state = tx.state
    record = state.get(address)
    metering.forget_overdue_start(state, address)
    due = record.due(state.uptime) if record else None
    if record is None or due is None or due > armed:  # it rang early
        state.timers.set(address, due)
        metering.count_overdue_start(state, address)
    elif isinstance(record, Booking) and state.subpools.is_stale(record):
        state.timers.set(address, Due(tx.now_ms + _FOLLOWING_MS))
    else:
        tx.at_ms = max(due.at_ms, state.head.time_ms, tx.events[-1].time_ms if tx.events else 0)
        try:
            succeeded = _isolated(tx, partial(_WHEN_DUE[record.KIND], tx, record))
        except DBAPIError:
            state.timers.set(address, due)
            raise
        if not succeeded:
            state.timers.set(address, None)
            state.timers.set(address, Due(tx.now_ms + MINUTE))


def _schedule_inside(tx: Transaction, parent: str, scopes: list[InnerScope]) -> None:
    """Nothing is offered until every booking has followed the parent."""
    agenda = tx.state.agenda
    tx.begin_turn()
    succeeded = _isolated(tx, partial(parent_moves.follow, tx, parent))
    left, subpools = (
        tx.state.subpools.stale(parent),
        list(tx.state.subpools.by_parent.get(parent, {}).values()),
    )
    served = [one.scope for one in subpools if not left and one.allotment and one.allotment.is_open]
    for scope in {*scopes, *(one.scope for one in subpools)}.difference(served):
        agenda.woken.discard(scope)
        agenda.passes.pop(scope, None)
    if left and succeeded:
        agenda.woken.update(one.scope for one in left)
        tx.paused.add(parent)
    for scope in served:
        _schedule(tx, scope)


def _schedule(tx: Transaction, scope: str) -> None:
    """Take one turn. The stages run again for as long as their own changes wake the scope."""
    agenda, index = tx.state.agenda, tx.pool(scope)
    if not (index.wanting_room or index.pending.length or tx.state.freed_room.has_work(scope)):
        agenda.woken.discard(scope)
        agenda.passes.pop(scope, None)
        return
    tx.begin_turn()
    stages = STAGES
    if scope not in tx.paused and scope in agenda.woken and (current := agenda.passes.get(scope)):
        current.setbacks += STAGES[-2] in current.due  # the last turn did not get that far
        if current.setbacks == _MOST_SETBACKS:  # or steady wakes would starve the stages after the queue
            stages, current.setbacks = STAGES[-2:] + STAGES[:-2], 0
    while scope not in tx.paused and (scope in agenda.woken or scope in agenda.passes):
        current, changes = agenda.passes.setdefault(scope, Pass()), len(tx.changes)
        if scope in agenda.woken:
            agenda.woken.remove(scope)
            current.due.update(STAGES)
        tx.forget_plans()
        if all(_run_stage(tx, scope, current, stage) for stage in stages):
            del agenda.passes[scope]
        else:
            tx.paused.add(scope)
        if len(tx.changes) == changes:  # what it tried and undid is no news
            agenda.woken.discard(scope)


def _run_stage(tx: Transaction, scope: str, current: Pass, stage: Stage) -> bool:
    """Finish the stage's job, and run another if that is due. False if the turn is over first."""
    searches = tx.pool(scope).searches
    while stage in current.paused or stage in current.due:
        if tx.is_turn_over:
            return False
        if job := current.paused.pop(stage, None):
            sent = tx
        else:
            job, sent = stage(tx, scope), None
            current.due.remove(stage)
        spent = searches.spent
        if _isolated(tx, partial(job.send, sent)):
            current.paused[stage] = job
        tx.steps_left -= _STEPS_A_RESUMPTION + searches.spent - spent
    return True


def _isolated(tx: Transaction, step: Callable[[], object]) -> bool:
    """Run a step that no request owns. False if it ended its job, or met a fault, which is logged."""
    savepoint = tx.savepoint()
    try:
        step()
    except StopIteration:
        return False
    except DBAPIError:
        raise
    except Exception:
        logger.exception("A background step failed")
        woken = set(tx.state.agenda.woken)
        tx.undo(savepoint)
        tx.state.agenda.woken.intersection_update(woken)
        return False
    return True
