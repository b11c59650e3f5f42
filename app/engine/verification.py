"""Putting a record before the verifier, under the claims that bind it."""

from typing import cast

from msgspec.structs import replace

from app.engine.view import View
from app.ledger import verifier
from app.ledger.model import Hold
from app.records.banks import Bank, Slice
from app.records.base import Booking, Record
from app.scheduler.claims import claim_owner
from app.scheduler.scored_ledger import NO_CLAIMS, Claims


def violation(view: View, record: Record, claims: Claims | None) -> str | None:
    """The first rule that writing the record would break."""
    if not isinstance(record, Booking):
        is_new_slice = isinstance(record, Slice) and record.key not in view.state.all(Slice)
        return _of_slice(view, cast(Slice, record)) if is_new_slice else None
    if not (hold := record.hold):
        return None
    ledger, owner = view.pool(record.scope).ledger, record.owner
    if hold == ledger.holds.get(owner):
        return None
    if claims := _claims_on(view, record, hold) if claims is None else claims:
        ledger = ledger.under(claims)
    old = cast("Booking | None", view.state.get(owner))
    overruns = record.may_overrun or (old is not None and old.may_overrun)
    if old is None or old.scope == record.scope or not old.hold or old.hold.window != hold.window:
        return verifier.violation(ledger, owner, hold, record.gang, overruns=overruns)
    # It follows its parent. The members that stay where they are add nothing.
    kept = tuple(new for was, new in zip(old.hold.placements, hold.placements, strict=False) if was == new)
    if kept == hold.placements:
        return None
    with ledger.simulate({owner: replace(hold, placements=kept) if kept and old.is_charged else None}):
        return verifier.violation(ledger, owner, hold, record.gang, overruns=overruns)


def concerns_queue(view: View, booking: Booking, hold: Hold, claims: Claims | None) -> bool:
    """Whether a hold that has passed may lie in a head's claim, or make a claim or its tenant a borrower."""
    index = view.state.indexes[booking.scope]
    ledger, heads = index.ledger, index.pending.heads
    if not index.pending.waiters or hold == ledger.holds.get(booking.owner):
        return False
    limits = [one for one in ledger.book.borrow_limits(hold.tenant) if hold.total().get(one.resource)]
    if limits and any(head.claim and head.claim.preemptible for head in heads.values()):
        return True
    if ledger.preemptible and any(
        one.is_past_quota(hold.window, hold.total()[one.resource]) for one in limits
    ):
        return True
    claims = _claims_on(view, booking, hold) if claims is None and heads else claims or NO_CLAIMS
    return any(claim_owner(key) not in claims and not head.start_unknown for key, head in heads.items())


def _claims_on(view: View, booking: Booking, hold: Hold) -> Claims:
    length_ms, evicts = hold.window.duration_ms, booking.evicts_others
    return view.claims(
        booking.scope, booking.priority, length_ms, preemptible=hold.preemptible, evicts=evicts
    )


def _of_slice(view: View, new: Slice) -> str | None:
    block = view.state.bank_indexes.by_bank[new.bank].blocks[new.block]
    reservation = view.state.reservations[block.id]
    if reservation.hold and verifier.spent_budget(view.ledger(reservation.scope), reservation.hold):
        return "a budget is spent"
    if block.taken >> new.index & 1:
        return "the slice is taken"
    return verifier.slice_violation(
        reservation.placements[0].granted, view.state.all(Bank)[new.bank].slice, new.index
    )
