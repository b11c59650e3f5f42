"""What all records, and all bookings, have in common."""

from typing import ClassVar, Literal, NamedTuple

from app.ledger.amounts import Amounts
from app.ledger.model import Gang, Hold, Value
from app.records.parents import Within

ENDS, STARTS = range(2)
"""Of two things due at one instant, an end runs before a start."""
ID_BITS_PER_MS = 20
"""An id is its time of arrival, followed by a counter of this many bits."""
Fate = Literal["moved", "degraded"]
"""What a change of its node has done to a booking."""


class Due(NamedTuple):
    at_ms: int
    phase: int = ENDS


class Uptime(Value, frozen=True):
    """A clock that stands still while Berth is down. Leases and heartbeats are measured on it."""

    paused_ms: int = 0
    resumed_ms: int = 0

    def reading(self, instant_ms: int) -> int:
        """What this clock showed at an instant since the last outage began."""
        return max(instant_ms, self.resumed_ms) - self.paused_ms

    def instant(self, reading_ms: int) -> int:
        """When this clock will show a reading, if Berth stays up."""
        return reading_ms + self.paused_ms


class Head(NamedTuple):
    """The ledger's one head row. Whoever has locked it is the writer."""

    revision: int
    time_ms: int
    last_id: int
    last_event: int
    paused_ms: int
    resumed_ms: int
    step_ms: int = 0
    """The step of the wall clock that the last writer was ignoring."""
    gap_ended_ms: int = 0
    """When time last leapt: at the end of a shutdown or a sleep, or as a step was adopted."""


class Event(NamedTuple):
    cursor: int
    time_ms: int
    type: str
    subject: str
    actor: str
    audience: str | None
    """The tenant that may see it besides admins; None for everyone."""
    data: str
    user: str | None = None
    """The person behind the actor, where that is known."""


class Record(Value, frozen=True):
    KIND: ClassVar[str]

    @property
    def key(self) -> str:
        raise NotImplementedError

    @property
    def topic(self) -> str:
        """What a long poll watches to hear that this record changed."""
        return self.key

    @property
    def retired_ms(self) -> int | None:
        """When it became history. A retired record leaves memory, and the database after the retention."""
        return None

    def due(self, uptime: Uptime) -> Due | None:
        """When the passing of time next changes it."""
        return None


class Booking(Record, frozen=True):
    """A record that a tenant owns in a pool, and that may take capacity there."""

    pool: str
    tenant: str

    @property
    def owner(self) -> tuple[str, str]:
        return self.KIND, self.key

    @property
    def within(self) -> Within | None:
        return None

    @property
    def open_to(self) -> tuple[str, ...]:
        """The tenants that may read it and book inside it, with all beneath them."""
        return ()

    @property
    def scope(self) -> str:
        """The name of the ledger that it is in: its pool's, or the one inside its parent."""
        return self.pool if (within := self.within) is None else within.scope

    @property
    def user(self) -> str | None:
        """The person of its tenant whom it is for."""
        return None

    @property
    def gang(self) -> Gang:
        """What its hold is for."""
        raise NotImplementedError

    @property
    def priority(self) -> int:
        return 0

    @property
    def evicts_others(self) -> bool:
        """Whether it asked to evict. A pool may let all firm work do so."""
        return False

    @property
    def may_overrun(self) -> bool:
        """Whether its hold may grow longer even on a draining node, since its work is already there."""
        return False

    @property
    def hold(self) -> Hold | None:
        """What the ledger holds for it."""
        return None

    @property
    def is_charged(self) -> bool:
        """Whether its hold counts at present, in usage and in its tenant's fair share."""
        return False

    @property
    def in_use(self) -> Amounts:
        return hold.total() if self.is_charged and (hold := self.hold) else {}

    @property
    def wants_room(self) -> bool:
        """Whether it should be tried again, ahead of the queue, whenever capacity changes."""
        return False


class Staged(Booking, frozen=True, kw_only=True):
    """A booking that is admitted over several commands. Nobody sees it until the last."""

    admitting_until_ms: int | None = None
    """Meanwhile: the uptime at which it counts as abandoned."""
    admitting_for: str | None = None
    """Meanwhile: the idempotency record that will name it."""

    @property
    def is_staged(self) -> bool:
        return self.admitting_until_ms is not None
