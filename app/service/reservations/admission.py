"""Deciding a new reservation: now, later, from the queue, by eviction, or not at all."""

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import DeadlineUnreachableError, InvalidRequestError, NoRoomError
from app.ledger.model import Gang, Group, Hold, Window
from app.ledger.times import FOREVER, format_instant
from app.records.cluster import PoolWorkload
from app.records.reservations import Request, Reservation
from app.scheduler import refusal
from app.scheduler.earliest import place_earliest
from app.scheduler.placement import place
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.scoring.workload import Workload
from app.service import durations, preemption, queue, tenants
from app.service.reservations import states

_NO_WORKLOAD = Workload()
_KEPT_FOR_THE_HEAD = "The room that is free then is kept for the head of the queue; ask for less, or wait."


def admit(tx: Transaction, request: Request, bank: str | None = None) -> Reservation:
    """Book or queue what is asked, or raise the reason why not."""
    _check_entitled(tx, request)
    ledger = tx.ledger(request.pool, tx.claims(request.pool, request.priority))
    request = durations.with_default(tx, request)
    window = requested_window(tx, request)
    if request.end_ms is not None:
        request = replace(request, duration_ms=window.end_ms - window.start_ms, end_ms=None)
    hold = place(ledger, request.gang, window) or _when_full(tx, ledger, request, window)
    if request.deadline_ms is not None:
        check_deadline(request.deadline_ms, hold.window if hold else window)
    _learn(tx, request.pool, request.gang.groups)
    reservation = Reservation(
        request.pool, request.gang.tenant, tx.new_id(), request, "queued", tx.now_ms, bank=bank
    )
    if hold is None:
        return queue.join(
            tx, replace(reservation, not_before_ms=request.start_ms if window.start_ms > tx.now_ms else None)
        )
    head = tx.pool(request.pool).pending.head
    if head is not None and request.priority > head.priority:
        tx.state.dirty_pools.add(request.pool)  # it may take what the head has claimed
    return states.book(tx, reservation, hold)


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
        durations.check(tx, request.pool, window, loc)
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
    if hopeless := refusal.unsatisfiable(ledger, gang):
        return hopeless
    later = _later(tx, ledger, gang, window)
    earliest_ms = later.window.start_ms if later else None
    with ledger.simulate(dict.fromkeys(ledger.claims)):  # a claim may lie on holds, and swell the shortfall
        if not (ledger.claims and place(ledger, gang, window)):
            return refusal.insufficient(ledger, gang, window, earliest_ms)
    error = refusal.insufficient(ledger, gang, window, earliest_ms)
    return type(error)(_KEPT_FOR_THE_HEAD, **error.facts)


def _when_full(tx: Transaction, ledger: ScoredLedger, request: Request, window: Window) -> Hold | None:
    """The hold for a request that does not fit as asked, or None if it is to wait in the queue."""
    if request.when_full != "reject":
        if hopeless := refusal.unsatisfiable(ledger, request.gang):
            raise hopeless
        if spent := refusal.over_budget(ledger, request.gang, window):
            raise spent
        if request.when_full == "queue":
            return None
        if request.when_full == "later":
            hold = _later(tx, ledger, request.gang, window)
        else:
            hold = preemption.make_room(tx, ledger, request, window)
        if hold is not None:
            return hold
    raise refuse(tx, ledger, request.gang, window)


def _later(tx: Transaction, ledger: ScoredLedger, gang: Gang, window: Window) -> Hold | None:
    hold = place_earliest(ledger, gang, window.start_ms, window.duration_ms)
    if hold is None:
        return None
    last_ms = hold.window.start_ms + (window.duration_ms or 0)
    return hold if last_ms <= tx.horizon_ms else None


def _check_entitled(tx: Transaction, request: Request) -> None:
    tenants.priority_for(tx, request.gang.tenant, request.priority)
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
