"""Serving a pool's queue: start its heads or renew their claims, then backfill around the claims."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from app.engine.claims import QueuePlan
from app.engine.pending import Sweep
from app.engine.pool_index import PoolIndex
from app.engine.searches import Key
from app.engine.transaction import Transaction
from app.ledger.arrays import Mask
from app.ledger.model import Window
from app.records.reservations import Reservation
from app.scheduler.choices import Binding
from app.scheduler.claims import Claim, Rank, waits_for_own_limits
from app.scheduler.placement import candidates, place
from app.scheduler.proposal import Proposal, fitting
from app.scheduler.scored_ledger import Claims, ScoredLedger
from app.scheduler.steps import ON_WRITER, StepBudget
from app.service import preemption
from app.service.reservations import flexible, states

_STARTS_A_PASS = 32
_TRIES_A_PASS = 64
_MOST_NODES_SIFTED = 512
"""Past this, reading every node costs more than the tries that it saves."""


def join(tx: Transaction, reservation: Reservation, claim: Proposal | None = None) -> Reservation:
    """Queue a request, or put back one that has changed. `claim` is the room that was found for it."""
    pool, pending = reservation.scope, tx.pool(reservation.scope).pending
    tx.put(reservation)
    heads = pending.heads.copy()
    _serve_heads(tx, pool, {reservation.id: claim} if claim else None)
    plan = tx.queue_plan(pool)
    overtakes = reservation.id not in pending or plan.lineup.position(
        reservation.id
    ) < plan.lineup.last_position(heads)
    if overtakes or any(pending.heads.get(head) is not heads[head] for head in heads):
        tx.state.dirty_pools.add(pool)
    return tx.state.reservations[reservation.id]


def serve(tx: Transaction, pool: str) -> bool:
    """Start what policy allows. False if it stopped to let other commands in, and should be run again."""
    if all(_serve_heads(tx, pool) for _ in range(_STARTS_A_PASS)):
        return False
    backfilled = _backfill(tx, pool)
    return _review(tx, pool) and backfilled


def _serve_heads(tx: Transaction, pool: str, seeds: dict[str, Proposal] | None = None) -> bool:
    """Start the first head whose time has come and return True, or else store every head's claim."""
    plan, heads = QueuePlan(tx.state, pool), {}
    for position, claim in plan.choose_heads(seeds):
        reservation = plan.request(position)
        is_due = claim.has_start and claim.hold.window.start_ms <= plan.window(reservation).start_ms
        if is_due and _start(tx, plan, position, claim):
            return True
        heads[claim.id] = claim
    for reservation_id in sorted(heads.keys() | tx.pool(pool).pending.heads.keys()):
        reservation, kept = tx.state.reservations[reservation_id], heads.get(reservation_id)
        changed = replace(
            reservation,
            claim=kept and kept.hold,
            start_unknown=bool(kept and not kept.has_start),
            alternative=kept and kept.alternative,
        )
        if changed != reservation:
            tx.put(changed)
    return False


def _start(tx: Transaction, plan: QueuePlan, position: int, claim: Claim | None = None) -> bool:
    """Book the request if it fits now, in its claim or elsewhere, around the claims that bind it."""
    reservation = plan.request(position)
    if reservation.request.is_flexible:
        return _start_flexible(tx, plan, position, claim)
    gang, window, rank = reservation.gang, plan.window(reservation), plan.rank(reservation)
    claims = plan.binding(rank, position)
    found = Proposal(claim.hold) if claim else None
    if found is None or (
        rank.evicts and not _is_sound(tx.ledger(reservation.scope, claims), reservation, found)
    ):
        evictable = preemption.candidates(tx, reservation.scope) if rank.evicts else []
        search = partial(_find_start, reservation, window, evictable)
        key = _search_key(reservation, "start", rank)
        found = tx.pool(reservation.scope).searches.result(key, gang, window, claims, search)
        found = found and found.retimed(window)
    if not (found and found.hold and _is_sound(tx.ledger(reservation.scope, claims), reservation, found)):
        return False
    if (
        reservation.request.deadline_ms is not None
        and found.hold.window.end_ms > reservation.request.deadline_ms
    ):
        return False
    states.book(tx, preemption.evict_for(tx, reservation, found), found.hold, claims)
    return True


def _start_flexible(tx: Transaction, plan: QueuePlan, position: int, claim: Claim | None) -> bool:
    """Its claim is for the least that will do, so even a head looks for more."""
    reservation = plan.request(position)
    request, window, rank = reservation.request, plan.window(reservation), plan.rank(reservation)
    binding = Binding.of(lambda duration_ms: plan.binding(rank._replace(duration_ms=duration_ms), position))
    evictable = preemption.candidates(tx, reservation.scope) if rank.evicts else []
    options = flexible.Options(request, request.choices(window.start_ms), binding, tx.horizon_ms, evictable)
    claimed = claim and Proposal(claim.hold, alternative=claim.alternative or 0)
    key = _search_key(reservation, "start in claim" if claim else "start", rank)
    searches = tx.pool(reservation.scope).searches
    found = searches.result(key, request.all_groups, window, binding.lasting, partial(options.start, claimed))
    if found is None or found.hold is None:
        return False
    ledger = tx.ledger(reservation.scope, binding.lasting)
    if claim is None or found.hold.window.start_ms != claim.hold.window.start_ms:
        found = options.brought_up_to_date(found, ledger)
    if not (found.hold and options.is_sound(found, ledger)):
        return False
    reservation, hold = options.accept(tx, reservation, found, found.hold)
    states.book(tx, reservation, hold, binding.on(hold.window))
    return True


def _find_start(
    reservation: Reservation,
    window: Window,
    evictable: list[Reservation],
    ledger: ScoredLedger,
    steps: StepBudget,
    before: Proposal | None,
) -> Proposal:
    if before and _is_sound(ledger, reservation, kept := before.retimed(window)):
        return kept
    if hold := place(ledger, reservation.gang, window, steps=steps):
        return Proposal(hold)
    return preemption.propose(ledger, reservation.request, window, evictable, steps)


def _search_key(reservation: Reservation, purpose: str, rank: Rank) -> Key:
    """What was found while the request could evict is of no use once it cannot."""
    return reservation.id, f"{purpose}, evicting" if rank.evicts else purpose


def _is_sound(ledger: ScoredLedger, reservation: Reservation, found: Proposal) -> bool:
    """A result from the background, or a claim on preemptible work, may not fit as things stand."""
    with ledger.simulate(dict.fromkeys(found.victims)):
        return fitting(ledger, reservation.gang, found.hold) is not None


def _backfill(tx: Transaction, pool: str) -> bool:
    """Start, smallest first, whatever fits around the claims. False if it is not through the queue yet."""
    index, plan = tx.pool(pool), tx.queue_plan(pool)
    if index.pending.length == len(index.pending.heads):
        index.sweeps.pop("backfill", None)
        return True
    if "backfill" not in index.sweeps:
        order = plan.lineup.backfill_order(index.ledger.policy.auto_preempt)
        index.sweeps["backfill"] = Sweep(plan.lineup, order, _free_room(index))
    sweep, started = index.sweeps["backfill"], False
    for at, reservation in _slice_of(tx, pool, sweep):
        plan = tx.queue_plan(pool)
        position = plan.lineup.position(reservation.id)
        if reservation.claim is not None or _is_sifted_out(tx, plan, position, sweep, at):
            continue
        if _start(tx, plan, position):
            started = True
        elif not index.searches.is_unfinished(_search_key(reservation, "start", plan.rank(reservation))):
            _rule_out_larger(tx, plan, position, sweep, at)
    if sweep.untried.any():
        return False
    del index.sweeps["backfill"]
    # A start can change who the heads are, and room may have been freed while the sweep paused.
    return not started and sweep.basis == _free_room(index)


def _free_room(index: PoolIndex) -> object:
    """Something that changes whenever a request that did not fit might."""
    return index.ledger.mark.epoch, index.ledger.mark.frees, index.pending.heads.copy()


def _is_sifted_out(tx: Transaction, plan: QueuePlan, position: int, sweep: Sweep, at: int) -> bool:
    """Rule out all that are too large for the room in a request's window. True if it is one of them."""
    reservation = plan.request(position)
    rank, columns = plan.rank(reservation), candidates(tx.ledger(reservation.scope), reservation.gang)
    if rank.evicts or reservation.request.alternatives or len(columns) > _MOST_NODES_SIFTED:
        return False
    claims = plan.binding(rank, position)
    room = tx.ledger(reservation.scope, claims).headroom(columns, plan.window(reservation))
    too_large = sweep.lineup.beyond(at, room)
    _rule_out(sweep, too_large, reservation, claims)
    return bool(too_large[at])


def _rule_out_larger(tx: Transaction, plan: QueuePlan, position: int, sweep: Sweep, at: int) -> None:
    """A request did not fit, so neither do those that ask for more and are bound by the same claims."""
    reservation = plan.request(position)
    gang, ledger = reservation.gang, tx.ledger(reservation.scope)
    is_limited = any(account.tenant is not None for account in ledger.accounts(gang))
    claims = plan.binding(plan.rank(reservation), position)
    footprints = (ledger.footprint(group.demand) for group in gang.groups)
    # What a whole node or a share by bytes costs depends on the node, so a limit may be the cause unseen.
    if is_limited and not any(footprint.depends_on_node for footprint in footprints):
        is_limited = waits_for_own_limits(
            tx.ledger(reservation.scope, claims), gang, plan.window(reservation)
        )
    _rule_out(sweep, sweep.lineup.at_least(at, same_payer=is_limited), reservation, claims)


def _rule_out(sweep: Sweep, chosen: Mask, reservation: Reservation, claims: Claims) -> None:
    """Only those of the chosen whom the reservation's claims bind too."""
    bound = chosen & (sweep.lineup.priorities <= reservation.priority)
    bound[: sweep.lineup.last_position(owner[1] for owner in claims) + 1] = False
    sweep.untried &= ~bound


def _review(tx: Transaction, pool: str) -> bool:
    """After a node or a limit has changed, say which requests have become impossible, or possible again."""
    index = tx.pool(pool)
    sweep = index.sweeps.get("review")
    if sweep is None or (sweep.basis != index.ledger.mark.epoch and not sweep.untried.any()):
        lineup = tx.queue_plan(pool).lineup
        sweep = index.sweeps["review"] = Sweep(lineup, np.arange(len(lineup)), index.ledger.mark.epoch)
    spent = 0
    for _, reservation in _slice_of(tx, pool, sweep):
        hopeless = flexible.unsatisfiable(index.ledger, reservation.request, steps := StepBudget(ON_WRITER))
        reason = hopeless and f"It has become impossible. {hopeless.detail}"
        if reason != reservation.reason:
            if reason is None or reservation.reason is None:
                change = "impossible" if reason else "possible"
                tx.emit(
                    f"reservation.{change}",
                    reservation.id,
                    reservation.tenant,
                    **({"reason": reason} if reason else {}),
                )
            tx.put(replace(reservation, reason=reason))
        if (spent := spent + ON_WRITER - steps.left) > ON_WRITER:
            break
    return not sweep.untried.any() and sweep.basis == index.ledger.mark.epoch


def _slice_of(tx: Transaction, pool: str, sweep: Sweep) -> Iterator[tuple[int, Reservation]]:
    """The next requests of a sweep that are still queued, and their positions in it."""
    for _ in range(_TRIES_A_PASS):
        if (at := sweep.take()) is None:
            return
        if sweep.lineup[at] in tx.pool(pool).pending:
            yield at, tx.state.reservations[sweep.lineup[at]]
