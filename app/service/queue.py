"""Serving a pool's queue: start its heads or renew their claims, then backfill around the claims.

It knows waiters only. What it means to start one is up to the `Start` of its kind.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from app.engine.agenda import Job
from app.engine.claims import QueuePlan
from app.engine.pending import QueueOrder
from app.engine.transaction import Transaction
from app.errors import QuotaExceededError, quoted
from app.ledger.arrays import Mask
from app.ledger.ledger import Owner
from app.ledger.model import Hold, Window
from app.records.waiters import Queueable
from app.scheduler.choices import BindingClaims
from app.scheduler.claims import Claim, claimant, waits_for_own_limits
from app.scheduler.placement import candidates, place
from app.scheduler.preemption import may_evict
from app.scheduler.proposal import Proposal, fitting
from app.scheduler.scored_ledger import Claims
from app.scheduler.steps import ON_WRITER, StepBudget
from app.service import tenants

_MOST_NODES_SIFTED = 512
"""Past this, reading every node costs more than the tries that it saves."""
_WAITERS_A_STEP = 20
"""How many the queue's table sorts or sifts in one step of work."""


class Offer(NamedTuple):
    """A waiter's turn: it may take any room that these claims leave."""

    booking: Queueable
    window: Window
    claims: BindingClaims
    claim: Claim | None = None
    """Its own, if that is due."""


Outcome = Literal["started", "no room", "unfinished"]
Start = Callable[[Transaction, Offer], Outcome]


def join(tx: Transaction, booking: Queueable, start: Start, claim: Proposal | None = None) -> None:
    """Queue a booking, or put back one that has changed, and start it if it goes first and fits.

    `claim` is the room that was found for it. The pool is woken only if this concerns another waiter.
    """
    scope, owner, woken = booking.scope, booking.owner, tx.state.agenda.woken
    pending, concerns_others = tx.pool(scope).pending, scope in woken

    def start_its_own(tx: Transaction, offer: Offer) -> Outcome:
        nonlocal concerns_others
        concerns_others |= offer.booking.owner != owner and offer.claim is not None
        return start(tx, offer) if offer.booking.owner == owner else "no room"

    tx.put(booking)
    heads = pending.heads.copy()
    _serve_heads(tx, scope, start_its_own, {owner: claim} if claim else None)
    if (
        concerns_others
        or owner not in pending.waiters
        or any(pending.heads.get(o) is not heads[o] for o in heads)
        or (plan := tx.queue_plan(scope)).position(owner) < max(map(plan.position, heads), default=-1)
    ):
        woken.add(scope)
    else:
        woken.discard(scope)


def check_may_wait(tx: Transaction, tenant: str, user: str | None) -> None:
    """Before a new request joins a queue. The tasks of a DAG count as one, and so do those with no user."""
    limit, whose = tenants.least_limit(tx, tenant, "max_queued")
    if limit is None:
        return
    indexes = (*tx.state.indexes.values(), *tx.state.subpools)
    if sum(len(index.pending.requests.get((tenant, user), ())) for index in indexes) >= limit:
        raise QuotaExceededError(
            f"Each user of tenant {quoted(whose)} may have {limit:,} waiting (max_queued); wait until one "
            "has started, or release one.",
            reasons=[{"reason": "max_queued", "nodes": 0}],
            closest=None,
            earliest_start=None,
            conflicts=[],
            above_limit=not limit,
            tenant=whose,
            **({} if user is None else {"user": user}),
        )


def shift_claims(tx: Transaction, scope: str, claims: Claims, owner: Owner, hold: Hold) -> bool:
    """Move the heads' claims off the cards of a hold that cannot move. True if any moved, and all fit.

    Each keeps its start and stays among its nodes, so nobody waits longer.
    """
    heads, ledger, steps = tx.pool(scope).pending.heads, tx.ledger(scope, claims), StepBudget(ON_WRITER)
    cards = {(member.node, card) for member in hold.placements for card in member.cards}
    in_the_way = {
        key: head
        for key, claim in claims.items()
        if (head := heads.get(claimant(key)))
        and not head.start_unknown
        and any((member.node, card) in cards for member in claim.placements for card in member.cards)
    }
    shifted = []
    with ledger.simulate({owner: hold, **dict.fromkeys(in_the_way)}):
        for key, head in in_the_way.items():
            claim, request = claims[key], tx.pool(scope).pending.waiters[head.owner].request
            gang, columns = request.gang_of(claim, head.alternative or 0), ledger.fleet.columns
            nodes = sorted({member.node for member in claim.placements} & columns.keys())
            among = np.array([columns[node] for node in nodes], np.int64)
            among = among[np.isin(among, candidates(ledger, gang))]
            found = fitting(ledger, gang, claim) or place(ledger, gang, claim.window, among, steps=steps)
            if found is None:
                return False
            ledger.put(key, found)
            shifted += [replace(head, claim=found)] if found != claim else []
    for head in shifted:
        tx.put(head)
    return bool(shifted)


def serve_heads(start: Start, tx: Transaction, scope: str) -> Job:
    pending = tx.pool(scope).pending
    while pending.length:
        tx = yield
        tx.steps_left -= pending.length // _WAITERS_A_STEP
        if not _serve_heads(tx, scope, start):
            return


def backfill(start: Start, tx: Transaction, scope: str) -> Job:
    """Start, smallest first, whatever fits around the claims."""
    index = tx.pool(scope)
    if index.pending.length == len(index.pending.heads):
        return
    order = tx.queue_plan(scope).order
    untried = np.ones(len(order), bool)
    while (at := order.first_to_backfill(untried, index.ledger.policy.auto_preempt)) is not None:
        tx = yield
        tx.steps_left -= len(order) // _WAITERS_A_STEP
        untried[at] = False
        if order[at] in index.pending.waiters and order[at] not in index.pending.heads:
            untried &= ~_try_backfill(tx, scope, start, order, at)


def _serve_heads(
    tx: Transaction, scope: str, start: Start, seeds: dict[Owner, Proposal] | None = None
) -> bool:
    """Start the first head that can start, or else store every head's claim. True if the queue changed."""
    plan, heads, index = QueuePlan(tx.state, scope), {}, tx.pool(scope)
    for position, claim in plan.choose_heads(seeds):
        waiter, rank = plan.waiter(position), plan.rank(position)
        is_due = claim.has_start and (
            waiter.books_ahead or claim.hold.window.start_ms <= plan.window(position).start_ms
        )
        # A claim waits for borrowers to end, although they can be evicted.
        may_start = is_due or (not rank.evicts and may_evict(index.ledger, rank))
        if may_start and start(tx, _offer(tx, plan, position, claim if is_due else None)) == "started":
            return True
        if index.pending.version != plan.version and index.pending.waiters.keys() != set(plan.order):
            return True  # a task's turn can change which of its DAG's tasks wait
        heads[claim.owner] = claim
    for owner in sorted((heads.keys() | index.pending.heads.keys()) & index.pending.waiters.keys()):
        booking = cast(Queueable, tx.state.get(owner))
        if (changed := booking.claiming(heads.get(owner))) != booking:
            tx.put(changed)
    return False


def _offer(tx: Transaction, plan: QueuePlan, position: int, claim: Claim | None = None) -> Offer:
    rank, waiter = plan.rank(position), plan.waiter(position)
    if waiter.request.is_flexible:
        claims = BindingClaims.of(lambda ms: plan.binding_claims(rank._replace(duration_ms=ms), position))
    else:
        claims = BindingClaims(exact := plan.binding_claims(rank, position), exact)
    return Offer(cast(Queueable, tx.state.get(plan.order[position])), plan.window(position), claims, claim)


def _try_backfill(tx: Transaction, scope: str, start: Start, order: QueueOrder, at: int) -> Mask:
    """Offer a waiter its turn. Returns those in the queue who, as this shows, do not fit either."""
    plan = tx.queue_plan(scope)
    position = plan.position(order[at])
    waiter, rank, window = plan.waiter(position), plan.rank(position), plan.window(position)
    gang, claims = waiter.request.gang, plan.binding_claims(rank, position)
    ledger, too_large = tx.ledger(scope, claims), np.zeros(len(order), bool)
    takes_only_free_room = not (may_evict(ledger, rank) or waiter.books_ahead or waiter.request.alternatives)
    if takes_only_free_room and len(columns := candidates(ledger, gang)) <= _MOST_NODES_SIFTED:
        too_large = order.beyond(at, ledger.headroom(columns, window))
    bound = _bound_by(tx, scope, order, rank.priority, claims)
    outcome = "unfinished" if too_large[at] else start(tx, _offer(tx, plan, position))
    if outcome == "started":  # which can change who the heads are
        tx.state.agenda.woken.add(scope)
    elif outcome == "no room":
        is_limited = any(account.tenant is not None for account in ledger.accounts(gang))
        # What a whole node or a share by bytes costs depends on the node, so a limit may be the cause unseen.
        if is_limited and not any(ledger.footprint(group.demand).depends_on_node for group in gang.groups):
            is_limited = waits_for_own_limits(tx.ledger(scope, claims), gang, window)
        too_large |= order.at_least(at, same_payer=is_limited)
    return too_large & bound


def _bound_by(tx: Transaction, scope: str, order: QueueOrder, priority: int, claims: Claims) -> Mask:
    """Those whom the claims on a waiter of this priority bind too."""
    pending, bound = tx.pool(scope).pending, order.priorities <= priority
    bound[: max((pending.position(order, claimant(owner)) + 1 for owner in claims), default=0)] = False
    return bound
