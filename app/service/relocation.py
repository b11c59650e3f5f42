"""What becomes of bookings when their nodes drain, fail, shrink, return or are removed."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple, cast

from app.engine.caller import BERTH
from app.engine.transaction import Transaction
from app.ledger.ledger import Owner
from app.ledger.model import Window
from app.records.banks import Bank
from app.records.base import Booking, Record
from app.records.dags import Dag, Task
from app.records.reservations import Reservation
from app.service.banks import blocks
from app.service.banks import recovery as block_recovery
from app.service.dags import recovery as task_recovery
from app.service.parents import sites
from app.service.reservations import recovery

Fate = Literal["moved", "degraded"]
_MOVES_A_RUN = 1_000
_RETRIES_A_PASS = 24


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


def react(tx: Transaction, nodes: Collection[str]) -> dict[Fate, list[Booking]]:
    """Let every booking on these changed nodes answer."""
    outer, inner = react_each(tx, affected(tx, nodes)), react_inside(tx, nodes)
    return {fate: outer[fate] + inner[fate] for fate in outer}


def affected(tx: Transaction, nodes: Iterable[str]) -> list[Owner]:
    return _in_turn(tx, {node: owners_on(tx, node) for node in nodes})


def react_inside(tx: Transaction, nodes: Collection[str]) -> dict[Fate, list[Booking]]:
    """Parents have answered first, and what is inside one that moved will follow it."""
    fates: dict[Fate, list[Booking]] = {"moved": [], "degraded": []}
    insides = {inside.within: inside for node in nodes for inside in tx.state.insides.on_node(node)}
    for within in sorted(insides, key=lambda within: within.parent):
        sites.follow(tx, tx.state.reservations[within.parent])
        if insides[within].site is not None:
            ledger = tx.ledger(within.scope)
            inner = react_each(tx, _in_turn(tx, {node: ledger.owners_on(node) for node in nodes}))
            fates = {fate: bookings + inner[fate] for fate, bookings in fates.items()}
    return fates


def _in_turn(tx: Transaction, by_node: Mapping[str, Iterable[Owner]]) -> list[Owner]:
    """Where all must leave, the oldest looks for room first. Where a node shrank, the newest gives way."""
    leaving: set[Owner] = set()
    squeezed: set[Owner] = set()
    for node, owners in by_node.items():
        (squeezed if tx.state.nodes[node].spec.state == "ready" else leaving).update(owners)
    return sorted(leaving) + sorted(squeezed - leaving, reverse=True)


def react_to_shared(tx: Transaction, pool: str) -> None:
    """Where a shared resource is now overbooked, the newest bookings that have not begun give way."""
    ledger = tx.ledger(pool)
    if short := {one.resource for one in ledger.shared_accounts if one.least(Window(tx.now_ms)) < 0}:
        react_each(
            tx,
            sorted(
                (o for o, hold in ledger.holds.items() if not short.isdisjoint(hold.total())), reverse=True
            ),
        )


def react_each(tx: Transaction, owners: list[Owner]) -> dict[Fate, list[Booking]]:
    fates: dict[Fate, list[Booking]] = {"moved": [], "degraded": []}
    with tx.acting_as(BERTH):
        for owner in owners:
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
    """Try what wants room, by priority and arrival. False if it stopped early and should be run again."""
    index = tx.pool(pool)
    if index.untried:
        index.is_retry_due |= index.ledger.freed_since(index.paused_at) != set()
    else:
        freed = index.ledger.freed_since(index.retried_since) if index.wanting_room else None
        bookings = (cast(Booking, tx.state.get(owner)) for owner in index.wanting_room)
        waiting = sorted((-one.priority, one.key, one.owner) for one in bookings if _may_gain(tx, one, freed))
        index.untried = [owner for *_, owner in waiting]
        index.retried_since, index.is_retry_due = index.ledger.mark, False
    turn, index.untried = index.untried[:_RETRIES_A_PASS], index.untried[_RETRIES_A_PASS:]
    for owner in turn:
        if owner in index.wanting_room:
            held = index.ledger.holds.get(owner)
            _RECOVERIES[owner[0]].retry(tx, tx.state.get(owner))
            # One that was tried before it may want the room that it has left.
            index.is_retry_due |= held is not None and held != index.ledger.holds.get(owner)
    index.paused_at = index.ledger.mark
    return not index.untried


def _may_gain(tx: Transaction, booking: Booking, freed: set[int] | None) -> bool:
    """A victim can only get back the room that it had, so most changes are nothing to it."""
    if freed is None or not isinstance(booking, Reservation) or booking.lacks_room or booking.postponed:
        return True
    ledger = tx.ledger(booking.scope)
    columns = (ledger.fleet.columns.get(placement.node) for placement in booking.placements)
    return bool(freed) and (bool(ledger.accounts(booking.gang)) or not freed.isdisjoint(columns))


def _recovery(record: Record) -> Recovery:
    """A block is a reservation, but its bank answers for it."""
    is_block = isinstance(record, Reservation) and record.bank is not None
    return _RECOVERIES[Bank.KIND if is_block else record.KIND]


def owners_on(tx: Transaction, node: str) -> list[Owner]:
    return list(tx.ledger(tx.state.nodes[node].pool).owners_on(node))
