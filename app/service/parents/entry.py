"""Who may book inside a parent, which parent a request means, and whether its window allows the work."""

from typing import TypeVar

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import (
    Finding,
    InsufficientCapacityError,
    InvalidRequestError,
    InvalidStateError,
    NoRoomError,
    NotFoundError,
    UnsatisfiableError,
    quoted,
    suggestion,
)
from app.ledger.amounts import CARD, GPU, GPU_MEMORY, Amounts
from app.ledger.cards import MIG
from app.ledger.ledger import Ledger
from app.ledger.model import DEFAULT_POOL, Window
from app.ledger.times import format_instant, instant_or_none
from app.records.base import Booking
from app.records.dags import DagOptions
from app.records.parents import Within
from app.records.requests import Request
from app.records.reservations import Reservation
from app.records.series import Series
from app.service import tenants
from app.service.parents import allotments

Asked = TypeVar("Asked", Request, DagOptions)


def check_request(tx: Transaction, request: Request) -> None:
    """What a parent cannot be, and what cannot be inside one."""
    if request.open_to:
        _check_parent(tx, request)
    elif request.gang.preemptible or request.when_full == "preempt":
        loc = "preemptible" if request.gang.preemptible else "when_full"
        raise InvalidRequestError.at(loc, "nothing is evicted inside a parent; leave this out")


def check_whole_cards(resources: Amounts) -> None:
    if resources.get(GPU, 0) % CARD or any(name == GPU_MEMORY or name.startswith(MIG) for name in resources):
        raise InvalidRequestError.at("resources", "a parent holds whole cards; ask for a whole `gpu`")


def _check_parent(tx: Transaction, request: Request) -> None:
    faults = {
        "preemptible": request.gang.preemptible and "a parent is firm",
        "alternatives": request.alternatives and "a parent has no alternatives",
        "when_full": request.when_full == "queue" and "a parent does not queue; use `later`",
        "within": request.within and "a parent cannot be inside another",
    }
    for position, name in enumerate(request.open_to):
        if name not in tx.state.tenants:
            hint = suggestion(name, tenants.visible(tx))
            raise InvalidRequestError.at(f"open_to.{position}", f"there is no tenant {quoted(name)}{hint}")
    if findings := [Finding(loc, message) for loc, message in faults.items() if message]:
        raise InvalidRequestError(findings)
    for group in request.gang.groups:
        check_whole_cards({} if group.demand.exclusive else dict(group.demand.resources))


def enter(tx: Transaction, asked: Asked, tenant: str) -> Asked:
    """The request, with the pool and the present allotment of the parent or the series that it names."""
    if asked.within is None:
        return asked
    parent = _find(tx, asked.within.parent, tenant, tx.start_time(asked.start_ms))
    if asked.pool not in (DEFAULT_POOL, parent.pool):
        raise InvalidRequestError.at("pool", f"the parent is in pool {quoted(parent.pool)}; leave this out")
    allotment = allotments.follow(tx, parent)
    allotments.check_settled(tx, parent)
    return replace(asked, pool=parent.pool, within=Within(parent.id, allotment.number))


def parent_or_own(tx: Transaction, key: str, tenant: str, *, may_be_own: bool) -> Within:
    """For pods: a parent, or a plain reservation of their tenant, which gets a ledger as a parent does."""
    found = _named(tx, key)
    is_own = found is not None and may_be_own and found.tenant == tenant
    if found is None or not (is_own or tx.is_open_to(found.open_to, [tenant])):
        raise NotFoundError(f"No reservation or series {quoted(key)} is open to this namespace.")
    if found.open_to:
        return Within(key)
    own = _occurrence(tx, found, tx.now_ms) if isinstance(found, Series) else found
    if own.state not in ("scheduled", "active"):
        raise InvalidStateError(f"Reservation {quoted(key)} is {own.state}.", state=own.state)
    if own.bank or own.pod or own.pod_gang or own.within:
        raise InvalidStateError(
            f"Reservation {quoted(key)} is a bank's, is other pods', or is inside a parent.", state=own.state
        )
    for member in own.placements:
        check_whole_cards({} if member.exclusive else member.granted)
    allotments.follow(tx, own)
    return Within(own.id)


def open_to(tx: Transaction, record_type: type[Booking], tenant: str) -> list[str]:
    """The ids of the live parents, or series of them, that are open to a tenant which the caller sees."""
    parents = tx.state.parents if record_type is Reservation else tx.state.all(record_type)
    found = [key for key, parent in parents.items() if tx.is_open_to(parent.open_to, [tenant])]
    return found if tx.caller.sees(tenant) else []


def outside(ledger: Ledger, window: Window, earliest_ms: int | None) -> NoRoomError:
    """The refusal of a window that does not lie in the parent's."""
    start_ms, end_ms = ledger.span
    if ledger.spans(Window.lasting(max(window.start_ms, start_ms), window.duration_ms)):
        detail = f"It cannot start before its parent, at {format_instant(start_ms)}; ask for a later start."
        earliest_start = instant_or_none(earliest_ms)
        return InsufficientCapacityError(detail, reasons=[], closest=None, earliest_start=earliest_start)
    detail = f"It would pass the end of its parent, at {format_instant(end_ms)}; ask for less time."
    return UnsatisfiableError(
        detail, reasons=[], closest=None, earliest_start=None, latest_end=format_instant(end_ms)
    )


def _named(tx: Transaction, key: str) -> Reservation | Series | None:
    return tx.state.all(Series).get(key) or tx.find(Reservation, key) or tx.find(Series, key)


def _find(tx: Transaction, key: str, tenant: str, start_ms: int) -> Reservation:
    found = _named(tx, key)
    if found is None or not (found.tenant == tenant or tx.is_open_to(found.open_to, [tenant])):
        raise NotFoundError(f"No reservation or series {quoted(key)} is open to tenant {quoted(tenant)}.")
    if not (found.open_to or (isinstance(found, Reservation) and found.is_parent)):
        raise InvalidRequestError.at("within", f"this {found.KIND} has no `open_to`, so it is no parent")
    if isinstance(found, Series):
        return _occurrence(tx, found, start_ms)
    if found.finished_ms is not None:
        raise InvalidStateError(f"The parent reservation is {found.state}; name another.", state=found.state)
    return found


def _occurrence(tx: Transaction, series: Series, start_ms: int) -> Reservation:
    """The one at that instant, or else the next. Of several that overlap, the one that began last."""
    live = tx.state.occurrences.get(series.id, {}).values()
    windows = [(one.window, one.id) for one in live if one.window and one.window.end_ms > start_ms]
    begun = [entry for entry in windows if entry[0].start_ms <= start_ms]
    if not windows:
        detail = f"The series has no occurrence at or after {format_instant(start_ms)}."
        raise InvalidStateError(detail, state=series.state)
    return tx.state.reservations[(max(begun) if begun else min(windows))[1]]
