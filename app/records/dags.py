"""A DAG and its tasks. The DAG's record is rewritten at every report, so nothing in it grows with them."""

import hashlib
from typing import ClassVar, Literal

from msgspec import field
from msgspec.structs import replace

from app.graph import model as graph
from app.graph.measures import booked_ms, length_ms
from app.graph.search.effort import Effort
from app.ledger.amounts import Amounts
from app.ledger.model import DEFAULT_POOL, DEFAULT_TENANT, Gang, Hold, Placement, Value, Window
from app.ledger.times import FOREVER, MINUTE
from app.records.base import ID_BITS_PER_MS, STARTS, Due, Record, Staged, Uptime
from app.records.parents import Within
from app.records.requests import Request
from app.records.waiters import Queueable, Waiter
from app.scheduler.refusal import Reason

DagState = Literal["scheduled", "running", "succeeded", "failed", "cancelled", "expired"]
TaskState = Literal["waiting", "ready", "running", "succeeded", "skipped", "failed", "cancelled"]
OnFailure = Literal["fail", "continue"]
WhenFull = Literal["later", "queue"]
Plan = Literal["promise", "forecast"]
Cause = Literal["late_start", "overrun", "retry", "not_started", "no_room", "learned", "added"]
DEFAULT_IDLE_TIMEOUT_MS = 15 * MINUTE


class DagOptions(Value, frozen=True):
    """What was asked, besides the graph."""

    pool: str = DEFAULT_POOL
    tenant: str = DEFAULT_TENANT
    name: str | None = None
    labels: dict[str, str] = {}
    start_ms: int | None = None
    deadline_ms: int | None = None
    effort: Effort = "fast"
    margin: float = 0.0
    on_failure: OnFailure = "fail"
    idle_timeout_ms: int = DEFAULT_IDLE_TIMEOUT_MS
    priority: int | None = None
    """Admission fills it in. The first release stored none, and ran every DAG at 0."""
    user: str | None = None
    when_full: WhenFull = "later"
    open: bool = False
    """More tasks may come."""
    ttl_ms: int | None = None
    learn: bool = False
    defaults: str | None = None
    """The request's task defaults as JSON, for the tasks that are added later."""
    any_duration: bool = False
    """An admin submitted it, so the pool's `max_duration` does not bind its holds."""
    within: Within | None = None
    plan: Plan = "promise"
    workflow: str | None = None
    """What is learned of a kind is shared only among the tenant's DAGs of this workflow."""

    @property
    def scope(self) -> str:
        return self.pool if self.within is None else self.within.scope


class Delay(Value, frozen=True):
    """How much later one task has made its DAG's end."""

    task: str
    cause: Cause
    ms: int


class Dag(Staged, frozen=True):
    """It holds nothing itself. One that has failed stays live until its last running task ends."""

    KIND: ClassVar[str] = "dag"

    id: str
    options: DagOptions = field(name="ask")
    fingerprint: str
    max_parallel: int | None
    created_ms: int
    window: Window
    lower_bound_ms: int
    peak: Amounts
    counts: dict[TaskState, int]
    state: DagState = "scheduled"
    first_start_ms: int | None = None
    """The start of the earliest hold that was used."""
    idle_ms: int = 0
    """How long, since the last report and up to `idle_since_ms`, tasks were ready with none running."""
    idle_since_ms: int | None = None
    """An uptime; None while it is not idle."""
    resume_ms: int | None = None
    """When to go on with work on the plan that one command had no time for."""
    blocked: bool = False
    """Whether some task found no room."""
    finished_ms: int | None = None
    reason: str | None = None
    lease_ms: int | None = None
    """The uptime at which its ttl runs out."""
    failure: str | None = None
    """Why it will fail, once the tasks that always run have ended."""
    allowed_failures: int = 0
    cancelling_after: tuple[str, ...] = ()
    """The failed tasks whose descendants have not all been cancelled yet."""
    additions: int = 0
    """How many requests to add tasks it has begun to book."""
    adding_until_ms: int | None = None
    """While added tasks are being booked, nobody sees them. At this uptime they count as abandoned."""
    out_of_order: bool = False
    """Whether some far-off window may begin before one of its task's needs ends."""
    delays: tuple[Delay, ...] = ()
    """The longest few, kept only if it has a deadline."""
    queued: bool = False
    """Whether some task waits with the queue."""
    edges: int = 0
    """How many needs its tasks have in all."""
    members: int = 0
    """The sum of its tasks' counts."""

    @property
    def key(self) -> str:
        return self.id

    @property
    def retired_ms(self) -> int | None:
        return self.finished_ms

    @property
    def priority(self) -> int:
        return self.options.priority or 0

    @property
    def user(self) -> str | None:
        return self.options.user

    @property
    def within(self) -> Within | None:
        return self.options.within

    @property
    def size(self) -> int:
        """How many tasks it has. Those with an ordinal from this on are staged: booked, but not yet seen."""
        return 0 if self.is_staged else sum(self.counts.values())

    @property
    def is_booking(self) -> bool:
        return self.is_staged or self.adding_until_ms is not None

    @property
    def wants_room(self) -> bool:
        return self.blocked

    @property
    def has_ended(self) -> bool:
        return self.state not in ("scheduled", "running")

    @property
    def is_late(self) -> bool:
        return self.options.deadline_ms is not None and self.window.end_ms > self.options.deadline_ms

    def lease_ends_ms(self, uptime: Uptime) -> int:
        return FOREVER if self.lease_ms is None or self.has_ended else uptime.instant(self.lease_ms)

    def addition_ends_ms(self, uptime: Uptime) -> int:
        return FOREVER if self.adding_until_ms is None else uptime.instant(self.adding_until_ms)

    def idle_ends_ms(self, uptime: Uptime) -> int:
        if self.idle_since_ms is None:
            return FOREVER
        return uptime.instant(self.idle_since_ms + self.options.idle_timeout_ms - self.idle_ms)

    def due(self, uptime: Uptime) -> Due | None:
        if self.admitting_until_ms is not None:
            return Due(uptime.instant(self.admitting_until_ms))
        at_ms = min(self.idle_ends_ms(uptime), self.lease_ends_ms(uptime), self.addition_ends_ms(uptime))
        at_ms = min(at_ms, self.resume_ms or FOREVER)
        return Due(at_ms) if at_ms < FOREVER else None


def default_timeout_ms(duration_ms: int) -> int:
    return max(3 * duration_ms, 10 * MINUTE)


class Task(Queueable, frozen=True):
    KIND: ClassVar[str] = "task"

    dag: str
    spec: graph.Task
    position: int
    """Where it was written."""
    ordinal: int = field(name="turn")
    """Its place in the order of the admitted plan, after which come the tasks that were added."""
    critical: bool = False
    state: TaskState = "waiting"
    attempt: int = 0
    window: Window | None = None
    placements: tuple[Placement, ...] = ()
    begun: bool = False
    """Whether its window has begun."""
    delayed: bool = False
    """Whether it has lost a window to an overrun, a failure or a node."""
    not_before_ms: int = 0
    """The end of its backoff."""
    lapses: int = 0
    """How often it was ready and nobody started it."""
    waiting_for: tuple[Reason, ...] | None = None
    """Why it found no room."""
    started_ms: int | None = None
    silent_ms: int | None = None
    """While overdue: the uptime at which the attempt has failed."""
    finished_ms: int | None = None
    reason: str | None = None
    dag_priority: int = 0
    dag_user: str | None = None
    learned_ms: int | None = None
    """What it is booked for in place of its stated duration."""
    keeps_duration: bool = False
    """Its scheduler stated the duration for this retry, so nothing learned replaces it."""
    after: tuple[str, ...] = ()
    """For a task that always runs: unfinished tasks that it followed by way of some that were cancelled."""
    could_start_ms: int | None = None
    """When it could start, if it waits for room or only the DAG's own later tasks keep it from that."""
    queued: bool = False
    """It was accepted with no room, and has had none since."""
    dag_within: Within | None = None
    planned: Window | None = None
    """The window that it was first given, once it has another or none."""
    lost_node: str | None = None
    """The last node that it had to leave."""
    dag_margin: float = 0.0
    displaced: bool = False
    """It lost its room to a node or to another DAG, so it goes before the queue until it has new room."""
    staged: Literal["begun", "ended"] | None = None
    """How far its window has come before its admission was complete. Until then it is not charged for."""

    @staticmethod
    def key_of(dag: str, task_id: str) -> str:
        return f"{dag}/{task_id}"

    @property
    def key(self) -> str:
        return self.key_of(self.dag, self.spec.id)

    @property
    def topic(self) -> str:
        return self.dag

    @property
    def retired_ms(self) -> int | None:
        return self.finished_ms

    @property
    def overdue(self) -> bool:
        return self.silent_ms is not None

    @property
    def gang(self) -> Gang:
        return Gang((self.spec.group,), self.tenant, user=self.dag_user)

    @property
    def user(self) -> str | None:
        return self.dag_user

    @property
    def within(self) -> Within | None:
        return self.dag_within

    @property
    def duration_ms(self) -> int:
        """How long it is expected to run."""
        return self.learned_ms or self.spec.duration_ms

    @property
    def booked_ms(self) -> int:
        margin = self.dag_margin
        return booked_ms(self.learned_ms, margin) if self.learned_ms else length_ms(self.spec, margin)

    @property
    def timeout_ms(self) -> int:
        return self.spec.timeout_ms or default_timeout_ms(max(self.spec.duration_ms, self.duration_ms))

    @property
    def waiter(self) -> Waiter | None:
        """It shares its DAG's arrival, which the DAG's id tells."""
        if not (self.queued and self.waiting_for):
            return None
        request = Request(
            self.gang, self.pool, duration_ms=self.booked_ms, priority=self.priority, within=self.within
        )
        number = int(self.dag, 16)
        return Waiter(
            request, (number, self.ordinal), number >> ID_BITS_PER_MS, self.could_start_ms, books_ahead=True
        )

    def without_window(self) -> "Task":
        unplaced = replace(self, window=None, placements=(), begun=False, staged=None, waiting_for=None)
        return unplaced.claiming(None) if self.claim else unplaced

    @property
    def waits_for(self) -> tuple[str, ...]:
        return self.spec.needs + self.after

    def holding(self, window: Window, placements: tuple[Placement, ...]) -> Hold:
        return Hold(window, placements, self.tenant, user=self.dag_user)

    @property
    def priority(self) -> int:
        return self.dag_priority

    @property
    def may_overrun(self) -> bool:
        return self.state == "running"

    @property
    def hold(self) -> Hold | None:
        if self.window is None or not self.placements or self.finished_ms is not None or self.overdue:
            return None
        if self.staged == "ended":
            return None
        return self.holding(self.window, self.placements)

    @property
    def is_charged(self) -> bool:
        return self.begun

    def due(self, uptime: Uptime) -> Due | None:
        if self.window is None:
            return None
        if self.silent_ms is not None:
            return Due(uptime.instant(self.silent_ms))
        if self.staged:
            return Due(self.window.end_ms) if self.staged == "begun" and self.spec.duration_ms else None
        if not self.begun:
            return Due(self.window.start_ms, STARTS)
        return Due(self.window.end_ms) if self.state == "running" or self.spec.duration_ms else None


class TaskKind(Record, frozen=True):
    """How long one tenant's tasks of one kind have run, over all its DAGs of one workflow."""

    KIND: ClassVar[str] = "task_kind"

    tenant: str
    name: str
    runs: int = 0
    recent_ms: tuple[int, ...] = ()
    """The last few run times, oldest first."""
    learned_ms: int | None = None
    last_run_ms: int = 0
    workflow: str | None = None

    @staticmethod
    def key_of(tenant: str, name: str, workflow: str | None) -> str:
        suffix = f"#{hashlib.sha256(workflow.encode()).hexdigest()[:32]}" if workflow else ""
        return f"{tenant}/{name}{suffix}"

    @property
    def key(self) -> str:
        return self.key_of(self.tenant, self.name, self.workflow)
