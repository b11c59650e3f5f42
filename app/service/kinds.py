"""What each kind of booking does in its turn. The queue, recovery and the scheduling pass know only this."""

from collections.abc import Callable
from typing import Any, NamedTuple

from app.engine.transaction import Transaction
from app.records.banks import Bank
from app.records.base import Fate, Record
from app.records.dags import Dag, Task
from app.records.reservations import Reservation
from app.service import queue
from app.service.banks import blocks
from app.service.banks import recovery as block_recovery
from app.service.dags import waiting as tasks
from app.service.reservations import recovery, waiting


class Kind(NamedTuple):
    start: Callable[[Transaction, Any, queue.Offer], queue.Outcome]
    """It waits in the queue, and is offered its turn."""
    node_changed: Callable[[Transaction, Any, bool], Fate | None]
    """It looks for new room only if the flag is set; else it `wants_room`."""
    recover: Callable[[Transaction, Any], object]
    """Capacity changed while it `wants_room`."""
    node_removed: Callable[[Transaction, Any, str], object]
    """The named node is being removed by force."""


_OF_DAGS = Kind(tasks.start, tasks.node_changed, tasks.recover, tasks.node_removed)
KINDS = {
    Reservation.KIND: Kind(waiting.start, recovery.node_changed, recovery.retry, recovery.node_removed),
    Dag.KIND: _OF_DAGS,
    Task.KIND: _OF_DAGS,
    Bank.KIND: Kind(blocks.start, block_recovery.node_changed, blocks.balance, block_recovery.node_removed),
}


def start(tx: Transaction, offer: queue.Offer) -> queue.Outcome:
    return KINDS[offer.booking.KIND].start(tx, offer.booking, offer)


def on_node(record: Record) -> Kind:
    """A block is a reservation, but its bank answers for it."""
    is_block = isinstance(record, Reservation) and record.bank is not None
    return KINDS[Bank.KIND if is_block else record.KIND]
