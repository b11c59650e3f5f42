"""The bookings that stand in a request's way, or that it evicts, as the caller may see them."""

from collections.abc import Iterable
from typing import Literal, cast

from typing_extensions import TypedDict

from app.engine.caller import Caller
from app.engine.transaction import Transaction
from app.errors import NoRoomError
from app.ledger.account_book import CLAIM
from app.ledger.ledger import Owner
from app.ledger.times import format_instant, instant_or_none
from app.records.dags import Dag, Task
from app.records.reservations import Obstacle, Reservation
from app.scheduler.proposal import Proposal

MOST_CONFLICTS = 20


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
    start: str
    """When its hold there begins."""
    end: str | None
    """When its hold there ends; null if it is open-ended."""


def obstacles(tx: Transaction, holds: Iterable[tuple[Owner, str]]) -> list[Obstacle]:
    """The bookings behind these holds and claims. One that has ended since the search is left out."""
    found = []
    for (kind, key), node in holds:
        booking = tx.state.get((Reservation.KIND if kind == CLAIM else kind, key))
        if isinstance(booking, Task) and booking.window:
            dag = tx.state.all(Dag)[booking.dag]
            found.append(Obstacle("dag", dag.id, dag.options.name, dag.tenant, node, booking.window))
        elif isinstance(booking, Reservation) and (hold := booking.hold or tx.claim_of(booking)):
            window = hold.window._replace(start_ms=hold.window.start_ms or tx.now_ms)
            found.append(Obstacle("reservation", key, booking.request.name, booking.tenant, node, window))
    return found


def show(caller: Caller, some: Iterable[Obstacle]) -> list[Conflict]:
    return [
        Conflict(
            of=one.of,
            id=one.id if caller.sees(one.tenant) else None,
            name=one.name if caller.sees(one.tenant) else None,
            node=one.node,
            start=format_instant(one.window.start_ms),
            end=instant_or_none(one.window.end_ms),
        )
        for one in some
    ]


def refusal(tx: Transaction, found: Proposal) -> NoRoomError:
    """That of a search which found no room."""
    return naming(tx, cast(NoRoomError, found.refusal), found.in_the_way)


def naming(tx: Transaction, error: NoRoomError, holds: Iterable[tuple[Owner, str]]) -> NoRoomError:
    """The refusal, with the bookings behind these holds as its `conflicts`."""
    conflicts = show(tx.caller, obstacles(tx, holds)[:MOST_CONFLICTS])
    return type(error)(error.detail, **error.facts | {"conflicts": conflicts})
