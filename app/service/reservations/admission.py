"""Deciding a new reservation: now, later, from the queue, by eviction, or not at all."""

from msgspec.structs import replace

from app.errors import DeadlineUnreachableError, ForbiddenError, InvalidRequestError, NoRoomError, quoted
from app.ledger import refusal
from app.ledger.earliest import place_earliest
from app.ledger.ledger import Ledger
from app.ledger.model import Gang, Group, Hold, Window
from app.ledger.placement import place
from app.ledger.times import FOREVER, format_instant
from app.ledger.workload import Workload
from app.service import preemption, queue, tenants
from app.service.reservations import states
from app.service.transaction import CLAIM, Transaction
from app.store.records.cluster import PoolWorkload
from app.store.records.reservations import Ask, Reservation

_NO_WORKLOAD = Workload()
_KEPT_FOR_THE_HEAD = "The room that is free then is kept for the head of the queue; ask for less, or wait."


def admit(tx: Transaction, ask: Ask, bank: str | None = None) -> Reservation:
    """Book or queue what is asked, or raise the reason why not."""
    _check_entitled(tx, ask)
    ledger = tx.ledger(ask.pool, ask.priority)
    window = requested_window(tx, ask)
    if ask.end_ms is not None:
        ask = replace(ask, duration_ms=window.end_ms - window.start_ms, end_ms=None)
    hold = place(ledger, ask.gang, window) or _when_full(tx, ledger, ask, window)
    if ask.deadline_ms is not None:
        check_deadline(ask.deadline_ms, hold.window if hold else window)
    _learn(tx, ask.pool, ask.gang.groups)
    reservation = Reservation(ask.pool, ask.gang.tenant, tx.new_id(), ask, "queued", tx.now_ms, bank=bank)
    if hold is None:
        return queue.join(
            tx, replace(reservation, not_before_ms=ask.start_ms if window.start_ms > tx.now_ms else None)
        )
    head = tx.pool(ask.pool).line.head
    if head is not None and ask.priority > head.ask.priority:
        tx.state.unsettled.add(ask.pool)  # it may take what the head has claimed
    return states.book(tx, reservation, hold)


def requested_window(tx: Transaction, ask: Ask) -> Window:
    start_ms = tx.start_time(ask.start_ms)
    window = Window.lasting(start_ms, ask.duration_ms) if ask.end_ms is None else Window(start_ms, ask.end_ms)
    check_end(tx, window, "duration" if ask.end_ms is None else "end")
    return window


def check_end(tx: Transaction, window: Window, loc: str) -> None:
    if window.end_ms <= max(window.start_ms, tx.now_ms):
        raise InvalidRequestError.at(
            loc, f"it must end after {format_instant(max(window.start_ms, tx.now_ms))}"
        )
    if window.end_ms < FOREVER:
        tx.check_horizon(loc, window.end_ms)


def refuse(tx: Transaction, ledger: Ledger, gang: Gang, window: Window) -> NoRoomError:
    """Why a gang that `place` turned down does not fit, and when it would."""
    if hopeless := refusal.never(ledger, gang):
        return hopeless
    later = _later(tx, ledger, gang, window)
    earliest_ms = later.window.start_ms if later else None
    claim = ledger.holds.get(CLAIM)
    if claim is None or not claim.window.overlaps(window):
        return refusal.not_then(ledger, gang, window, earliest_ms)
    with ledger.supposing({CLAIM: None}):  # a claim may lie on top of holds, and would swell the shortfall
        if not place(ledger, gang, window):
            return refusal.not_then(ledger, gang, window, earliest_ms)
    error = refusal.not_then(ledger, gang, window, earliest_ms)
    return type(error)(_KEPT_FOR_THE_HEAD, **error.facts)


def _when_full(tx: Transaction, ledger: Ledger, ask: Ask, window: Window) -> Hold | None:
    """The hold for a request that does not fit as asked, or None if it is to wait in the queue."""
    if ask.when_full != "reject":
        if hopeless := refusal.never(ledger, ask.gang):
            raise hopeless
        if ask.when_full == "queue":
            return None
        if ask.when_full == "later":
            hold = _later(tx, ledger, ask.gang, window)
        else:
            hold = preemption.make_room(tx, ledger, ask, window)
        if hold is not None:
            return hold
    raise refuse(tx, ledger, ask.gang, window)


def _later(tx: Transaction, ledger: Ledger, gang: Gang, window: Window) -> Hold | None:
    hold = place_earliest(ledger, gang, window.start_ms, window.duration_ms)
    if hold is None:
        return None
    last_ms = hold.window.start_ms + (window.duration_ms or 0)
    return hold if last_ms <= tx.horizon_ms else None


def _check_entitled(tx: Transaction, ask: Ask) -> None:
    tenant = tenants.get(tx, ask.gang.tenant)
    if tenant.max_priority is not None and ask.priority > tenant.max_priority:
        raise ForbiddenError(f"Tenant {quoted(tenant.name)} may use priorities up to {tenant.max_priority}.")
    if ask.gang.members > tx.limits.max_reservation_members:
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
