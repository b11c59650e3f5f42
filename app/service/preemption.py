"""Who may be evicted for a request, and what they are told."""

from app.engine.caller import BERTH
from app.engine.transaction import Transaction
from app.ledger.model import Hold, Window
from app.records.reservations import Request
from app.scheduler.eviction import evict
from app.scheduler.scored_ledger import ScoredLedger
from app.service.reservations import states


def make_room(tx: Transaction, ledger: ScoredLedger, request: Request, window: Window) -> Hold | None:
    """Evict for the request and return its hold, or evict nobody if it would not fit even then."""
    reservations = tx.state.reservations
    evictable = [
        candidate
        for candidate in map(
            reservations.__getitem__, sorted(tx.pool(request.pool).preemptible, reverse=True)
        )
        if (not request.gang.preemptible or candidate.priority < request.priority)
        and (hold := candidate.hold)
        and hold.window.overlaps(window)
    ]
    # The cheapest to lose: lowest priority, then not yet started, then smallest, then newest.
    evictable.sort(key=lambda victim: (victim.priority, victim.state == "active", len(victim.placements)))
    outcome = (
        evict(ledger, request.gang, window, [victim.owner for victim in evictable]) if evictable else None
    )
    if outcome is None:
        return None
    hold, victims = outcome
    kind = "a request of higher priority" if request.gang.preemptible else "a firm request"
    nodes = {placement.node for placement in hold.placements}
    with tx.acting_as(BERTH):
        for _, victim_id in victims:
            victim = reservations[victim_id]
            shared = sorted(nodes.intersection(placement.node for placement in victim.placements))
            needed = f"its room on {', '.join(shared[:3])}" if shared else "its shared resources or quota"
            states.finish(tx, victim, "preempted", f"It was preemptible, and {kind} needed {needed}.")
    return hold
