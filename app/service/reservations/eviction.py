"""Giving notice to the victims of an eviction, and giving back room that turns out not to be needed."""

from collections.abc import Sequence

from msgspec.structs import replace

from app.engine.caller import BERTH
from app.engine.transaction import Transaction
from app.errors import RejectedHoldError
from app.ledger import verifier
from app.ledger.ledger import Owner
from app.ledger.model import Hold, Window
from app.ledger.times import format_instant
from app.records.reservations import Obstacle, Reservation
from app.scheduler import preemption
from app.scheduler.claims import Rank
from app.scheduler.proposal import Proposal
from app.scheduler.scored_ledger import NO_CLAIMS, Claims
from app.scheduler.sliding import reach
from app.service import conflicts
from app.service.reservations import states

MOST_LISTED = 1_000


def evict_for(tx: Transaction, reservation: Reservation, found: Proposal, claims: Claims) -> Reservation:
    """Give notice to a proposal's victims. Returns the reservation, which now says whom it evicts."""
    if found.hold is None or not (found.victims or found.postponed):
        return reservation
    evicts = tuple(give_notice(tx, found.hold, found.victims, claims=claims, asked=reservation.evicts_others))
    request = replace(reservation.request, duration_ms=found.hold.window.duration_ms)
    return replace(reservation, request=request, evicts=evicts, postponed=found.postponed)


def give_notice(
    tx: Transaction, hold: Hold, victims: Sequence[Owner], *, claims: Claims, asked: bool = False
) -> list[Obstacle]:
    """Take from each victim the part of its window from the hold's start on. `claims` bind the hold."""
    nodes, at_ms, told = {placement.node for placement in hold.placements}, hold.window.start_ms, []
    live = (tx.state.reservations.get(key) for _, key in victims)
    if not (scope := next((one.scope for one in live if one), None)):
        return []
    in_the_way = preemption.still_in_the_way(tx.ledger(scope, claims), hold, victims)
    ledger, losing = tx.ledger(scope), [tx.state.reservations[key] for _, key in in_the_way]
    rank = Rank(0, preemptible=hold.preemptible, evicts=asked or ledger.policy.auto_preempt)
    span = Window(tx.now_ms, hold.window.end_ms)
    if not preemption.is_entitled(ledger, rank, [one.owner for one in losing], span):
        raise RejectedHoldError("its victims may no longer be evicted")
    kind = "a request of higher priority" if hold.preemptible else "a firm request"
    cause = "It was preemptible" if rank.evicts else "It was borrowing beyond a quota"
    with tx.acting_as(BERTH):
        for victim in losing:
            if not preemption.may_lose(ledger, owner := victim.owner, at_ms):
                raise RejectedHoldError("a victim would not have its grace")
            shared = sorted(nodes.intersection(placement.node for placement in victim.placements))
            told += conflicts.obstacles(tx, [(owner, (shared or [victim.placements[0].node])[0])])
            needed = f"its room on {', '.join(shared[:3])}" if shared else "its shared resources or quota"
            reason = f"{cause}, and {kind} needed {needed}."
            if at_ms <= tx.now_ms:
                states.finish(tx, victim, "preempted", reason)
            else:
                _announce(tx, replace(victim, preempt_at_ms=at_ms, reason=reason))
    return told[:MOST_LISTED]


def reprieve(tx: Transaction, victim: Reservation) -> None:
    """Give a victim back as much of its window as fits."""
    if victim.window is None or victim.preempt_at_ms is None or not victim.placements:
        return
    ledger, (start_ms, end_ms) = tx.ledger(victim.scope), victim.window
    if victim.hold is None and verifier.misplaced(ledger, victim.gang, victim.placements):
        return
    if not tx.violation(whole := replace(victim, preempt_at_ms=None, reason=None), NO_CLAIMS):
        _announce(tx, whole)
        return
    kept = victim.gang.holding(Window(start_ms, max(start_ms, victim.preempt_at_ms)), victim.placements)
    if kept.window.end_ms < (until_ms := reach(ledger, kept, end_ms)) < end_ms:
        longer = replace(victim, preempt_at_ms=until_ms)
        if not tx.violation(longer, NO_CLAIMS):
            _announce(tx, longer)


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
