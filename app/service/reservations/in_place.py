"""Changing a hold on the nodes that it has: whether that fits, how far it could go, and why not."""

from typing import cast

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import InsufficientCapacityError, NoRoomError
from app.ledger import verifier
from app.ledger.model import Gang, Hold, Window
from app.ledger.times import DAY, format_instant
from app.records.reservations import Reservation
from app.scheduler import refusal
from app.scheduler.conflicts import in_the_way
from app.scheduler.moving import resize
from app.scheduler.refusal import Reason
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.sliding import reach
from app.scheduler.steps import ON_WRITER, StepBudget
from app.service import conflicts


def changed_hold(ledger: ScoredLedger, reservation: Reservation, gang: Gang, window: Window) -> Hold | None:
    """The changed hold on the same nodes. One that is not ready allows only less."""
    placements = reservation.placements
    if gang != reservation.gang:
        placements = resize(ledger, reservation.owner, gang.groups[0].demand, window)
    hold = gang.holding(window, placements)
    return hold if placements and not verifier.violation(ledger, reservation.owner, hold, gang) else None


def latest_end(tx: Transaction, reservation: Reservation, gang: Gang, window: Window) -> dict[str, str]:
    """The fact for a refused extension: how far it could go where it is."""
    hold = reservation.hold
    if (
        hold is None
        or gang != reservation.gang
        or window.start_ms != hold.window.start_ms
        or window <= hold.window
    ):
        return {}
    ends_ms = [hold.window.end_ms]
    if gang.ignores_state or all(
        tx.state.nodes[member.node].spec.state == "ready" for member in hold.placements
    ):
        # Fewer claims bind work of a day or less, so that may get further.
        for end_ms in {min(window.end_ms, limit_ms) for limit_ms in (window.start_ms + DAY, tx.horizon_ms)}:
            claims = tx.claims_on(reservation.request, Window(window.start_ms, end_ms))
            ends_ms.append(reach(tx.ledger(reservation.scope, claims), hold, max(end_ms, hold.window.end_ms)))
    return {"latest_end": format_instant(max(ends_ms))}


def refuse(
    tx: Transaction, ledger: ScoredLedger, reservation: Reservation, gang: Gang, window: Window
) -> NoRoomError:
    """Running work cannot move, so only its own nodes count, and for an extension only the added time."""
    extension = latest_end(tx, reservation, gang, window)
    nodes = tuple(sorted({placement.node for placement in reservation.placements}))
    pinned = replace(
        gang, groups=tuple(replace(one, demand=replace(one.demand, nodes=nodes)) for one in gang.groups)
    )
    span = Window(reservation.window.end_ms if extension and reservation.window else tx.now_ms, window.end_ms)
    is_claimed = (
        bool(ledger.claims)
        and changed_hold(tx.ledger(reservation.scope), reservation, gang, window) is not None
    )
    ledger = ledger if is_claimed else tx.ledger(reservation.scope)
    steps = StepBudget(ON_WRITER)
    with ledger.simulate({} if extension else {reservation.owner: None}):
        error = refusal.unsatisfiable(ledger, gang, steps=steps) or refusal.insufficient(
            ledger, pinned, span, None, steps=steps
        )
        blocking = in_the_way(ledger, pinned, span, conflicts.MOST_CONFLICTS)
    if isinstance(error, InsufficientCapacityError) and "resource" not in error.facts:
        reasons = [
            one
            for one in cast("list[Reason]", error.facts["reasons"])
            if one["reason"] not in ("selector", "taint")
        ]
        reasons = [Reason(reason="queue", nodes=len(nodes))] if is_claimed else reasons
        causes = ", ".join(one["reason"] for one in reasons) or "room"
        advice = f"it can end as late as {extension['latest_end']}" if extension else "ask for less"
        detail = (
            f"A running reservation cannot move, and its own nodes do not allow this ({causes}); {advice}."
        )
        error = InsufficientCapacityError(detail, **error.facts | {"reasons": reasons})
    return conflicts.naming(tx, error.adding(**extension), blocking)
