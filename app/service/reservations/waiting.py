"""A reservation in the queue: starting it in its turn, and saying when it can never start."""

from msgspec.structs import replace

from app.engine.agenda import Job
from app.engine.transaction import Transaction
from app.records.reservations import Reservation
from app.scheduler.proposal import Proposal
from app.scheduler.steps import ON_WRITER, StepBudget
from app.service import queue
from app.service.reservations import flexible, states


def join(
    tx: Transaction, reservation: Reservation, start_ms: int, claim: Proposal | None = None
) -> Reservation:
    if tx.proposals:  # room may have been freed since the search, and nodes may have gone
        tx.state.agenda.woken.add(reservation.scope)
        tx.pool(reservation.scope).reviewed_epoch = None
    queued = replace(reservation, not_before_ms=start_ms if start_ms > tx.now_ms else None)
    queue.join(tx, queued, lambda tx, offer: start(tx, tx.state.reservations[queued.id], offer), claim)
    return tx.state.reservations[queued.id]


def start(tx: Transaction, reservation: Reservation, offer: queue.Offer) -> queue.Outcome:
    """Book it if it fits now, in its claim or elsewhere. A flexible one claimed its least, and seeks more."""
    request, scope, (_, window, claims, claim) = reservation.request, reservation.scope, offer
    found = claim and Proposal(claim.hold, alternative=claim.alternative or 0)
    options = flexible.Options(request, request.choices(window.start_ms), claims, tx.horizon_ms, claim=found)
    if request.is_flexible or not (found and options.is_sound(found, tx.ledger(scope, claims.lasting))):
        # A long search goes on only for what waits, and for a block that is its bank.
        seeker = offer.booking if offer.booking.waiter else reservation
        found = options.seek(tx, seeker, "start in claim" if claim else "start")
        if found.hold is None:
            return "unfinished" if found.is_unfinished else "no room"
    reservation, hold = options.accept(tx, reservation, found)
    states.book(tx, reservation, hold, claims.on(hold.window))
    return "started"


def review(tx: Transaction, scope: str) -> Job:
    """After a node or a limit has changed, say which requests have become impossible, or possible again."""
    index = tx.pool(scope)
    epoch, reasons = index.ledger.mark.epoch, {}
    for _, key in sorted(index.pending.waiters) if index.reviewed_epoch != epoch else ():
        if (reservation := tx.state.reservations.get(key)) is None or reservation.state != "queued":
            continue
        request = reservation.request
        if (asked := (request.gang, request.alternatives, request.ends_by_ms)) not in reasons:
            hopeless = flexible.unsatisfiable(index.ledger, request, steps := StepBudget(ON_WRITER))
            reasons[asked] = hopeless and f"It has become impossible. {hopeless.detail}"
            tx.steps_left -= ON_WRITER - steps.left
        if (reason := reasons[asked]) != reservation.reason:
            if reason is None:
                tx.emit("reservation.possible", key, reservation.tenant)
            elif reservation.reason is None:
                tx.emit("reservation.impossible", key, reservation.tenant, reason=reason)
            tx.put(replace(reservation, reason=reason))
        tx = yield
    index.reviewed_epoch = epoch
