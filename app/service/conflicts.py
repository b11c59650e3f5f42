"""The bookings that stand in a request's way, or that it evicts, as the caller may see them."""

from collections.abc import Iterable, Set
from typing import Annotated, Literal

from pydantic import WithJsonSchema
from typing_extensions import TypedDict

from app.engine.caller import Caller
from app.engine.transaction import Transaction
from app.errors import NoRoomError, RejectedHoldError
from app.ledger.ledger import Owner
from app.ledger.model import Window
from app.ledger.times import format_instant, instant_or_none
from app.records.base import Booking
from app.records.dags import Dag, Task
from app.records.reservations import Obstacle, Reservation
from app.records.waiters import Queueable
from app.scheduler.claims import claimant
from app.scheduler.proposal import Proposal

MOST_CONFLICTS = 20
_Instant = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]


class Conflict(TypedDict):
    """A booking that holds, or has claimed, room that a request needs."""

    of: Literal["reservation", "dag"]
    """What kind of booking it is."""
    id: str | None
    """Null if the caller may not see it."""
    name: str | None
    """Null if it has none, or the caller may not see it."""
    node: str
    """The node on which it is in the way."""
    start: _Instant
    """When its hold there begins."""
    end: _Instant | None
    """When its hold there ends; null if it is open-ended."""


def obstacles(tx: Transaction, holds: Iterable[tuple[Owner, str]]) -> list[Obstacle]:
    """The bookings behind these holds and claims. One that has ended since the search is left out."""
    found = []
    for owner, node in holds:
        booking = tx.state.get(claimant(owner))
        if not isinstance(booking, Booking):
            continue
        hold = booking.hold or (tx.claim_of(booking) if isinstance(booking, Queueable) else None)
        if hold is None:
            continue
        window = hold.window if hold.window.start_ms else Window(tx.now_ms, hold.window.end_ms)
        if isinstance(booking, Task):
            dag = tx.state.all(Dag)[booking.dag]
            found.append(Obstacle("dag", dag.id, dag.options.name, dag.tenant, node, window))
        elif isinstance(booking, Reservation):
            name, open_to = booking.request.name, booking.open_to
            found.append(Obstacle("reservation", booking.id, name, booking.tenant, node, window, open_to))
        else:  # the block that a bank waits for has no id yet
            found.append(Obstacle("reservation", "", booking.key, booking.tenant, node, window))
    return found


def show(caller: Caller, some: Iterable[Obstacle], lineage: Set[str] = frozenset()) -> list[Conflict]:
    """A parent is named to those that it is open to, which `lineage` tells."""
    return [
        Conflict(
            of=one.of,
            id=one.id if is_seen and one.id else None,
            name=one.name if is_seen else None,
            node=one.node,
            start=format_instant(one.window.start_ms),
            end=instant_or_none(one.window.end_ms),
        )
        for one in some
        for is_seen in [caller.sees(one.tenant) or not lineage.isdisjoint(one.open_to)]
    ]


def lineage(tx: Transaction) -> set[str]:
    """The caller's tenants, and all above them."""
    return {name for tenant in tx.caller.tenants for name in tx.state.tenant_tree.path(tenant)}


def refusal(tx: Transaction, found: Proposal) -> NoRoomError:
    """That of a search which found no room. One made off the writer may have answered another question."""
    if found.refusal is None:
        return RejectedHoldError("the booking changed while room was sought")
    return naming(tx, found.refusal, found.in_the_way)


def naming(tx: Transaction, error: NoRoomError, holds: Iterable[tuple[Owner, str]]) -> NoRoomError:
    """The refusal, with the bookings behind these holds as its `conflicts`."""
    some, names = obstacles(tx, holds)[:MOST_CONFLICTS], lineage(tx)
    error = error.adding(conflicts=show(tx.caller, some, names))
    if parent := next((one for one in some if not names.isdisjoint(one.open_to)), None):
        return error.adding(
            f"Reservation {parent.id} is in the way and is open to you; book inside it with `within`."
        )
    return error
