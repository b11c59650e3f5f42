"""A reservation: what was asked, and what came of it."""

from collections.abc import Container, Iterable, Sequence
from typing import ClassVar, Literal

from msgspec import field
from msgspec.structs import replace

from app.ledger.model import Gang, Hold, Placement, Value, Window
from app.ledger.times import FOREVER
from app.records.base import STARTS, Due, Uptime
from app.records.parents import Allotment, Within
from app.records.requests import Request
from app.records.waiters import Queueable, Waiter
from app.scheduler.proposal import Postponement

ReservationState = Literal["queued", "scheduled", "active", "released", "expired", "preempted"]


class Obstacle(Value, frozen=True):
    """Another booking, as it stood when it was in a request's way."""

    of: Literal["reservation", "dag"]
    id: str
    name: str | None
    tenant: str
    node: str
    window: Window
    open_to: tuple[str, ...] = ()


class PodGang(Value, frozen=True):
    """The Kubernetes Job, or the gated pods, that a reservation is for."""

    key: str
    anchor: str
    """The UID of the Job, or of the newest pod. A replica that has not heard of it leaves this alone."""
    digest: str
    """Of what they asked for."""
    generation: int = 0
    """The Job's, when it asked."""
    length_ms: int | None = None
    """The length that they stated, without their grace."""
    pods: dict[str, int] = {}
    """By UID, the last pod that each member was given to. Replicas agree through this."""
    is_stopping: bool = False


class Reservation(Queueable, frozen=True):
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
    finished_ms: int | None = None
    reason: str | None = None
    exit_code: int | None = None
    bank: str | None = None
    pod: str | None = None
    """The UID of the Kubernetes pod for which it holds room."""
    pod_gang: PodGang | None = None
    preempt_at_ms: int | None = None
    """When its room is needed by a booking that evicts it. It holds nothing from then on."""
    evicts: tuple[Obstacle, ...] = ()
    postponed: Postponement | None = None
    allotment: Allotment | None = field(default=None, name="site")
    """Of a parent, once something has been booked inside it."""
    member_numbers: tuple[int, ...] = ()
    """See `members`. Empty while they are 0, 1, 2 and so on."""
    numbers_used: int = 0
    """Member numbers below this are never given again."""
    is_late: bool = False
    """Its start came while it lacked room, so a flexible request now takes less if that fits."""

    @property
    def key(self) -> str:
        return self.id

    @property
    def owner(self) -> tuple[str, str]:
        return self.KIND, self.id

    @property
    def retired_ms(self) -> int | None:
        return self.finished_ms

    @property
    def open_to(self) -> tuple[str, ...]:
        return self.request.open_to

    @property
    def is_parent(self) -> bool:
        """It is open to others, or its tenant's pods have run in it."""
        return bool(self.request.open_to) or self.allotment is not None

    @property
    def within(self) -> Within | None:
        return self.request.within

    @property
    def scope(self) -> str:
        within = self.request.within
        return self.request.pool if within is None else within.scope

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
    def waiter(self) -> Waiter | None:
        if self.state != "queued":
            return None
        return Waiter(self.request, (int(self.id, 16), 0), self.created_ms, self.not_before_ms)

    @property
    def hold(self) -> Hold | None:
        window, gang = self.window, self.request.gang
        if window is None or self.finished_ms is not None or not self.placements:
            return None
        if self.preempt_at_ms is not None:
            if self.preempt_at_ms <= window.start_ms:
                return None
            window = Window(window.start_ms, self.preempt_at_ms)
        return gang.holding(window, self.placements)

    @property
    def members(self) -> Sequence[int]:
        """The number of each placement, and then of each member that lacks one."""
        return self.member_numbers or range(self.request.gang.members)

    @property
    def next_member(self) -> int:
        return max(self.numbers_used, max(self.members) + 1)

    def numbered(self, numbers: Iterable[int]) -> "Reservation":
        return replace(self, member_numbers=tuple(numbers), numbers_used=self.next_member)

    def without_room_on(self, nodes: Container[str]) -> "Reservation":
        """Its members there lose their placements, and keep their numbers."""
        placed = zip(self.members, self.placements, strict=False)
        kept = {number: placement for number, placement in placed if placement.node not in nodes}
        numbers = (*kept, *(number for number in self.members if number not in kept))
        return replace(self, placements=tuple(kept.values()), member_numbers=numbers)

    @property
    def evicts_others(self) -> bool:
        return self.request.when_full == "preempt"

    @property
    def may_overrun(self) -> bool:
        return self.preempt_at_ms is not None

    @property
    def is_charged(self) -> bool:
        return self.state == "active"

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
        ends_by_ms = request.ends_by_ms
        return min(timed_out_ms, FOREVER if ends_by_ms == FOREVER else ends_by_ms - request.shortest_ms + 1)

    @property
    def may_become_late(self) -> bool:
        waits = self.state == "scheduled" and self.degraded and self.preempt_at_ms is None
        return waits and self.request.is_flexible and not self.is_late

    def due(self, uptime: Uptime) -> Due | None:
        if self.window is None:
            at_ms = min(self.gives_up_ms, self.not_before_ms or FOREVER)
        elif self.state == "scheduled" and (self.may_become_late if self.degraded else self.hold):
            return Due(self.window.start_ms, STARTS)
        else:
            lease_ends_ms = FOREVER if self.lease_ms is None else uptime.instant(self.lease_ms)
            at_ms = min(self.preempt_at_ms or self.window.end_ms, lease_ends_ms)
        return Due(at_ms) if at_ms < FOREVER else None
