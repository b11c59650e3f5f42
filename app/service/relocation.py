"""What becomes of bookings when their nodes drain, fail, shrink, return or are removed."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from app.engine.caller import BERTH
from app.engine.transaction import Transaction
from app.ledger.ledger import Owner
from app.records.banks import Bank
from app.records.base import Booking, Record
from app.records.dags import Dag, Task
from app.records.reservations import Reservation
from app.service.banks import blocks
from app.service.banks import recovery as block_recovery
from app.service.dags import recovery as task_recovery
from app.service.reservations import recovery

Fate = Literal["moved", "degraded"]
_MOVES_A_RUN = 1_000


class Recovery(NamedTuple):
    """How one kind of booking answers to its nodes."""

    react: Callable[[Transaction, Any, bool], Fate | None]
    """One of its nodes changed. It looks for new room only if the flag is set; else it `wants_room`."""
    retry: Callable[[Transaction, Any], object]
    """Capacity changed while it `wants_room`."""
    evict: Callable[[Transaction, Any, str], object]
    """The named node is being removed by force."""


_OF_DAGS = Recovery(task_recovery.react, task_recovery.retry, task_recovery.evict)
"""Tasks sit on nodes, and their DAG wants room for them."""
_RECOVERIES = {
    Reservation.KIND: Recovery(recovery.react, recovery.retry, recovery.evict),
    Dag.KIND: _OF_DAGS,
    Task.KIND: _OF_DAGS,
    Bank.KIND: Recovery(block_recovery.react, blocks.balance, block_recovery.evict),
}


def react(tx: Transaction, nodes: Iterable[str]) -> dict[Fate, list[Booking]]:
    """Let every booking on these changed nodes answer.

    Where all must leave, the oldest looks for room first. Where a node only shrank, the newest gives way.
    """
    fates: dict[Fate, list[Booking]] = {"moved": [], "degraded": []}
    leaving: set[Owner] = set()
    squeezed: set[Owner] = set()
    for node in nodes:
        (squeezed if tx.state.nodes[node].spec.state == "ready" else leaving).update(owners_on(tx, node))
    with tx.acting_as(BERTH):
        for owner in sorted(leaving) + sorted(squeezed - leaving, reverse=True):
            booking = tx.state.get(owner)
            may_move = len(fates["moved"]) + len(fates["degraded"]) < _MOVES_A_RUN
            if isinstance(booking, Booking) and (fate := _recovery(booking).react(tx, booking, may_move)):
                fates[fate].append(booking)
    return fates


def evict_all(tx: Transaction, node: str) -> None:
    for owner in sorted(owners_on(tx, node)):
        if booking := tx.state.get(owner):
            _recovery(booking).evict(tx, booking, node)


def retry(tx: Transaction, pool: str) -> bool:
    """Try again, oldest first, what lacks room. False if it stopped early and should be run again."""
    index = tx.pool(pool)
    waiting = sorted(
        (o for o in index.wanting_room if o[1] > index.retried_up_to), key=lambda owner: owner[1]
    )
    for owner in waiting[:_MOVES_A_RUN]:
        if owner in index.wanting_room:
            _RECOVERIES[owner[0]].retry(tx, tx.state.get(owner))
    index.retried_up_to = waiting[_MOVES_A_RUN - 1][1] if len(waiting) > _MOVES_A_RUN else ""
    return not index.retried_up_to


def _recovery(record: Record) -> Recovery:
    """A block is a reservation, but its bank answers for it."""
    is_block = isinstance(record, Reservation) and record.bank is not None
    return _RECOVERIES[Bank.KIND if is_block else record.KIND]


def owners_on(tx: Transaction, node: str) -> list[Owner]:
    return list(tx.ledger(tx.state.nodes[node].pool).owners_on(node))
