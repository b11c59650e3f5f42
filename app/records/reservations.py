"""A request for capacity, and the reservation that came of it."""

from typing import ClassVar, Literal

from msgspec import field

from app.ledger.amounts import Amounts
from app.ledger.model import DEFAULT_POOL, Gang, Hold, Placement, Policy, Value, Window
from app.ledger.times import FOREVER
from app.records.base import STARTS, Booking, Due, Uptime
from app.records.parents import Site, Within
from app.scheduler.claims import Rank
from app.scheduler.proposal import Postponement

ReservationState = Literal["queued", "scheduled", "active", "released", "expired", "preempted"]
WhenFull = Literal["reject", "later", "queue", "preempt"]
OnNodeLoss = Literal["keep", "move"]


class Request(Value, frozen=True):
    """What was asked."""

    gang: Gang
    pool: str = DEFAULT_POOL
    name: str | None = None
    labels: dict[str, str] = {}
    start_ms: int | None = None
    duration_ms: int | None = None
    end_ms: int | None = None
    when_full: WhenFull = "reject"
    deadline_ms: int | None = None
    queue_timeout_ms: int | None = None
    ttl_ms: int | None = None
    priority: int = 0
    on_node_loss: OnNodeLoss = "keep"
    grace_ms: int = 0
    open_to: tuple[str, ...] = ()
    """The tenants that may book inside it."""
    within: Within | None = None
    series: str | None = None

    @property
    def scope(self) -> str:
        return self.pool if self.within is None else self.within.scope

    def rank(self, policy: Policy) -> Rank:
        evicts = self.when_full == "preempt" or (policy.auto_preempt and not self.gang.preemptible)
        return Rank(self.priority, self.duration_ms, self.gang.preemptible, evicts)


class Obstacle(Value, frozen=True):
    """Another booking, as it stood when it was in a request's way."""

    of: Literal["reservation", "dag"]
    id: str
    name: str | None
    tenant: str
    node: str
    window: Window


class Reservation(Booking, frozen=True):
    KIND: ClassVar[str] = "reservation"

    id: str
    request: Request = field(name="ask")
    """With `end_ms` turned into `duration_ms`."""
    state: ReservationState
    created_ms: int
    window: Window | None = None
    placements: tuple[Placement, ...] = ()
    degraded: bool = False
    lease_ms: int | None = None
    """The uptime at which its ttl runs out."""
    not_before_ms: int | None = None
    """While queued: the requested start, until that has come."""
    claim: Hold | None = None
    """At a head of the queue: the room that later requests must leave it."""
    finished_ms: int | None = None
    reason: str | None = None
    bank: str | None = None
    pod: str | None = None
    """The UID of the Kubernetes pod for which it holds room."""
    start_unknown: bool = False
    """Whether its claim waits for work that has no end."""
    preempt_at_ms: int | None = None
    """When its room is needed by a booking that evicts it. It holds nothing from then on."""
    evicts: tuple[Obstacle, ...] = ()
    postponed: Postponement | None = None
    site: Site | None = None
    """Of a parent, once something has been booked inside it."""

    @property
    def key(self) -> str:
        return self.id

    @property
    def retired_ms(self) -> int | None:
        return self.finished_ms

    @property
    def within(self) -> Within | None:
        return self.request.within

    @property
    def scope(self) -> str:
        return self.request.scope

    @property
    def user(self) -> str | None:
        return self.request.gang.user

    @property
    def gang(self) -> Gang:
        return self.request.gang

    @property
    def priority(self) -> int:
        return self.request.priority

    @property
    def hold(self) -> Hold | None:
        if self.window is None or self.finished_ms is not None or not self.placements:
            return None
        if self.preempt_at_ms is None:
            return self.request.gang.holding(self.window, self.placements)
        kept = Window(self.window.start_ms, self.preempt_at_ms)
        return self.request.gang.holding(kept, self.placements) if kept.start_ms < kept.end_ms else None

    @property
    def evicts_others(self) -> bool:
        return self.request.when_full == "preempt"

    @property
    def may_overrun(self) -> bool:
        return self.preempt_at_ms is not None

    @property
    def in_use(self) -> Amounts:
        hold = self.hold if self.state == "active" else None
        return hold.total() if hold else {}

    @property
    def wants_room(self) -> bool:
        return self.lacks_room or self.preempt_at_ms is not None or self.postponed is not None

    @property
    def lacks_room(self) -> bool:
        """Whether new room is sought for it, or for its lost members."""
        return self.degraded and (self.state == "scheduled" or self.request.on_node_loss == "move")

    @property
    def gives_up_ms(self) -> int:
        """When it has waited too long: past its queue timeout, or too late for its deadline."""
        request = self.request
        timed_out_ms = (
            FOREVER if request.queue_timeout_ms is None else self.created_ms + request.queue_timeout_ms
        )
        too_late_ms = (
            FOREVER if request.deadline_ms is None else request.deadline_ms - (request.duration_ms or 0) + 1
        )
        return min(timed_out_ms, too_late_ms)

    def due(self, uptime: Uptime) -> Due | None:
        if self.window is None:
            at_ms = min(self.gives_up_ms, self.not_before_ms or FOREVER)
        elif self.state == "scheduled" and not self.degraded and self.hold:
            return Due(self.window.start_ms, STARTS)
        else:
            lease_ends_ms = FOREVER if self.lease_ms is None else uptime.instant(self.lease_ms)
            at_ms = min(self.preempt_at_ms or self.window.end_ms, lease_ends_ms)
        return Due(at_ms) if at_ms < FOREVER else None
