"""The first half of admission: copy the pool on the writer, and plan on the copy off it."""

from typing import NamedTuple

from msgspec.structs import replace

from app.errors import DeadlineUnreachableError, NoRoomError, quoted
from app.graph import model, planner
from app.graph.measures import booked_ms
from app.graph.validation import topological_order
from app.ledger import refusal
from app.ledger.model import Gang, Group, Window
from app.ledger.times import format_instant
from app.service import tenants
from app.service.transaction import Transaction
from app.store.records.dags import Dag, DagAsk, Task


class Survey(NamedTuple):
    ask: DagAsk
    snapshot: planner.Snapshot
    taken_ms: int


class Draft(NamedTuple):
    """The records that a plan would become. They have no id yet."""

    dag: Dag
    tasks: list[Task]
    """By turn."""


def survey(tx: Transaction, ask: DagAsk, graph: model.Graph) -> Survey:
    tenants.get(tx, ask.tenant)
    ledger = tx.ledger(ask.pool, priority=0)
    return Survey(ask, planner.snapshot(ledger, graph, ask.tenant, tx.start_time(ask.start_ms)), tx.now_ms)


def draft(survey: Survey) -> Draft:
    """Slow, and safe on any thread. It raises the planner's NoPlaceError, which `refuse` explains."""
    ask, graph = survey.ask, survey.snapshot.graph
    plan = planner.plan(survey.snapshot, ask.effort, ask.margin)
    critical = set(plan.critical_path)
    tasks = [
        Task(
            ask.pool,
            ask.tenant,
            "",
            graph.tasks[position],
            position,
            turn,
            graph.tasks[position].id in critical,
            window=plan.windows[position],
            placements=plan.placements[position],
        )
        for turn, position in enumerate(sorted(topological_order(graph.tasks), key=plan.windows.__getitem__))
    ]
    dag = Dag(
        ask.pool,
        ask.tenant,
        "",
        replace(ask, name=graph.name) if ask.name is None else ask,
        graph.fingerprint,
        graph.max_parallel,
        survey.taken_ms,
        plan.span,
        plan.lower_bound_ms,
        plan.peak,
        {"waiting": len(tasks)},
    )
    return Draft(dag, tasks)


def check_end(tx: Transaction, ask: DagAsk, end_ms: int) -> None:
    tx.check_horizon("tasks", end_ms)
    if ask.deadline_ms is not None and end_ms > ask.deadline_ms:
        earliest_end = format_instant(end_ms)
        detail = f"The earliest end that Berth finds is {earliest_end}; move the deadline, or ask for less."
        raise DeadlineUnreachableError(detail, earliest_end=earliest_end)


def refuse(tx: Transaction, ask: DagAsk, task: model.Task) -> NoRoomError:
    """Why a task fits at no time. A plan would have bent around whatever ends."""
    ledger = tx.ledger(ask.pool, priority=0)
    gang = Gang((Group(task.demand, task.count),), ask.tenant)
    # By the horizon only the holds that never end are left, and those are the cause.
    window = Window.lasting(tx.horizon_ms, booked_ms(task.duration_ms, ask.margin))
    error = refusal.never(ledger, gang) or refusal.not_then(ledger, gang, window, None)
    facts = {name: fact for name, fact in error.facts.items() if name != "group"}
    detail = f"Task {quoted(task.id)}: {error.detail[0].lower()}{error.detail[1:]}"
    return type(error)(detail, **facts, task=task.id)
