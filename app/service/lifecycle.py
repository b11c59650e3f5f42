"""What happens with no request asking for it: timers run out, and freed capacity goes to what waits."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy.exc import DBAPIError

from app.engine.caller import BERTH
from app.engine.transaction import Transaction
from app.ledger.times import MINUTE, SECOND
from app.records.banks import Slice
from app.records.base import Booking, Due
from app.records.cluster import Node
from app.records.dags import Dag, Task
from app.records.parents import InnerScope
from app.records.reservations import Reservation
from app.records.series import Series
from app.service import budgets, nodes, queue, relocation
from app.service.banks import slices
from app.service.dags import queueing, reviews, timeouts
from app.service.parents import carrying, sites
from app.service.reservations import states
from app.service.series import ending

_UNFINISHED_PASSES_A_BATCH = 3

logger = logging.getLogger(__name__)


def _advance_reservation(tx: Transaction, reservation: Reservation) -> None:
    states.advance(tx, reservation)
    if reservation.site is not None:
        carrying.follow(tx, reservation.id)


_WHEN_DUE: dict[str, Callable[[Transaction, Any], object]] = {
    Node.KIND: nodes.advance,
    Reservation.KIND: _advance_reservation,
    Series.KIND: ending.go_on,
    Dag.KIND: timeouts.advance_dag,
    Task.KIND: timeouts.advance_task,
    Slice.KIND: slices.expire,
}
"""Each must change its record, so that it is no longer due at that instant."""


def run_due(tx: Transaction) -> None:
    """Run the timers that have run out, in time order, each at its own time."""
    state = tx.state
    while ringing := state.timers.pop(tx.now_ms):
        armed, address = ringing
        record = state.get(address)
        due = record.due(state.uptime) if record else None
        if record is None or due is None or due > armed:
            state.timers.set(address, due)
            continue
        if isinstance(record, Booking) and state.insides.is_left_behind(record):
            state.timers.set(address, Due(tx.now_ms + SECOND))  # following its parent sets it anew
            continue
        tx.at_ms = max(due.at_ms, state.head.time_ms, tx.events[-1].time_ms if tx.events else 0)
        try:
            succeeded = _isolated(tx, partial(_WHEN_DUE[record.KIND], tx, record))
        except DBAPIError:
            state.timers.set(address, due)
            raise
        if not succeeded:
            state.timers.set(address, None)
            state.timers.set(address, Due(tx.now_ms + MINUTE))
    tx.at_ms = tx.now_ms
    _isolated(tx, partial(budgets.review, tx))
    run_scheduling_pass(tx)


def run_scheduling_pass(tx: Transaction) -> None:
    """Offer what has changed in each pool to the bookings that lost their room, the queue, then DAGs."""
    if not tx.state.dirty_pools:
        return
    with tx.acting_as(BERTH):
        for pool in sorted(tx.state.dirty_pools & tx.state.indexes.keys()):
            _offer(tx, pool)
        # After the pools, since parents may have moved there.
        inner = [scope for scope in tx.state.dirty_pools if isinstance(scope, InnerScope)]
        tx.state.dirty_pools.difference_update(inner)
        for parent in sorted({scope.within.parent for scope in inner}):
            _offer_inside(tx, parent)


def _offer(tx: Transaction, scope: str) -> None:
    index = tx.state.indexes[scope]
    if tx.unfinished_passes[scope] == _UNFINISHED_PASSES_A_BATCH:
        tx.state.dirty_pools.add(scope)
        return
    tx.state.dirty_pools.discard(scope)
    if index.wanting_room or index.pending.length or tx.state.plan_reviews.has_due_in_queue(scope):
        _isolated(tx, partial(_schedule_pool, tx, scope))
    if tx.state.plan_reviews.pending(scope):
        _isolated(tx, partial(_review_plans, tx, scope))
    tx.unfinished_passes[scope] += scope in tx.state.dirty_pools


def _offer_inside(tx: Transaction, parent: str) -> None:
    """Nothing is offered until every booking has followed the parent."""
    succeeded, left = _isolated(tx, partial(carrying.follow, tx, parent)), sites.left_behind(tx, parent)
    for inside in list(tx.state.insides.by_parent.get(parent, {}).values()):
        tx.state.dirty_pools.discard(inside.scope)
        if succeeded and inside in left:
            tx.state.dirty_pools.add(inside.scope)
        elif not left and inside.site and inside.site.is_open:
            _offer(tx, inside.scope)


def _schedule_pool(tx: Transaction, pool: str) -> None:
    tx.forget_plans()
    finished = relocation.retry(tx, pool) and queueing.serve(tx, pool) and queue.serve(tx, pool)
    if finished and not (tx.pool(pool).is_retry_due or tx.state.plan_reviews.has_due_in_queue(pool)):
        tx.state.dirty_pools.discard(pool)
    else:
        tx.state.dirty_pools.add(pool)  # the writer comes back to it after the commands that wait


def _review_plans(tx: Transaction, pool: str) -> None:
    if not reviews.review_plans(tx, pool):
        tx.state.dirty_pools.add(pool)


def _isolated(tx: Transaction, step: Callable[[], object]) -> bool:
    """Run a step that no request owns. A fault in it must not fail every batch from now on."""
    savepoint = tx.savepoint()
    try:
        step()
    except DBAPIError:
        raise
    except Exception:
        logger.exception("A background step failed")
        dirty_pools = set(tx.state.dirty_pools)
        tx.undo(savepoint)
        tx.state.dirty_pools = dirty_pools
        return False
    return True
