"""Summaries: what a picture of a pool needs, in one reply."""

from typing import Literal

from typing_extensions import TypedDict

from app.api.schemas import reservations
from app.api.schemas.fields import InstantText, Numbers, Page
from app.ledger.amounts import GPU_MEMORY, to_numbers
from app.ledger.cards import cards_under
from app.ledger.model import Hold, NodeSpec, NodeState
from app.ledger.times import format_instant, instant_or_none
from app.records.dags import Task
from app.records.reservations import Reservation

ConcernKind = Literal["down", "overcommitted", "degraded", "overdue", "late", "draining"]


class Peak(TypedDict):
    """The most that is held of a resource."""

    share: float
    """Of all that the pool has."""
    at: InstantText
    """When that is first reached."""


class PoolLoad(TypedDict):
    """How full a pool is, now and over a window. Shares are of all its nodes, with bandwidth as `membw`."""

    start: InstantText
    """Now."""
    end: InstantText
    """The end of the window."""
    held: dict[str, float]
    """The share of each resource that is held now."""
    offline: dict[str, float]
    """The share that is not held, but is on nodes that are draining or down."""
    peaks: dict[str, list[float]]
    """The highest share that is held in each of `points` equal parts of the window."""
    highest: dict[str, Peak]
    """For each resource of which anything is held in the window."""


class NodeSummary(TypedDict):
    """A node, and how full it is now."""

    name: str
    """Its name."""
    state: NodeState
    """Only a ready node takes new work."""
    overcommitted: bool
    """Whether it has shrunk below what it holds."""
    labels: dict[str, str]
    """What selectors match."""
    capacity: Numbers
    """What it has."""
    held: dict[str, float]
    """What is held over what it offers, with bandwidth as one `membw`. Cards that are not usable count."""
    cards: list[float]
    """The share of each GPU card that is held."""
    unusable_cards: list[int]
    """The indexes of those that take nothing new."""


class NodeSummaryPage(Page):
    """A page of node summaries."""

    items: list[NodeSummary]
    """By name."""


class QueueFront(TypedDict):
    """The front of a pool's queue."""

    items: list[reservations.Reservation]
    """By `position`."""


class Span(TypedDict):
    """What one reservation or DAG task holds on one node."""

    id: str
    """The reservation's id, or the DAG's."""
    task: str | None
    """The task's id; null for a reservation."""
    name: str | None
    """The name of the reservation, of its slice bank, or of the DAG."""
    tenant: str
    """Whom it is for."""
    user: str | None
    """The person that it is for."""
    kind: str
    """`reservation`, `task`, `block` (of a slice bank) or `pod`."""
    state: str
    """The state of the reservation or task."""
    start: InstantText
    """When the hold begins."""
    end: InstantText | None
    """When it ends; null if open-ended."""
    granted: Numbers
    """What its members on this node hold in all."""
    gpu_indexes: list[int]
    """The cards of this node that it holds, whole or in part."""
    preemptible: bool
    """Whether it may be evicted."""
    share: float
    """The largest share that this is of any of the node's resources."""
    exclusive: bool
    """Whether it takes the whole node."""
    degraded: bool
    """Whether it is a reservation that has lost room."""


class NodeHold(Span):
    """What one reservation or DAG task holds on a named node."""

    node: str
    """The node's name."""


class Holds(TypedDict):
    """What holds some nodes."""

    total: int
    """How many holds match. A booking counts once for each node."""
    items: list[NodeHold]
    """The earliest `limit` of them."""


class TimelineRow(TypedDict):
    """One node over the window."""

    node: str
    """Its name."""
    state: NodeState
    """Its state now."""
    spans: list[Span]
    """The holds that the caller may see, earliest first, and at most 200."""
    omitted: int
    """How many more such holds there are."""
    peaks: list[float]
    """The highest share held of any resource, by anyone, in 96 equal parts of the window from `now` on."""


class Timeline(TypedDict):
    """Some rows of a pool's timeline."""

    now: InstantText
    """The ledger's time. Holds that ended before it are gone."""
    total: int
    """How many nodes match."""
    items: list[TimelineRow]
    """From `offset` on, by name, with numbers in names compared as numbers."""


class Concern(TypedDict):
    """Something that an operator should know."""

    kind: ConcernKind
    """What is wrong."""
    of: Literal["node", "reservation", "dag"]
    """What it is wrong with."""
    id: str
    """The node's name, or the id of the reservation or DAG."""
    name: str | None
    """The name of the reservation or DAG."""
    pool: str
    """The pool that it is in."""


class Attention(TypedDict):
    """What is under way and what is wrong, among all nodes and the bookings that the caller may see."""

    reservations: dict[str, int]
    """How many live reservations are in each state."""
    dags: dict[str, int]
    """How many live DAGs are in each state."""
    counts: dict[ConcernKind, int]
    """How many concerns there are of each kind."""
    concerns: list[Concern]
    """Gravest kind first, and at most `limit` of each."""


def show_span(booking: Reservation | Task, name: str | None, hold: Hold, spec: NodeSpec) -> Span:
    here = [placement for placement in hold.placements if placement.node == spec.name]
    granted = Hold(hold.window, tuple(here)).total()
    capacity = {
        resource: units for resource, units in spec.capacity.items() if units and resource != GPU_MEMORY
    }
    return {
        "id": booking.topic,
        "task": booking.spec.id if isinstance(booking, Task) else None,
        "name": name,
        "tenant": booking.tenant,
        "user": booking.user,
        "kind": _kind_of(booking),
        "state": booking.state,
        "start": format_instant(hold.window.start_ms),
        "end": instant_or_none(hold.window.end_ms),
        "granted": to_numbers(granted.items()),
        "gpu_indexes": sorted({card for one in here if not one.unnamed for card in cards_under(one)}),
        "preemptible": hold.preemptible,
        "share": max((granted.get(resource, 0) / units for resource, units in capacity.items()), default=0),
        "exclusive": any(placement.exclusive for placement in here),
        "degraded": isinstance(booking, Reservation) and booking.degraded,
    }


def _kind_of(booking: Reservation | Task) -> str:
    if isinstance(booking, Task):
        return "task"
    return "block" if booking.bank else "pod" if booking.pod else "reservation"
