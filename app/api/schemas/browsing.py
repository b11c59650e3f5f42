"""Replies for people who browse bookings."""

from typing import Literal

from typing_extensions import TypedDict

from app.api.schemas.dags import DagSummary
from app.api.schemas.events import Event
from app.api.schemas.fields import InstantText
from app.api.schemas.problems import Problem
from app.api.schemas.reservations import Reservation
from app.ledger.times import format_instant
from app.records.dags import Dag
from app.service import losses


class ReservationSearch(TypedDict):
    """Some of the reservations that match."""

    total: int
    """How many match."""
    items: list[Reservation]
    """From `offset` on."""


class DagSearch(TypedDict):
    """Some of the DAGs that match."""

    total: int
    """How many match."""
    items: list[DagSummary]
    """From `offset` on."""


class Obstacle(TypedDict):
    """Why a reservation does not start."""

    problem: Problem | None
    """The refusal that it would meet, with its `conflicts`; null if nothing is in its way."""


class Displaced(TypedDict):
    """A reservation or a DAG's task that had to leave a node."""

    of: Literal["reservation", "dag"]
    """What kind of booking it is."""
    id: str
    """The id of the reservation or DAG."""
    name: str | None
    """Its name, or that of its slice bank."""
    task: str | None
    """The task's id; null for a reservation."""
    tenant: str
    """Whom it is for."""
    fate: losses.LatestFate
    """What became of it then. A task that was running is `retried` or has `failed`."""
    time: InstantText
    """When."""
    state: str
    """The state that the reservation or DAG is in now."""
    degraded: bool
    """Whether it still lacks room."""


class NodeDetail(TypedDict):
    """What a node's own page adds."""

    cards: list[float]
    """The share of each GPU card that is held."""
    total: int
    """How many of the caller's bookings and tasks were displaced since it was last ready."""
    displaced: list[Displaced]
    """The first `limit` of them."""


class History(TypedDict):
    """The latest events."""

    items: list[Event]
    """Newest first."""
    more: bool
    """Whether there are earlier ones."""


def show_displaced(one: losses.Displaced) -> Displaced:
    booking = one.booking
    return {
        "of": "dag" if isinstance(booking, Dag) else "reservation",
        "id": booking.id,
        "name": booking.options.name if isinstance(booking, Dag) else booking.request.name or booking.bank,
        "task": one.task,
        "tenant": booking.tenant,
        "fate": one.fate,
        "time": format_instant(one.time_ms),
        "state": booking.state,
        "degraded": booking.finished_ms is None
        and (booking.blocked if isinstance(booking, Dag) else booking.degraded),
    }
