"""Deciding a new reservation: now, later, from the queue, by eviction, or not at all."""

from functools import partial
from typing import cast

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import DeadlineUnreachableError, InvalidRequestError, NoRoomError
from app.ledger.model import Gang, Group, Window
from app.ledger.times import FOREVER, SECOND, format_instant
from app.records.cluster import PoolWorkload
from app.records.reservations import Request, Reservation
from app.scheduler.moving import repair
from app.scheduler.proposal import Proposal
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.scoring.workload import Workload
from app.service import conflicts, durations, preemption, queue, tenants
from app.service.reservations import search, states

_NO_WORKLOAD = Workload()


def admit(tx: Transaction, request: Request, bank: str | None = None) -> Reservation:
    """Book or queue what is asked, or raise the reason why not."""
    _check_entitled(tx, request)
    request = durations.with_default(tx, request)
    window = requested_window(tx, request)
    claims = tx.claims_on(request, window)
    ledger = tx.ledger(request.scope, claims)
    evictable = preemption.candidates(tx, request.scope) if request.rank(ledger.policy).evicts else []
    found = tx.search(
        request.gang, ledger, partial(search.propose, request, window, tx.horizon_ms, evictable)
    )
    if found.refusal is not None:
        raise _named(tx, found)
    if tx.proposals:
        found = _brought_up_to_date(ledger, request.gang, found, window)
    if request.deadline_ms is not None:
        check_deadline(request.deadline_ms, found.hold.window if found.hold else window)
    _learn(tx, request.pool, request.gang.groups)
    if request.end_ms is not None:
        request = replace(request, duration_ms=window.duration_ms, end_ms=None)
    reservation = Reservation(
        request.pool, request.gang.tenant, tx.new_id(), request, "queued", tx.now_ms, bank=bank
    )
    if found.hold is not None:
        return states.book(tx, preemption.evict_for(tx, reservation, found), found.hold, claims)
    tx.emit("reservation.queued", reservation.id, reservation.tenant)
    not_before_ms = request.start_ms if window.start_ms > tx.now_ms else None
    return queue.join(tx, replace(reservation, not_before_ms=not_before_ms), found.claim)


def _brought_up_to_date(ledger: ScoredLedger, gang: Gang, found: Proposal, window: Window) -> Proposal:
    """Time has passed since a search off the writer, and others may have booked some of its nodes."""
    found = found.retimed(window)
    return (
        found._replace(hold=repair(ledger, gang, found.hold)) if found.hold and not found.victims else found
    )


def requested_window(tx: Transaction, request: Request) -> Window:
    start_ms = tx.start_time(request.start_ms)
    window = (
        Window.lasting(start_ms, request.duration_ms)
        if request.end_ms is None
        else Window(start_ms, request.end_ms)
    )
    loc = "duration" if request.end_ms is None else "end"
    check_end(tx, window, loc)
    if not request.gang.may_overdraw:
        durations.check(tx, request.scope, window, loc)
    return window


def check_end(tx: Transaction, window: Window, loc: str) -> None:
    if window.end_ms <= max(window.start_ms, tx.now_ms):
        raise InvalidRequestError.at(
            loc, f"it must end after {format_instant(max(window.start_ms, tx.now_ms))}"
        )
    if window.end_ms < FOREVER:
        tx.check_horizon(loc, window.end_ms)


def refuse(tx: Transaction, ledger: ScoredLedger, gang: Gang, window: Window) -> NoRoomError:
    """Why a gang that `place` turned down does not fit, and when it would."""
    return _named(tx, tx.search(gang, ledger, partial(search.refuse, gang, window, tx.horizon_ms)))


def _named(tx: Transaction, found: Proposal) -> NoRoomError:
    return conflicts.naming(tx, cast(NoRoomError, found.refusal), found.in_the_way)


def _check_entitled(tx: Transaction, request: Request) -> None:
    tenants.priority_for(tx, request.gang.tenant, request.priority)
    if request.grace_ms and request.grace_ms > (longest_ms := tx.ledger(request.scope).policy.max_grace_ms):
        raise InvalidRequestError.at("grace", f"the pool's max_grace is {longest_ms / SECOND:g} seconds")
    if request.gang.members > tx.limits.max_reservation_members:
        limit = tx.limits.max_reservation_members
        raise InvalidRequestError.at("count", f"a reservation has at most {limit} members")


def check_deadline(deadline_ms: int, window: Window) -> None:
    if window.end_ms > deadline_ms:
        earliest_end = format_instant(window.end_ms)
        detail = f"The earliest that this can end is {earliest_end}; move the deadline, or ask for less."
        raise DeadlineUnreachableError(
            detail, earliest_end=earliest_end, earliest_start=format_instant(window.start_ms)
        )


def _learn(tx: Transaction, pool: str, groups: tuple[Group, ...]) -> None:
    record = tx.state.all(PoolWorkload).get(pool)
    known = record.workload if record else _NO_WORKLOAD
    if (learned := known.seeing(groups)) is not known:
        tx.put(PoolWorkload(pool, learned))
