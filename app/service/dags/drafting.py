"""The first half of admission: copy the pool on the writer, and plan on the copy off it."""

from typing import NamedTuple

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import DeadlineUnreachableError, NoRoomError, quoted
from app.graph import model, planner
from app.graph.measures import booked_ms
from app.graph.validation import topological_order
from app.ledger.model import Gang, Group, Window
from app.ledger.times import format_instant
from app.records.dags import Dag, DagOptions, Task
from app.scheduler import refusal
from app.scheduler.scored_ledger import ScoredLedger
from app.service import tenants


class PlanInput(NamedTuple):
    options: DagOptions
    graph: model.Graph
    snapshot: ScoredLedger
    start_ms: int


class Draft(NamedTuple):
    """The records that a plan would become. They have no id yet."""

    dag: Dag
    tasks: list[Task]
    """By turn."""


def plan_input(tx: Transaction, options: DagOptions, graph: model.Graph) -> PlanInput:
    options = replace(options, priority=tenants.priority_for(tx, options.tenant, options.priority))
    return PlanInput(options, graph, _ledger(tx, options).snapshot(), tx.start_time(options.start_ms))


def _ledger(tx: Transaction, options: DagOptions) -> ScoredLedger:
    priority = tenants.priority_for(tx, options.tenant, options.priority)
    return tx.ledger(options.pool, tx.claims(options.pool, priority))


def draft(plan_input: PlanInput) -> Draft:
    """Slow, and safe on any thread. It raises the planner's NoPlaceError, which `refuse` explains."""
    options, graph, snapshot, start_ms = plan_input
    plan = planner.plan(snapshot, graph, options.tenant, start_ms, options.effort, options.margin)
    critical = set(plan.critical_path)
    tasks = [
        Task(
            options.pool,
            options.tenant,
            "",
            graph.tasks[position],
            position,
            turn,
            graph.tasks[position].id in critical,
            window=plan.windows[position],
            placements=plan.placements[position],
            dag_priority=options.priority or 0,
        )
        for turn, position in enumerate(sorted(topological_order(graph.tasks), key=plan.windows.__getitem__))
    ]
    dag = Dag(
        options.pool,
        options.tenant,
        "",
        replace(options, name=graph.name) if options.name is None else options,
        graph.fingerprint,
        graph.max_parallel,
        snapshot.now_ms,
        plan.span,
        plan.lower_bound_ms,
        plan.peak,
        {"waiting": len(tasks)},
    )
    return Draft(dag, tasks)


def check_end(tx: Transaction, options: DagOptions, end_ms: int) -> None:
    tx.check_horizon("tasks", end_ms)
    if options.deadline_ms is not None and end_ms > options.deadline_ms:
        earliest_end = format_instant(end_ms)
        detail = f"The earliest end that Berth finds is {earliest_end}; move the deadline, or ask for less."
        raise DeadlineUnreachableError(detail, earliest_end=earliest_end)


def refuse(tx: Transaction, options: DagOptions, task: model.Task) -> NoRoomError:
    """Why a task fits at no time. A plan would have bent around whatever ends."""
    ledger = _ledger(tx, options)
    gang = Gang((Group(task.demand, task.count),), options.tenant)
    # By the horizon only the holds that never end are left, and those are the cause.
    window = Window.lasting(tx.horizon_ms, booked_ms(task.duration_ms, options.margin))
    error = refusal.unsatisfiable(ledger, gang) or refusal.insufficient(ledger, gang, window, None)
    facts = {name: fact for name, fact in error.facts.items() if name != "group"}
    detail = f"Task {quoted(task.id)}: {error.detail[0].lower()}{error.detail[1:]}"
    return type(error)(detail, **facts, task=task.id)
