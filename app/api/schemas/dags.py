"""DAGs and their tasks as replies show them."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from typing import cast, get_args

from msgspec.structs import replace
from typing_extensions import TypedDict

from app.api.schemas.fields import Figure, InstantText, Numbers, Page, Previewed
from app.api.schemas.groups import Placement, show_placement
from app.api.schemas.leases import Renewed
from app.graph.measures import Chains
from app.graph.search.effort import Effort
from app.ledger.amounts import to_numbers
from app.ledger.model import CardDomain
from app.ledger.times import format_instant, instant_or_none, seconds_or_none, to_seconds
from app.records import dags as records
from app.records.dags import Cause, DagState, OnFailure, Plan, TaskState, WhenFull
from app.scheduler.refusal import Reason
from app.service.conflicts import Conflict


class Task(TypedDict):
    """One task, where it stands, and its hold."""

    id: str
    """Its name in the DAG."""
    needs: list[str]
    """The tasks that must finish first."""
    state: TaskState
    """`ready` once its needs are met and its hold has begun."""
    attempt: int
    """From 0. Echo it in reports."""
    start: InstantText | None
    """When its hold begins; null while it has no place, or if it finished without running."""
    end: InstantText | None
    """When its hold ends, or ended."""
    planned_start: InstantText | None
    """The start of the first window that it was given; null if it has never had one."""
    planned_end: InstantText | None
    """The end of that window."""
    lost_node: str | None
    """The last node that it had to leave, as that drained, went down or shrank."""
    placements: list[Placement]
    """One for each member; none if it holds nothing."""
    duration: Figure
    """How many seconds it is expected to run, without the margin."""
    learned: bool
    """Whether `duration` was learned from earlier runs of its kind."""
    guaranteed: bool
    """Whether it is booked for its stated duration at least, whatever was learned."""
    timeout: Figure
    """How many seconds after its start its hold may be extended to."""
    resources: Numbers
    """What each member asked for, with what its tags add."""
    count: int
    """How many members it has."""
    same: str | None
    """The label on which all members agree."""
    gpus_same: CardDomain | None
    """What each member's cards agree on."""
    gpu_model: list[str] | None
    """The models that its cards may be of."""
    min_gpu_memory: int | None
    """The least size of each of its cards, in bytes."""
    apart: str | None
    """The label on which all members differ."""
    near: list[str]
    """The labels, from narrow to wide, by which its members keep close."""
    tags: list[str]
    """The tags that it was given."""
    max_retries: int
    """How many attempts may follow the first."""
    kind: str | None
    """The rule or operator that it is a run of."""
    allow_failure: bool
    """Whether the DAG goes on, and can succeed, if it fails for good."""
    always_run: bool
    """Whether it runs however its needs ended."""
    overdue: bool
    """It is running but its hold has ended: stop it."""
    waiting_for: list[Reason] | None
    """While it has no place: why. `needs` means that it follows a task that has none."""
    started_at: InstantText | None
    """When this attempt was reported to have started."""
    finished_at: InstantText | None
    """When it became final."""
    reason: str | None
    """Why Berth ended it or its last attempt, or why its retry kept the old figures."""


class Delay(TypedDict):
    """What one task added to its DAG's end."""

    task: str
    """The task's id."""
    cause: Cause
    """What befell it. `not_started` means that its window passed unused."""
    seconds: Figure
    """How much later that made the end; 0 if it still has no room."""


class DagSummary(Renewed):
    """A DAG without its tasks."""

    id: str | None
    """Null in a dry run."""
    name: str | None
    """The name that it was given."""
    state: DagState
    """`scheduled` until the first report. All but that and `running` are final."""
    pool: str
    """The pool that it is in."""
    within: str | None
    """The parent reservation that it is inside."""
    tenant: str
    """Whom it is for."""
    user: str | None
    """The person whom it is for."""
    labels: dict[str, str]
    """The labels that it was given."""
    fingerprint: str
    """The graph's identity, whatever the order and spelling in which it was written."""
    start: InstantText
    """The first task's start."""
    end: InstantText
    """The last task's end, as now expected."""
    makespan: Figure
    """`end` less `start`, in seconds."""
    lower_bound: Figure
    """A makespan that no plan on this pool can beat."""
    peak: Numbers
    """The most of each resource that the admitted plan takes at once."""
    counts: dict[TaskState, int]
    """How many tasks are in each state."""
    deadline: InstantText | None
    """When it was to end by."""
    late: bool
    """Whether it ends, or ended, after its deadline."""
    late_tasks: list[Delay]
    """While it is late: the tasks that made it so, ten at most and the worst first."""
    degraded: bool
    """Whether a task has found no room since it lost its own."""
    plan: Plan
    """Whether its unstarted tasks keep their room, or give way to running tasks that overrun."""
    effort: Effort
    """How hard its plan was searched for."""
    margin: float
    """How much longer than its duration each task is booked."""
    max_parallel: int | None
    """The most tasks that may run at once."""
    on_failure: OnFailure
    """What follows a task's last failure."""
    idle_timeout: Figure
    """How many seconds its ready tasks may be ignored."""
    priority: int
    """The queue's claims bind it only from this priority up."""
    when_full: WhenFull
    """Whether tasks that find no room are refused or wait."""
    open: bool
    """Whether more tasks may come, so that it cannot succeed yet."""
    ttl: Figure | None
    """How many seconds it lasts with no report or renewal."""
    learn: bool
    """Whether its tasks are booked for as long as their kinds have taken before."""
    workflow: str | None
    """The DAGs among which its run times are counted and learned."""
    created_at: InstantText
    """When it was asked for."""
    finished_at: InstantText | None
    """When its last task became final."""
    reason: str | None
    """Why it failed or expired."""


class Dag(DagSummary, Previewed):
    """A DAG with its plan."""

    critical_path: list[str]
    """A longest chain of tasks, by their durations."""
    tasks: list[Task]
    """In the order in which they were written."""
    warnings: list[str]
    """In the reply to an import: what the file asked for that the plan does not carry over."""
    evicts: list[Conflict]
    """In the reply that books tasks: the preemptible reservations whose room they take."""


class DagPage(Page):
    """A page of DAGs."""

    items: list[DagSummary]
    """In order of arrival."""


class TaskPage(Page):
    """A page of a DAG's tasks."""

    items: list[Task]
    """In the order of the admitted plan, so the most urgent come first."""
    dag_state: DagState
    """The DAG's state, which tells a scheduler when to stop asking."""


def show_summary(dag: records.Dag, now_ms: int) -> DagSummary:
    options, (start_ms, end_ms) = dag.options, dag.window
    past_deadline = options.deadline_ms is not None and not dag.has_ended and now_ms > options.deadline_ms
    is_late = dag.is_late or past_deadline
    return {
        "id": dag.id or None,
        "name": options.name,
        "state": dag.state,
        "pool": dag.pool,
        "within": dag.within.parent if dag.within else None,
        "tenant": dag.tenant,
        "user": dag.user,
        "labels": options.labels,
        "fingerprint": dag.fingerprint,
        "start": format_instant(start_ms),
        "end": format_instant(end_ms),
        "makespan": to_seconds(end_ms - start_ms),
        "lower_bound": to_seconds(dag.lower_bound_ms),
        "peak": to_numbers(dag.peak.items()),
        "counts": {state: dag.counts.get(state, 0) for state in get_args(TaskState)},
        "deadline": instant_or_none(options.deadline_ms),
        "late": is_late,
        "late_tasks": [
            Delay(task=delay.task, cause=delay.cause, seconds=to_seconds(delay.ms))
            for delay in (dag.delays if is_late else ())
        ],
        "degraded": dag.blocked,
        "plan": options.plan,
        "effort": options.effort,
        "margin": options.margin,
        "max_parallel": dag.max_parallel,
        "on_failure": options.on_failure,
        "idle_timeout": to_seconds(options.idle_timeout_ms),
        "priority": dag.priority,
        "when_full": options.when_full,
        "open": options.open,
        "ttl": seconds_or_none(options.ttl_ms),
        "learn": options.learn,
        "workflow": options.workflow,
        "created_at": format_instant(dag.created_ms),
        "finished_at": instant_or_none(dag.finished_ms),
        "reason": dag.reason,
    }


def show_dag(
    dag: records.Dag,
    tasks: Sequence[records.Task],
    now_ms: int,
    warnings: Sequence[str] = (),
    evicts: Sequence[Conflict] = (),
) -> Dag:
    shown = {
        **show_summary(dag, now_ms),
        "critical_path": _critical_path(dag, tasks),
        "tasks": [show_task(task) for task in sorted(tasks, key=attrgetter("position"))],
        "warnings": list(warnings),
        "evicts": list(evicts),
    }
    return cast(Dag, shown)


def show_as_cancelled(dag: records.Dag, tasks: Sequence[records.Task], now_ms: int) -> Dag:
    """Cancelling takes many commands, so its dry run is worked out and not tried."""
    tasks = [replace(task, state="cancelled") if task.finished_ms is None else task for task in tasks]
    state = dag.state if dag.has_ended else "cancelled"
    return show_dag(replace(dag, state=state, counts=Counter(task.state for task in tasks)), tasks, now_ms)


def _critical_path(dag: records.Dag, tasks: Sequence[records.Task]) -> list[str]:
    """That of the admitted plan or, for a DAG that has grown or had to queue, of all its tasks."""
    if (dag.additions or dag.options.when_full == "queue") and 0 < len(tasks) == sum(dag.counts.values()):
        return list(
            Chains([replace(task.spec, duration_ms=task.duration_ms) for task in tasks]).critical_path()
        )
    return [
        task.spec.id for task in sorted((task for task in tasks if task.critical), key=attrgetter("ordinal"))
    ]


def show_task(task: records.Task) -> Task:
    spec, window = task.spec, task.window
    unplaced = window is None and task.finished_ms is None
    start, end = map(format_instant, window) if window else (None, None)
    planned_start, planned_end = map(format_instant, task.planned) if task.planned else (start, end)
    return {
        "id": spec.id,
        "needs": list(spec.needs),
        "state": task.state,
        "attempt": task.attempt,
        "start": start,
        "end": end,
        "planned_start": planned_start,
        "planned_end": planned_end,
        "lost_node": task.lost_node,
        "placements": [show_placement(placement, member) for member, placement in enumerate(task.placements)],
        "duration": to_seconds(task.duration_ms),
        "learned": task.learned_ms is not None,
        "guaranteed": spec.guaranteed,
        "timeout": to_seconds(task.timeout_ms),
        "resources": to_numbers(spec.demand.resources),
        "count": spec.count,
        "same": spec.same,
        "apart": spec.apart,
        "gpus_same": spec.demand.gpus_same,
        "gpu_model": list(spec.demand.gpu_models) or None,
        "min_gpu_memory": spec.demand.min_gpu_memory or None,
        "near": list(spec.near),
        "tags": list(spec.tags),
        "max_retries": spec.retry.max_retries,
        "kind": spec.kind,
        "allow_failure": spec.allow_failure,
        "always_run": spec.always_run,
        "overdue": task.overdue,
        "waiting_for": list(task.waiting_for or [Reason(reason="needs", nodes=0)]) if unplaced else None,
        "started_at": instant_or_none(task.started_ms),
        "finished_at": instant_or_none(task.finished_ms),
        "reason": task.reason,
    }
