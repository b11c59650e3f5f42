"""A reservation whose nodes change. One that has not started moves whole, ahead of the queue's claims."""

from typing import Literal

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import quoted
from app.ledger import verifier
from app.ledger.model import Window
from app.records.reservations import Reservation
from app.scheduler.moving import place_instead, replace_lost
from app.scheduler.scored_ledger import NO_CLAIMS
from app.service.reservations import states


def react(tx: Transaction, reservation: Reservation, may_move: bool) -> Literal["moved", "degraded"] | None:
    if reservation.state == "active":
        return _mark_lost(tx, reservation, may_move)
    nodes = verifier.infeasible_nodes(tx.ledger(reservation.pool), reservation.owner)
    if not nodes:
        return None
    if may_move and _move_whole(tx, reservation):
        return "moved"
    # The members on sound nodes keep their room, so that the whole is easier to find again.
    kept = tuple(placement for placement in reservation.placements if placement.node not in nodes)
    _degrade(tx, replace(reservation, placements=kept), nodes)
    return "degraded"


def retry(tx: Transaction, reservation: Reservation) -> bool:
    return _move_lost(tx, reservation) if reservation.state == "active" else _move_whole(tx, reservation)


def evict(tx: Transaction, reservation: Reservation, node: str) -> None:
    states.finish(tx, reservation, "released", f"Its node {quoted(node)} was removed by force.")


def _mark_lost(
    tx: Transaction, reservation: Reservation, may_move: bool
) -> Literal["moved", "degraded"] | None:
    """The work may still run on a silent node, so a lost member keeps its hold."""
    nodes = {placement.node for placement in reservation.placements}
    down = {node for node in nodes if tx.state.nodes[node].spec.state == "down"}
    placements = tuple(
        replace(placement, lost=placement.node in down) for placement in reservation.placements
    )
    if placements == reservation.placements:
        return None
    if not down:
        tx.emit("reservation.recovered", reservation.id, reservation.tenant)
        tx.put(replace(reservation, placements=placements, degraded=False))
        return None
    reservation = _degrade(tx, replace(reservation, placements=placements), down)
    return "moved" if may_move and reservation.wants_room and _move_lost(tx, reservation) else "degraded"


def _degrade(tx: Transaction, reservation: Reservation, nodes: set[str]) -> Reservation:
    tx.emit("reservation.degraded", reservation.id, reservation.tenant, nodes=sorted(nodes))
    return tx.put(replace(reservation, degraded=True))


def _move_whole(tx: Transaction, reservation: Reservation) -> bool:
    if reservation.window is None or reservation.window.end_ms <= tx.now_ms:
        return False
    window = Window(max(reservation.window.start_ms, tx.now_ms), reservation.window.end_ms)
    hold = place_instead(tx.ledger(reservation.pool), reservation.owner, reservation.gang, window)
    if hold is not None:
        tx.emit("reservation.moved", reservation.id, reservation.tenant)
        states.book(tx, reservation, hold, NO_CLAIMS)
    return hold is not None


def _move_lost(tx: Transaction, reservation: Reservation) -> bool:
    if reservation.window is None or reservation.window.end_ms <= tx.now_ms:
        return False
    hold = replace_lost(tx.ledger(reservation.pool), reservation.owner, reservation.gang)
    if hold is not None:
        tx.emit("reservation.moved", reservation.id, reservation.tenant)
        tx.put(replace(reservation, placements=hold.placements, degraded=False), NO_CLAIMS)
    return hold is not None
