"""The room that a waiting request claims, and which other work must leave it alone."""

from collections.abc import Iterable
from typing import NamedTuple

from app.ledger.account_book import CLAIM
from app.ledger.amounts import CARD, GPU, add_to
from app.ledger.ledger import Owner
from app.ledger.model import Gang, Hold, Window
from app.ledger.times import DAY, MINUTE
from app.scheduler.earliest import place_earliest
from app.scheduler.placement import is_single, lacking, least_granted, place, place_nearest
from app.scheduler.proposal import Proposal, fitting
from app.scheduler.scored_ledger import Claims, ScoredLedger
from app.scheduler.steps import StepBudget


class Rank(NamedTuple):
    """What decides which claims bind a piece of work."""

    priority: int
    duration_ms: int | None = None
    preemptible: bool = False
    evicts: bool = False
    """Whether it may evict all preemptible work, and not only that which borrows."""


class Claim(NamedTuple):
    owner: Owner
    hold: Hold
    priority: int
    has_start: bool
    is_head: bool
    """No earlier claim is on a node that its request could use, so it binds its own priority too."""
    alternative: int | None = None
    borrows: bool = False

    def binds(self, rank: Rank) -> bool:
        if rank.priority > self.priority or (rank.priority == self.priority and not self.is_head):
            return False
        if self.hold.preemptible and not rank.preemptible and (rank.evicts or self.borrows):
            return False
        return self.has_start or not is_brief(rank.duration_ms)


def is_brief(duration_ms: int | None) -> bool:
    """Such work may use the room of a claim whose start is unknown."""
    return duration_ms is not None and duration_ms <= DAY


def binding_claims(claims: Iterable[Claim], rank: Rank) -> Claims:
    return {claim_owner(claim.owner): claim.hold for claim in claims if claim.binds(rank)}


def claim_owner(waiter: Owner) -> Owner:
    """The name in a ledger of a waiter's claim."""
    return CLAIM, "/".join(waiter)


def claimant(owner: Owner) -> Owner:
    """The booking behind a hold or a claim."""
    kind, _, key = owner[1].partition("/")
    return (kind, key) if owner[0] == CLAIM else owner


def waits_for_own_limits(ledger: ScoredLedger, gang: Gang, window: Window) -> bool:
    """No claim on the pool would bring such a request's start nearer."""
    if not (accounts := ledger.accounts(gang)):
        return False
    least = least_granted(ledger, gang)
    for group in gang.groups:
        if asked_bytes := ledger.footprint(group.demand).card_bytes:
            largest_bytes = int(ledger.fleet.card_bytes.max(initial=asked_bytes))
            add_to(least, {GPU: -(-asked_bytes * CARD // largest_bytes)}, group.count)
    return any(account.tenant is not None for account in lacking(accounts, least, window))


def find_claim(
    gang: Gang, window: Window, ledger: ScoredLedger, steps: StepBudget, before: Proposal | None = None
) -> Proposal:
    """The gang's earliest room from the window's start on, never later than a sound claim from before.

    It has no hold if the ready nodes would not take the gang even when idle, or its parent ends too soon.
    """
    if not ledger.spans(window):
        return Proposal()
    previous = before.hold if before else None
    now = place(ledger, gang, window) if is_single(gang) else fitting(ledger, gang, previous, window)
    if now is not None:
        return Proposal(now)
    if previous and (
        not (before and before.has_start)
        or previous.window.duration_ms != window.duration_ms
        or window.start_ms - previous.window.start_ms > _tolerated_lateness_ms(ledger, window)
    ):
        previous = None
    previous = fitting(ledger, gang, previous)
    if previous and previous.window.start_ms <= window.start_ms:
        return Proposal(previous)
    earliest = place_earliest(ledger, gang, window.start_ms, window.duration_ms, steps=steps)
    if holds := [hold for hold in (previous, earliest) if hold]:
        first = min(holds, key=lambda hold: hold.window.start_ms)
        return Proposal(first if ledger.spans(first.window) else None)
    # Work with no end is in the way. It may go at any moment, so the claim begins at once.
    placements = place_nearest(ledger, gang, window, steps=steps)
    start_ms = window.start_ms if window.start_ms > ledger.now_ms else 0
    return Proposal(gang.holding(Window(start_ms), placements) if placements else None, has_start=False)


def _tolerated_lateness_ms(ledger: ScoredLedger, window: Window) -> int:
    """Timers ring a little late, and a window counted from now would meet what is booked behind the claim."""
    return min((window.duration_ms or 0) // 2, MINUTE) if window.start_ms <= ledger.now_ms else 0
