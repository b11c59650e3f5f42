"""Why a reservation that is queued, or has lost its room, does not start."""

from functools import partial

from app.engine.searches import Search
from app.engine.transaction import Transaction
from app.errors import NoRoomError
from app.ledger.model import Window
from app.records.reservations import Reservation
from app.scheduler import refusal
from app.scheduler.claims import binding_claims
from app.scheduler.placement import place
from app.scheduler.proposal import Proposal
from app.scheduler.scored_ledger import NO_CLAIMS, ScoredLedger
from app.scheduler.steps import StepBudget
from app.service import conflicts
from app.service.reservations import search


def find(tx: Transaction, reservation: Reservation) -> NoRoomError | None:
    """The refusal that it would meet in the window that it wants. None if nothing is in its way."""
    if reservation.state == "queued":
        plan = tx.queue_plan(reservation.scope)
        position = plan.position(reservation.owner)
        claims, window = (
            binding_claims(plan.claims_before(position), plan.rank(position)),
            plan.window(position),
        )
    elif reservation.state == "scheduled" and reservation.degraded and reservation.window:
        claims, window = NO_CLAIMS, reservation.window.since(tx.now_ms)
    else:
        return None
    found = tx.search(
        reservation.scope, Search(reservation.gang, partial(_explain, reservation, window), claims)
    )
    return conflicts.refusal(tx, found) if found.refusal else None


def _explain(reservation: Reservation, window: Window, ledger: ScoredLedger, steps: StepBudget) -> Proposal:
    gang = reservation.gang
    with ledger.simulate({reservation.owner: None}):
        if hopeless := refusal.unsatisfiable(ledger, gang, steps=steps):
            return Proposal(refusal=hopeless)
        if place(ledger, gang, window, steps=steps):
            return Proposal()
        return search.explain(ledger, gang, window, None, steps)
