"""Deciding a new reservation: now, later, from the queue, by eviction, or not at all."""

from functools import partial
from typing import cast

from msgspec.structs import replace

from app.engine.searches import Search
from app.engine.transaction import Transaction
from app.errors import DeadlineUnreachableError, InvalidRequestError, NoRoomError
from app.ledger.model import Gang, Group, Window
from app.ledger.times import FOREVER, SECOND, format_instant
from app.records.cluster import PoolWorkload
from app.records.requests import DurationRange, Request
from app.records.reservations import Reservation
from app.scheduler.moving import repair
from app.scheduler.proposal import Proposal
from app.scheduler.scored_ledger import Claims
from app.scheduler.scoring.workload import Workload
from app.service import conflicts, durations, queue, tenants
from app.service.parents import entry
from app.service.reservations import every_node, eviction, flexible, search, states, waiting

_NO_WORKLOAD = Workload()


def admit(tx: Transaction, request: Request, proposed: Proposal | None = None) -> Reservation:
    """Book or queue what is asked, or raise the reason why not. `proposed` takes the place of the search."""
    request = prepared(tx, request)
    window = requested_window(tx, request)
    options = flexible.for_new(tx, request, window.start_ms) if request.is_flexible else None
    claims = options.claims.lasting if options else tx.claims_on(request, window)
    propose = options.propose if options else partial(search.propose, request, window, tx.horizon_ms)
    start_ms = window.start_ms if window.start_ms > tx.now_ms else None
    found = proposed or tx.search(request.scope, Search(request.gang, propose, claims, question=start_ms))
    if found.refusal is not None:
        raise conflicts.refusal(tx, found)
    if tx.proposals or proposed:  # time has passed since a search off the writer
        found = (
            options.refreshed(found, tx.ledger(request.scope, claims)) if options else found.retimed(window)
        )
        found = _repaired(tx, request, found)
    if request.ends_by_ms < FOREVER:
        check_deadline(request, found.hold.window if found.hold else soonest(request, window))
    learn(
        tx,
        request.pool,
        (request.gang_of(found.hold, found.alternative) if found.hold else request.gang).groups,
    )
    if request.end_ms is not None:
        request = replace(request, duration_ms=window.duration_ms, end_ms=None)
    reservation = Reservation(request.pool, request.gang.tenant, tx.new_id(), request, "queued", tx.now_ms)
    if found.hold is not None and options:
        reservation, hold = options.accept(tx, reservation, found)
        return states.book(tx, reservation, hold, options.claims.on(hold.window))
    if found.hold is not None:
        return states.book(tx, eviction.evict_for(tx, reservation, found, claims), found.hold, claims)
    queue.check_may_wait(tx, reservation.tenant, reservation.user)
    tx.emit("reservation.queued", reservation.id, reservation.tenant)
    return waiting.join(tx, reservation, window.start_ms, found.claim)


def prepared(tx: Transaction, request: Request) -> Request:
    """The request as it is to be sought, once the caller is known to be entitled to it."""
    if request.open_to or request.within:
        entry.check_request(tx, request)
        request = entry.enter(tx, request, request.gang.tenant)
    request = every_node.with_nodes_picked(tx, request)
    _check_entitled(tx, request)
    return _at_minimum(tx, request) if request.is_flexible else durations.with_default(tx, request)


def _repaired(tx: Transaction, request: Request, found: Proposal) -> Proposal:
    """Others may have booked some of its nodes while it was sought."""
    if found.hold is None or found.victims:
        return found
    ledger = tx.ledger(request.scope, tx.claims_on(request, found.hold.window))
    return found._replace(hold=repair(ledger, request.gang_of(found.hold, found.alternative), found.hold))


def _at_minimum(tx: Transaction, request: Request) -> Request:
    """Check all that a flexible request may take, and make it ask for the least, or its first alternative."""
    if request.alternatives:
        ways = [
            durations.with_default(
                tx, replace(request, duration_ms=one.duration_ms, end_ms=None) if one.duration_ms else request
            )
            for one in request.alternatives
        ]
        timed = zip(request.alternatives, (requested_window(tx, way) for way in ways), strict=True)
        alternatives = tuple(replace(one, duration_ms=window.duration_ms) for one, window in timed)
        return replace(ways[0], alternatives=alternatives)
    asked, request = request, durations.with_default(tx, request)
    if request.count_range:
        return replace(request, gang=request.gang.resized(request.count_range.least))
    least_ms = cast(DurationRange, request.duration_range).least_ms
    if request is not asked:  # the pool's default gives way to what was asked
        request = replace(request, duration_ms=max(request.duration_ms or 0, least_ms))
    most_ms = requested_window(tx, request).duration_ms
    if most_ms is not None and most_ms < least_ms:
        raise InvalidRequestError.at("min_duration", "this is longer than `duration` or `end` allows")
    lengths = DurationRange(least_ms, most_ms, request.end_ms)
    return replace(request, duration_range=lengths, duration_ms=least_ms, end_ms=None)


def requested_window(tx: Transaction, request: Request) -> Window:
    start_ms = tx.start_time(request.start_ms)
    if request.within and request.when_full != "reject":  # it may wait for its parent to begin
        start_ms = max(start_ms, tx.ledger(request.scope).span.start_ms)
    window = (
        Window.lasting(start_ms, request.duration_ms)
        if request.end_ms is None
        else Window(start_ms, request.end_ms)
    )
    loc = "duration" if request.end_ms is None else "end"
    check_end(tx, window, loc)
    if not request.gang.may_overdraw:
        durations.check(tx, request.scope, request.gang.tenant, window, loc)
    return window


def check_end(tx: Transaction, window: Window, loc: str) -> None:
    if window.end_ms <= max(window.start_ms, tx.now_ms):
        raise InvalidRequestError.at(
            loc, f"it must end after {format_instant(max(window.start_ms, tx.now_ms))}"
        )
    if window.end_ms < FOREVER:
        tx.check_horizon(loc, window.end_ms)


def refuse(tx: Transaction, scope: str, claims: Claims, gang: Gang, window: Window) -> NoRoomError:
    """Why a gang that `place` turned down does not fit, and when it would."""
    run = partial(search.refuse, gang, window, tx.horizon_ms)
    return conflicts.refusal(tx, tx.search(scope, Search(gang, run, claims)))


def _check_entitled(tx: Transaction, request: Request) -> None:
    tenants.priority_for(tx, request.gang.tenant, request.priority)
    if request.grace_ms and request.grace_ms > (longest_ms := tx.ledger(request.scope).policy.max_grace_ms):
        raise InvalidRequestError.at("grace", f"the pool's max_grace is {longest_ms / SECOND:g} seconds")
    check_members(tx, request.gang.members)
    for one in request.alternatives:
        check_members(tx, sum(group.count for group in one.groups))


def check_members(tx: Transaction, members: int) -> None:
    if members > (limit := tx.limits.max_reservation_members):
        raise InvalidRequestError.at("count", f"a reservation has at most {limit} members")


def soonest(request: Request, window: Window) -> Window:
    """The window in which a request that waits would end first."""
    return (
        min(choice.window for choice in request.choices(window.start_ms)) if request.alternatives else window
    )


def check_deadline(request: Request, window: Window) -> None:
    if window.end_ms > request.ends_by_ms:
        earliest_end = format_instant(window.end_ms)
        bound = "deadline" if request.ends_by_ms == request.deadline_ms else "end"
        detail = f"The earliest that this can end is {earliest_end}; move the {bound}, or ask for less."
        raise DeadlineUnreachableError(
            detail, earliest_end=earliest_end, earliest_start=format_instant(window.start_ms)
        )


def learn(tx: Transaction, pool: str, groups: tuple[Group, ...]) -> None:
    record = tx.state.all(PoolWorkload).get(pool)
    known = record.workload if record else _NO_WORKLOAD
    if (learned := known.seeing(groups)) is not known:
        tx.put(PoolWorkload(pool, learned))
