"""The first half of admission: copy the pool on the writer, and plan on the copy off it."""

import heapq
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import DeadlineUnreachableError, NoRoomError, quoted
from app.graph import model, planner
from app.graph.measures import booked_ms, peak
from app.graph.search.pool import NO_PRIOR_TASKS
from app.graph.validation import topological_order
from app.ledger import verifier
from app.ledger.model import Gang, Window
from app.ledger.times import DAY, format_instant
from app.records.dags import Dag, DagOptions, Task
from app.scheduler import refusal
from app.scheduler.earliest import place_earliest
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import ON_WRITER, StepBudget
from app.service import tenants
from app.service.dags import learning, obstacles
from app.service.parents import entry

_PLANS_WITH_BLOCKED_TASKS = 8


class PlanInput(NamedTuple):
    options: DagOptions
    graph: model.Graph
    snapshot: ScoredLedger
    start_ms: int
    learned_ms: Mapping[str | None, int]
    """By kind."""
    prior: planner.PriorTasks = NO_PRIOR_TASKS


class Draft(NamedTuple):
    """The records that a plan would become. Those of a new DAG have no id yet."""

    dag: Dag
    tasks: list[Task]
    """By turn."""
    needs: Mapping[str, Sequence[str]] = {}
    """In an addition: by the id of a task that the DAG already has, the needs that it gains."""


def plan_input(tx: Transaction, options: DagOptions, graph: model.Graph) -> PlanInput:
    options = replace(options, priority=tenants.priority_for(tx, options.tenant, options.priority))
    options = entry.enter(tx, options, options.tenant)
    return look(tx, options, graph, tx.start_time(options.start_ms))


def look(tx: Transaction, options: DagOptions, graph: model.Graph, start_ms: int) -> PlanInput:
    kinds = (task.kind for task in graph.tasks) if options.learn else ()
    learned_ms = learning.figures_ms(tx, options.tenant, kinds)
    snapshot = _ledger(tx, options).snapshot()
    return PlanInput(options, graph, snapshot, max(start_ms, snapshot.span.start_ms), learned_ms)


def _ledger(tx: Transaction, options: DagOptions) -> ScoredLedger:
    return tx.ledger(options.scope, tx.claims(options.scope, options.priority or 0))


def draft(given: PlanInput) -> Draft:
    """Slow, and safe on any thread. It raises the planner's NoPlaceError, which `refuse` explains."""
    options, graph = given.options, given.graph
    tasks = [
        Task(
            options.pool,
            options.tenant,
            "",
            spec,
            position,
            0,
            dag_priority=options.priority or 0,
            dag_user=options.user,
            dag_within=options.within,
            learned_ms=given.learned_ms.get(spec.kind) if spec.duration_ms else None,
        )
        for position, spec in enumerate(graph.tasks)
    ]
    in_order = [tasks[position] for position in topological_order(graph.tasks)]
    placed, lower_bound_ms = _plan(given, in_order)
    if any(task.spec.same or task.spec.apart for task in placed):
        placed = _keep_same_and_apart(given, placed)
    positions = {task.position for task in placed}
    queued = _queued(given, [task for task in in_order if task.position not in positions])
    windows = [task.window for task in placed if task.window] or [Window(given.start_ms, given.start_ms)]
    dag = Dag(
        options.pool,
        options.tenant,
        "",
        replace(options, name=graph.name) if options.name is None else options,
        graph.fingerprint,
        graph.max_parallel,
        given.snapshot.now_ms,
        Window(windows[0].start_ms, max(window.end_ms for window in windows)),
        lower_bound_ms,
        peak((task.window, task.placements) for task in placed if task.window),
        {"waiting": len(tasks)} if tasks else {},
        queued=bool(queued),
    )
    return Draft(dag, [replace(task, turn=turn) for turn, task in enumerate(placed + queued)])


def _plan(given: PlanInput, tasks: list[Task]) -> tuple[list[Task], int]:
    """The tasks with their holds, by start, and the lower bound. A DAG that queues leaves out the blocked."""
    options = given.options
    for _ in range(_PLANS_WITH_BLOCKED_TASKS):
        if not tasks:
            break
        specs = (replace(t.spec, duration_ms=t.learned_ms) if t.learned_ms else t.spec for t in tasks)
        graph = replace(given.graph, tasks=tuple(specs))
        try:
            plan = planner.plan(
                given.snapshot,
                graph,
                options.tenant,
                given.start_ms,
                options.effort,
                options.margin,
                given.prior,
                options.user,
            )
        except planner.NoPlaceError as error:
            if options.when_full != "queue":
                raise
            tasks = _without(tasks, next(task for task in tasks if task.spec.id == error.task_id))
            continue
        critical = set(plan.critical_path)
        placed = [
            replace(task, window=window, placements=placements, critical=task.spec.id in critical)
            for task, window, placements in zip(tasks, plan.windows, plan.placements, strict=True)
        ]
        return _by_start(placed), plan.lower_bound_ms
    return [], 0


def _by_start(tasks: list[Task]) -> list[Task]:
    return sorted(tasks, key=lambda task: task.window or ())


def _without(tasks: list[Task], blocked: Task) -> list[Task]:
    """Leave out the tasks that ask for the same as one that is blocked, and their descendants."""
    left_out: set[str] = set()
    for task in tasks:
        is_alike = task.spec.holds_capacity and task.spec.group == blocked.spec.group
        if is_alike or not left_out.isdisjoint(task.spec.needs):
            left_out.add(task.spec.id)
    return [task for task in tasks if task.spec.id not in left_out]


def _queued(given: PlanInput, tasks: list[Task]) -> list[Task]:
    """Tasks may wait for room, but not for room that cannot come."""
    ids, reasons, queued = {task.spec.id for task in tasks}, {}, []
    for task in tasks:
        group, holds = task.spec.group, task.spec.holds_capacity
        if holds and group not in reasons:
            if refusal.unsatisfiable(given.snapshot, task.gang):
                raise planner.NoPlaceError(task.spec.id)
            window = Window.lasting(given.start_ms, max(task.duration_ms, DAY))
            reasons[group] = obstacles.reasons(given.snapshot, task.gang, window)
        is_first = holds and ids.isdisjoint(task.spec.needs)
        queued.append(replace(task, queued=True, waiting_for=reasons[group] if is_first else None))
    return queued


def _keep_same_and_apart(given: PlanInput, tasks: list[Task]) -> list[Task]:
    """The compiled search knows neither rule. Place anew, in order of start, whatever breaks the plan."""
    ledger, limit = given.snapshot, given.graph.max_parallel
    ends_ms: dict[str, int] = {}
    last_ends_ms = [0] * min(limit or 0, len(tasks))
    kept = []
    for task in tasks:
        spec, window = task.spec, task.window or Window(0, 0)
        if not all(need in ends_ms for need in spec.needs):  # it follows a task that has to queue
            continue
        length_ms = window.end_ms - window.start_ms
        not_before_ms = max(given.start_ms, given.prior.release_ms.get(spec.id, 0))
        not_before_ms = max([not_before_ms, *(ends_ms[need] for need in spec.needs)])
        if last_ends_ms and length_ms:  # once the first of the last `limit` tasks has ended, one may start
            not_before_ms = max(not_before_ms, last_ends_ms[0])
        window = Window.lasting(max(window.start_ms, not_before_ms), length_ms)
        hold, owner = task.holding(window, task.placements), ("draft", spec.id)
        if task.placements and verifier.violation(ledger, owner, hold, task.gang):
            found = place_earliest(ledger, task.gang, not_before_ms, length_ms)
            if found is None and given.options.when_full != "queue":
                raise planner.NoPlaceError(spec.id)
            if found is None:
                continue
            hold = found
        if task.placements:
            ledger.put(owner, hold)
        if last_ends_ms and length_ms:
            heapq.heappushpop(last_ends_ms, hold.window.end_ms)
        ends_ms[spec.id] = hold.window.end_ms
        kept.append(replace(task, window=hold.window, placements=hold.placements))
    return _by_start(kept)


def check_end(tx: Transaction, options: DagOptions, end_ms: int, promised_ms: int = 0) -> None:
    """A DAG that is late already may take tasks that do not make it end after `promised_ms`."""
    tx.check_horizon("tasks", end_ms)
    if end_ms > (span := tx.ledger(options.scope).span).end_ms:
        raise entry.plan_too_long(span, end_ms)
    if options.deadline_ms is not None and end_ms > max(options.deadline_ms, promised_ms):
        earliest_end = format_instant(end_ms)
        detail = f"The earliest end that Berth finds is {earliest_end}; move the deadline, or ask for less."
        raise DeadlineUnreachableError(detail, earliest_end=earliest_end)


def refuse(tx: Transaction, options: DagOptions, task: model.Task) -> NoRoomError:
    """Why a task fits at no time. A plan would have bent around whatever ends."""
    ledger, steps = _ledger(tx, options), StepBudget(ON_WRITER)
    gang = Gang((task.group,), options.tenant, user=options.user)
    # By the horizon only the holds that never end are left, and those are the cause.
    window = Window.lasting(tx.horizon_ms, booked_ms(task.duration_ms, options.margin))
    error = refusal.unsatisfiable(ledger, gang, steps=steps) or obstacles.explain(ledger, gang, window)
    facts = {name: fact for name, fact in error.facts.items() if name != "group"}
    detail = f"Task {quoted(task.id)}: {error.detail[0].lower()}{error.detail[1:]}"
    return type(error)(detail, **facts, task=task.id)
