"""Who may book inside a parent, which parent a request means, and whether its window allows the work."""

from typing import TypeVar

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import (
    InsufficientCapacityError,
    InvalidRequestError,
    InvalidStateError,
    NoRoomError,
    NotFoundError,
    UnsatisfiableError,
    quoted,
    suggestion,
)
from app.ledger.model import DEFAULT_POOL, Window
from app.ledger.times import format_instant
from app.records.dags import DagOptions
from app.records.parents import Within
from app.records.reservations import Request, Reservation
from app.records.series import Series
from app.service import tenants
from app.service.parents import sites

Asked = TypeVar("Asked", Request, DagOptions)


def check_guests(tx: Transaction, open_to: tuple[str, ...]) -> None:
    for position, name in enumerate(open_to):
        if name not in tx.state.tenants:
            hint = suggestion(name, tenants.visible(tx))
            raise InvalidRequestError.at(f"open_to.{position}", f"there is no tenant {quoted(name)}{hint}")


def enter(tx: Transaction, asked: Asked, tenant: str) -> Asked:
    """The request, with the pool and the present site of the parent or the series that it names."""
    if asked.within is None:
        return asked
    parent = _find(tx, asked.within.parent, tenant, tx.start_time(asked.start_ms))
    if asked.pool not in (DEFAULT_POOL, parent.pool):
        raise InvalidRequestError.at("pool", f"the parent is in pool {quoted(parent.pool)}; leave this out")
    site = sites.follow(tx, parent)
    sites.check_settled(tx, parent)
    return replace(asked, pool=parent.pool, within=Within(parent.id, site.number))


def open_to(tx: Transaction, tenant: str) -> list[str]:
    """The ids of the live parents that are open to a tenant which the caller sees."""
    parents = tx.state.parents.values() if tx.caller.sees(tenant) else ()
    return [parent.id for parent in parents if tx.lets_in(parent.open_to, [tenant])]


def first_start(tx: Transaction, scope: str, window: Window, *, keeps_end: bool) -> Window:
    """The earliest window for work that may wait until its parent begins."""
    start_ms = max(window.start_ms, tx.ledger(scope).span.start_ms)
    if keeps_end:
        return window._replace(start_ms=start_ms) if start_ms < window.end_ms else window
    return Window.lasting(start_ms, window.duration_ms)


def check_window(tx: Transaction, scope: str, window: Window) -> None:
    """Refuse a window that does not lie in the parent's."""
    ledger = tx.ledger(scope)
    if ledger.spans(window):
        return
    later = first_start(tx, scope, window, keeps_end=False)
    if not ledger.spans(later):
        raise past_the_end(ledger.span)
    start = format_instant(later.start_ms)
    detail = f"The parent reservation begins at {start}; ask for that start, or set `when_full` to `later`."
    raise InsufficientCapacityError(detail, reasons=[], closest=None, earliest_start=start, conflicts=[])


def past_the_end(span: Window) -> NoRoomError:
    end = format_instant(span.end_ms)
    detail = f"This would pass the end of the parent reservation, at {end}; ask for less time."
    return UnsatisfiableError(detail, reasons=[], closest=None, earliest_start=None, latest_end=end)


def plan_too_long(span: Window, end_ms: int) -> NoRoomError:
    """A plan is not proven to be the shortest, so this is not `unsatisfiable`."""
    end, earliest_end = format_instant(span.end_ms), format_instant(end_ms)
    detail = f"The parent reservation ends at {end}, and the earliest end that Berth finds is {earliest_end}."
    return InsufficientCapacityError(
        detail, reasons=[], closest=None, earliest_start=None, earliest_end=earliest_end, latest_end=end
    )


def _find(tx: Transaction, key: str, tenant: str, start_ms: int) -> Reservation:
    found = tx.state.all(Series).get(key) or tx.find(Reservation, key) or tx.find(Series, key)
    if found is None or not (found.tenant == tenant or tx.lets_in(found.open_to, [tenant])):
        raise NotFoundError(f"No reservation or series {quoted(key)} is open to tenant {quoted(tenant)}.")
    if not found.open_to:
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
