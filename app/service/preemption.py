"""Who may be evicted for a request. A victim is told at once, and keeps its room until that is needed."""

from collections.abc import Iterable

from msgspec.structs import replace

from app.engine.caller import BERTH
from app.engine.transaction import Transaction
from app.errors import RejectedHoldError
from app.ledger import verifier
from app.ledger.ledger import Owner
from app.ledger.model import Hold, Window
from app.ledger.times import format_instant
from app.records.reservations import Obstacle, Request, Reservation
from app.scheduler.eviction import evict
from app.scheduler.placement import place
from app.scheduler.proposal import Postponement, Proposal
from app.scheduler.scored_ledger import NO_CLAIMS, ScoredLedger
from app.scheduler.sliding import reach
from app.scheduler.steps import StepBudget
from app.service import conflicts
from app.service.reservations import states

_STARTS_TRIED = 8
_STEPS_A_CANDIDATE = 3
_MOST_LISTED = 1_000


def candidates(tx: Transaction, pool: str) -> list[Reservation]:
    """The pool's preemptible bookings, in a list that another thread can read."""
    return list(tx.pool(pool).preemptible.values())


def evictable_for(request: Request, preemptible: Iterable[Reservation]) -> list[Reservation]:
    """A firm request may evict any; a preemptible one only those of lower priority."""
    return [one for one in preemptible if not request.gang.preemptible or one.priority < request.priority]


def propose(
    ledger: ScoredLedger, request: Request, window: Window, preemptible: list[Reservation], steps: StepBudget
) -> Proposal:
    """A hold and its victims: in the window or, where victims are owed grace, as soon as that allows."""
    if not preemptible or not steps.spend(_STEPS_A_CANDIDATE * len(preemptible)):
        return Proposal()
    evictable = [one for one in evictable_for(request, preemptible) if one.owner in ledger.holds]
    # The cheapest to lose: already told, lowest priority, not yet started, smallest, and newest.
    evictable.sort(key=lambda one: one.id, reverse=True)
    evictable.sort(
        key=lambda one: (not one.preempt_at_ms, one.priority, one.state == "active", len(one.placements))
    )
    ends_ms = {_notice_ends_ms(one, ledger.now_ms) for one in evictable if one.request.grace_ms}
    later_ms = sorted(end_ms for end_ms in ends_ms if end_ms > window.start_ms)
    if later_ms and not _fits_but_for_grace(ledger, request, window, evictable, steps):
        return Proposal()
    for start_ms in [window.start_ms, *later_ms[: _STARTS_TRIED - 1], *later_ms[_STARTS_TRIED - 1 :][-1:]]:
        postponed = (
            Postponement(window.start_ms, request.end_ms is not None) if start_ms > window.start_ms else None
        )
        tried = postponed.window_from(start_ms, window) if postponed else window
        if tried.start_ms >= tried.end_ms:
            break
        if postponed and (hold := place(ledger, request.gang, tried, steps=steps)):
            return Proposal(hold, postponed=postponed)
        meeting = (one for one in evictable if ledger.holds[one.owner].window.overlaps(tried))
        owners = [one.owner for one in meeting if _may_lose(one, start_ms, ledger.now_ms)]
        if owners and (found := evict(ledger, request.gang, tried, owners, steps=steps)):
            return Proposal(*found, postponed)
    return Proposal()


def _fits_but_for_grace(
    ledger: ScoredLedger, request: Request, window: Window, evictable: list[Reservation], steps: StepBudget
) -> bool:
    """Only grace may put the request off: any other later start is not what it asked for."""
    owners = [one.owner for one in evictable if ledger.holds[one.owner].window.overlaps(window)]
    return bool(owners and evict(ledger, request.gang, window, owners, steps=steps))


def _notice_ends_ms(victim: Reservation, now_ms: int) -> int:
    """The soonest that it may lose its room. Earlier notice counts, and so does its own end."""
    return min(now_ms + victim.request.grace_ms, victim.hold.window.end_ms if victim.hold else now_ms)


def _may_lose(victim: Reservation, at_ms: int, now_ms: int) -> bool:
    """Grace is owed to work that will have begun by then."""
    unstarted = victim.state == "scheduled" and victim.window is not None and victim.window.start_ms >= at_ms
    return unstarted or _notice_ends_ms(victim, now_ms) <= at_ms


def evict_for(tx: Transaction, reservation: Reservation, found: Proposal) -> Reservation:
    """Give notice to a proposal's victims. Returns the reservation, which now says whom it evicts."""
    if found.hold is None or not (found.victims or found.postponed):
        return reservation
    evicts = tuple(give_notice(tx, found.hold, found.victims)[:_MOST_LISTED])
    request = replace(reservation.request, duration_ms=found.hold.window.duration_ms)
    return replace(reservation, request=request, evicts=evicts, postponed=found.postponed)


def give_notice(tx: Transaction, hold: Hold, victims: Iterable[Owner]) -> list[Obstacle]:
    """Take from each victim the part of its window from the hold's start on."""
    kind = "a request of higher priority" if hold.preemptible else "a firm request"
    nodes, at_ms, told = {placement.node for placement in hold.placements}, hold.window.start_ms, []
    with tx.acting_as(BERTH):
        for owner in victims:
            victim = tx.state.reservations.get(owner[1])
            if victim is None or victim.hold is None or victim.hold.window.end_ms <= at_ms:
                continue  # it has gone since the search
            if not _may_lose(victim, at_ms, tx.now_ms):
                raise RejectedHoldError("a victim would not have its grace")
            shared = sorted(nodes.intersection(placement.node for placement in victim.placements))
            told += conflicts.obstacles(tx, [(owner, (shared or [victim.placements[0].node])[0])])
            needed = f"its room on {', '.join(shared[:3])}" if shared else "its shared resources or quota"
            reason = f"It was preemptible, and {kind} needed {needed}."
            if at_ms <= tx.now_ms:
                states.finish(tx, victim, "preempted", reason)
            else:
                _announce(tx, replace(victim, preempt_at_ms=at_ms, reason=reason))
    return told


def reprieve(tx: Transaction, victim: Reservation) -> None:
    """Give a victim back as much of its window as fits."""
    if victim.window is None or victim.preempt_at_ms is None or not victim.placements:
        return
    ledger, (start_ms, end_ms) = tx.ledger(victim.scope), victim.window
    if victim.hold is None and verifier.misplaced(ledger, victim.gang, victim.placements):
        return
    kept = victim.gang.holding(Window(start_ms, max(start_ms, victim.preempt_at_ms)), victim.placements)
    if (until_ms := reach(ledger, kept, end_ms)) > kept.window.end_ms:
        is_whole = until_ms == end_ms
        restored = (
            replace(victim, preempt_at_ms=None, reason=None)
            if is_whole
            else replace(victim, preempt_at_ms=until_ms)
        )
        if not tx.violation(restored, NO_CLAIMS):
            _announce(tx, restored)


def _announce(tx: Transaction, victim: Reservation) -> None:
    if victim.preempt_at_ms is None:
        tx.emit("reservation.reprieved", victim.id, victim.tenant)
    else:
        tx.emit(
            "reservation.preempting",
            victim.id,
            victim.tenant,
            preempt_at=format_instant(victim.preempt_at_ms),
        )
    tx.put(victim, NO_CLAIMS)
