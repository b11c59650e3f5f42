"""The first half of admission: copy the pool on the writer, and plan on the copy off it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.graph import model, planner
from app.graph.plans import NoPlaceError, Terms
from app.graph.validation import topological_order
from app.ledger.model import Window
from app.ledger.times import DAY
from app.records.dags import Dag, DagOptions, Task
from app.scheduler import refusal
from app.scheduler.claims import is_brief
from app.scheduler.proposal import Proposal
from app.scheduler.scored_ledger import ScoredLedger
from app.service import durations, tenants
from app.service.dags import learning, refusals
from app.service.dags.run import longest_hold_ms
from app.service.parents import entry


class PlanInput(NamedTuple):
    options: DagOptions
    graph: model.Graph
    snapshot: ScoredLedger
    terms: Terms
    learned_ms: Mapping[str | None, int]
    """By kind."""
    longest_ms: int


class Draft(NamedTuple):
    """The records that a plan would become. Those of a new DAG have no id yet."""

    dag: Dag
    tasks: list[Task]
    """By ordinal."""
    needs: Mapping[str, Sequence[str]] = {}
    """In an addition: by the id of a task that the DAG already has, the needs that it gains."""
    evictions: Mapping[str, Proposal] = {}
    """By the id of a task that takes the room of preemptible work."""


def plan_input(tx: Transaction, options: DagOptions, graph: model.Graph) -> PlanInput:
    priority = tenants.priority_for(tx, options.tenant, options.priority)
    options = replace(options, priority=priority, any_duration=durations.is_exempt(tx))
    options = entry.enter(tx, options, options.tenant)
    return copy_pool(tx, options, graph, tx.start_time(options.start_ms))


def copy_pool(tx: Transaction, options: DagOptions, graph: model.Graph, start_ms: int) -> PlanInput:
    scope, priority = options.scope, options.priority or 0
    claims = tx.claims(scope, priority, DAY)
    snapshot = tx.ledger(scope, claims).snapshot()
    terms = Terms(
        options.tenant,
        max(start_ms, snapshot.span.start_ms),
        options.effort,
        options.margin,
        options.user,
        {owner: hold for owner, hold in tx.claims(scope, priority).items() if owner not in claims},
        may_leave_out=options.when_full == "queue",
    )
    learned_ms = (
        learning.learned_by_kind(tx, options, (task.kind for task in graph.tasks)) if options.learn else {}
    )
    longest_ms = longest_hold_ms(tx, replace(options, any_duration=durations.is_exempt(tx)))
    return PlanInput(options, graph, snapshot, terms, learned_ms, longest_ms)


def draft(given: PlanInput) -> Draft:
    """Slow, and safe on any thread. It raises the planner's NoPlaceError, which `no_room` explains."""
    options, graph, start_ms = given.options, given.graph, given.terms.start_ms
    specs, tasks = list(graph.tasks), []
    blank = Task(options.pool, options.tenant, "", model.Task("", 0), 0, 0, dag_margin=options.margin)
    blank = replace(
        blank, dag_priority=options.priority or 0, dag_user=options.user, dag_within=options.within
    )
    for position, spec in enumerate(graph.tasks):
        learned_ms = learning.in_place_of(spec, given.learned_ms.get(spec.kind))
        tasks.append(task := replace(blank, spec=spec, position=position, learned_ms=learned_ms))
        refusals.check_length(task, given.longest_ms)
        if learned_ms:
            specs[position] = replace(spec, duration_ms=learned_ms, guaranteed=False)
    plan = planner.plan(given.snapshot, replace(graph, tasks=tuple(specs)), given.terms)
    critical, in_order = set(plan.critical_path), topological_order(graph.tasks)
    starts = sorted((window, rank) for rank, at in enumerate(in_order) if (window := plan.windows[at]))
    placed = [
        replace(
            tasks[at := in_order[rank]],
            ordinal=ordinal,
            window=window,
            placements=plan.placements[at],
            critical=specs[at].id in critical,
        )
        for ordinal, (window, rank) in enumerate(starts)
    ]
    queued = _queued(given, placed, [tasks[at] for at in in_order if plan.windows[at] is None])
    dag = Dag(
        options.pool,
        options.tenant,
        "",
        replace(options, name=graph.name) if options.name is None else options,
        graph.fingerprint,
        graph.max_parallel,
        given.snapshot.now_ms,
        plan.span or Window(start_ms, start_ms),
        plan.lower_bound_ms,
        plan.peak,
        {"waiting": len(tasks)} if tasks else {},
        queued=bool(queued),
        edges=sum(len(spec.needs) for spec in specs),
        members=sum(spec.count for spec in specs),
    )
    return Draft(dag, placed + queued, evictions=plan.evictions)


def _queued(given: PlanInput, placed: list[Task], tasks: list[Task]) -> list[Task]:
    """Tasks may wait for room, but not for room that cannot come."""
    snapshot, terms, ids, reasons, queued = given.snapshot, given.terms, {t.spec.id for t in tasks}, {}, []
    ends_ms = {task.spec.id: task.window.end_ms for task in placed if task.window} if tasks else {}
    for ordinal, task in enumerate(tasks, len(placed)):
        spec, task = task.spec, replace(task, ordinal=ordinal, queued=True)
        if spec.holds_capacity and spec.group not in reasons:
            if refusal.unsatisfiable(snapshot, task.gang):
                raise NoPlaceError(spec.id)
            window = Window.lasting(terms.start_ms, max(task.duration_ms, DAY))
            more_claims = {} if is_brief(task.booked_ms) else terms.claims_on_long_work
            reasons[spec.group] = refusals.waiting_for(snapshot, task, window, more_claims)
        if spec.holds_capacity and ids.isdisjoint(spec.needs):
            from_ms = max(
                terms.start_ms, terms.prior.release_ms.get(spec.id, 0), *map(ends_ms.__getitem__, spec.needs)
            )
            task = replace(task, waiting_for=reasons[spec.group], could_start_ms=from_ms)
        queued.append(task)
    return queued
