"""Other bookings that a change would move or end, as a dry run lists them."""

from collections.abc import Iterable
from typing import Literal, cast

from typing_extensions import TypedDict

from app.engine.transaction import Transaction
from app.records.dags import Dag, Task
from app.records.reservations import Reservation


class AffectedBooking(TypedDict):
    """A booking that a change moves or ends. Its id, name, tenant and user are null to another tenant."""

    of: Literal["reservation", "dag"]
    """What kind of booking it is."""
    id: str | None
    """Its id."""
    name: str | None
    """The name that it was given."""
    tenant: str | None
    """Whom it is for."""
    user: str | None
    """The person that it is for."""
    state: str
    """Its state before the change."""


def inside(tx: Transaction, parents: Iterable[str]) -> list[Reservation | Dag]:
    """The reservations and DAGs in these parents, by arrival."""
    allotments = (
        allotment for parent in parents for allotment in tx.state.subpools.by_parent.get(parent, {}).values()
    )
    owners = [owner for allotment in allotments for owner in allotment.bookings if owner[0] != Task.KIND]
    owners.sort(key=lambda owner: owner[1])
    return [cast(Reservation | Dag, tx.state.get(owner)) for owner in owners]


def show(tx: Transaction, bookings: Iterable[Reservation | Dag]) -> list[AffectedBooking]:
    return [_show(tx, booking) for booking in bookings]


def _show(tx: Transaction, booking: Reservation | Dag) -> AffectedBooking:
    name = booking.options.name if isinstance(booking, Dag) else booking.request.name
    is_seen = tx.caller.sees(booking.tenant)
    return {
        "of": "dag" if isinstance(booking, Dag) else "reservation",
        "id": booking.id if is_seen else None,
        "name": name if is_seen else None,
        "tenant": booking.tenant if is_seen else None,
        "user": booking.user if is_seen else None,
        "state": booking.state,
    }
