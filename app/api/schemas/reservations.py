"""Reservations as replies show them."""

from typing import NotRequired

from typing_extensions import TypedDict

from app.api.schemas.affected import AffectedBooking
from app.api.schemas.fields import Figure, InstantText, Page, Previewed
from app.api.schemas.groups import Group, Placement, show_group, show_placement
from app.api.schemas.leases import Renewed
from app.api.schemas.problems import Problem, problem_of
from app.engine.transaction import Transaction
from app.errors import BerthError
from app.ledger.times import format_instant, instant_or_none, seconds_or_none
from app.records import reservations as records
from app.records.requests import OnNodeLoss, WhenFull
from app.records.reservations import ReservationState
from app.scheduler.refusal import Reason
from app.service import conflicts
from app.service.conflicts import Conflict
from app.service.queue_status import QueueReport, Turn
from app.service.reservations.states import shown_window


class Alternative(TypedDict):
    """One way to meet the request, as it was asked for."""

    groups: list[Group]
    """Its gang."""
    duration: Figure | None
    """In seconds; null if open-ended."""


class Reservation(Renewed, Previewed):
    """What was asked, and what was booked for it."""

    id: str | None
    """Null in a dry run."""
    name: str | None
    """The name that it was given."""
    state: ReservationState
    """`released`, `expired` and `preempted` are final."""
    pool: str
    """The pool that it is in."""
    tenant: str
    """Whom it is for."""
    user: str | None
    """The person that it is for."""
    degraded: bool
    """Whether it lacks room since a node failed, drained or shrank."""
    start: InstantText | None
    """The booked start; null while queued."""
    end: InstantText | None
    """The booked end; null while queued, or if open-ended."""
    placements: list[Placement]
    """One for each member. A scheduled reservation that is degraded lacks some."""
    groups: list[Group]
    """What was asked; of `alternatives`, the one that was booked, or the first while queued."""
    min_count: int | None
    """The fewest members that would do. `placements` has those that it was given."""
    min_duration: Figure | None
    """The fewest seconds that would do."""
    alternatives: list[Alternative]
    """Those that it may be booked as. A change of its size or length after booking leaves none."""
    alternative: int | None
    """The index of the one that was booked; null while queued, or if it had none."""
    labels: dict[str, str]
    """The labels that it was given."""
    requested_start: InstantText
    """The start that was asked for, or the time of the request."""
    duration: Figure | None
    """In seconds; null if open-ended. With `min_duration`: what was booked or, while queued, the most."""
    when_full: WhenFull
    """What it asked for if there was no room."""
    deadline: InstantText | None
    """When it had to end by."""
    queue_timeout: Figure | None
    """How many seconds it may wait."""
    ttl: Figure | None
    """How many seconds it lasts without a renewal."""
    priority: int
    """Higher is served first."""
    preemptible: bool
    """Whether it may be evicted."""
    grace: Figure
    """How many seconds of notice it gets, once active, before it is evicted."""
    preempt_at: InstantText | None
    """When it loses its room to a booking that evicts it; null if nothing does."""
    evicts: list[Conflict]
    """The bookings that were to be evicted when it was booked, up to 1,000."""
    on_node_loss: OnNodeLoss
    """What happens to members on a node that goes down."""
    expires_at: InstantText | None
    """When its ttl runs out unless it is renewed."""
    position: int | None
    """While queued: its place in the queue, from 1."""
    waiting_for: list[Reason] | None
    """While queued: what keeps it waiting. `queue` means that it fits, but for the claims of others."""
    turn: Turn | None
    """While it is queued, why it has that position."""
    estimated_start: InstantText | None
    """While queued: its earliest start around what is booked and every claim ahead; null if unknown."""
    created_at: InstantText
    """When it was asked for."""
    finished_at: InstantText | None
    """When it became final."""
    reason: str | None
    """Why it ended or is to be evicted, or why a queued request has become impossible."""
    exit_code: int | None
    """How its work ended, if its holder said so when releasing it."""
    bank: str | None
    """The slice bank whose block it is."""
    open_to: list[str] | None
    """For a parent: the tenants that may book inside it, with all beneath them."""
    within: str | None
    """The parent that it is inside."""
    series: str | None
    """The series of which it is an occurrence."""
    leaves: NotRequired[list[str]]
    """In the dry run of a change: the nodes that it would no longer be on."""
    inside: NotRequired[list[AffectedBooking]]
    """In the dry run of a change or a release: the bookings inside it that would move or end with it."""


class ReservationPage(Page):
    """A page of reservations."""

    items: list[Reservation]
    """In order of arrival."""


class BatchResult(TypedDict):
    """What one item would have been answered alone."""

    status: int
    """Its HTTP status."""
    reservation: NotRequired[Reservation]
    """If it succeeded."""
    problem: NotRequired[Problem]
    """If it was refused."""


class BatchResults(Previewed):
    """The answers to a batch."""

    results: list[BatchResult]
    """One for each item, in order."""


def show_refusal(error: BerthError) -> BatchResult:
    problem = problem_of(error)
    return {"status": problem["status"], "problem": problem}


def show_reservation(
    tx: Transaction,
    reservation: records.Reservation,
    report: QueueReport | None = None,
    *,
    dry_run: bool = False,
) -> Reservation:
    request, window, lease_ms = reservation.request, reservation.window, reservation.lease_ms
    if request.within:
        window = shown_window(tx, reservation)
    status = (report or QueueReport(tx)).of(reservation) if reservation.state == "queued" else None
    counts, lengths = request.count_range, request.duration_range
    return {
        "id": None if dry_run else reservation.id,
        "name": request.name,
        "state": reservation.state,
        "pool": reservation.pool,
        "tenant": reservation.tenant,
        "user": request.gang.user,
        "degraded": reservation.degraded,
        "start": None if window is None else format_instant(window.start_ms),
        "end": None if window is None else instant_or_none(window.end_ms),
        "placements": list(map(show_placement, reservation.placements, reservation.members)),
        "groups": [show_group(group, counts) for group in request.gang.groups],
        "min_count": counts.least if counts else None,
        "min_duration": seconds_or_none(lengths.least_ms) if lengths else None,
        "alternatives": [
            {"groups": list(map(show_group, one.groups)), "duration": seconds_or_none(one.duration_ms)}
            for one in request.alternatives
        ],
        "alternative": None if window is None else reservation.alternative,
        "labels": request.labels,
        "requested_start": format_instant(request.start_ms or reservation.created_ms),
        "duration": seconds_or_none(lengths.most_ms if lengths and window is None else request.duration_ms),
        "when_full": request.when_full,
        "deadline": instant_or_none(request.deadline_ms),
        "queue_timeout": seconds_or_none(request.queue_timeout_ms),
        "ttl": seconds_or_none(request.ttl_ms),
        "priority": request.priority,
        "preemptible": request.gang.preemptible,
        "grace": seconds_or_none(request.grace_ms) or 0,
        "preempt_at": instant_or_none(reservation.preempt_at_ms),
        "evicts": conflicts.show(tx.caller, reservation.evicts) if reservation.evicts else [],
        "on_node_loss": request.on_node_loss,
        "expires_at": None if lease_ms is None else format_instant(tx.state.uptime.instant(lease_ms)),
        "position": status.position if status else None,
        "waiting_for": status.waiting_for if status else None,
        "turn": status.turn if status else None,
        "estimated_start": instant_or_none(status.estimated_start_ms) if status else None,
        "created_at": format_instant(reservation.created_ms),
        "finished_at": instant_or_none(reservation.finished_ms),
        "reason": reservation.reason,
        "exit_code": reservation.exit_code,
        "bank": reservation.bank,
        "open_to": list(request.open_to) if request.open_to else None,
        "within": request.within.parent if request.within else None,
        "series": request.series,
    }
