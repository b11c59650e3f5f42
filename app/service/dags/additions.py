"""Adding tasks and needs to a DAG. The new tasks are planned by themselves, around those that it has."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from app.engine.task_index import BLOCKED
from app.engine.transaction import Transaction
from app.errors import (
    MOST_FINDINGS,
    Finding,
    InvalidGraphError,
    InvalidStateError,
    quoted,
)
from app.graph import model
from app.graph.search.pool import PriorTasks
from app.graph.validation import build_graph, check_size, describe_cycle, find_cycles
from app.ledger.amounts import Amounts
from app.records.dags import Dag, Task
from app.service.dags import drafting, refusals, replanning
from app.service.dags.drafting import Draft, PlanInput
from app.service.dags.finder import Finder
from app.service.dags.run import Run, check_unended, owned
from app.service.staging import OvertakenError
from app.settings import Limits
from app.store import journal

_OVERTAKEN = "Other tasks are being added to this DAG; retry shortly."


class Addition(NamedTuple):
    tasks: Sequence[model.Task]
    needs: Mapping[str, Sequence[str]] = {}
    """By the id of a task that has not started, the needs that it gains."""


class AdditionInput(NamedTuple):
    """The DAG and its pool at one instant, for any thread to read."""

    dag: Dag
    unfinished: Mapping[int, Task]
    ordinals: Mapping[str, int]
    plan_input: PlanInput

    def get(self, task_id: str) -> Task | None:
        return self.unfinished.get(self.ordinals.get(task_id, -1))


def plan_input(tx: Transaction, dag_id: str, addition: Addition) -> AdditionInput:
    dag = owned(tx, dag_id)
    check_may_grow(dag)
    if dag.adding_until_ms is not None:
        raise OvertakenError(_OVERTAKEN)
    check_size(tx.limits, tasks=dag.size + len(addition.tasks))
    run, graph = Run(tx, dag), model.Graph(tuple(addition.tasks), dag.fingerprint, None, dag.max_parallel)
    table, start_ms = run.table, max(tx.now_ms, dag.options.start_ms or 0)
    given = drafting.copy_pool(tx, dag.options, graph, start_ms)
    if dag.max_parallel:
        counted = table.takes_time & (table.end_ms > 0)
        prior = PriorTasks({}, table.start_ms[counted], table.end_ms[counted])
        given = given._replace(terms=given.terms._replace(prior=prior))
    return AdditionInput(dag, run.tasks.copy(), table.ordinals.copy(), given)


def check_may_grow(dag: Dag) -> None:
    check_unended(dag)
    if dag.failure is not None:
        raise InvalidStateError(f"{dag.failure} The DAG is failing; submit a new one.", state=dag.state)


def read_finished(connection: Connection, given: AdditionInput, addition: Addition) -> dict[str, Task]:
    """By id, the finished tasks that the addition names. Only the database has them."""
    ids = {task.id for task in addition.tasks}.union(
        addition.needs, *addition.needs.values(), *(task.needs for task in addition.tasks)
    )
    keys = (Task.key_of(given.dag.id, task_id) for task_id in ids if given.get(task_id) is None)
    found = journal.read(connection, Task, keys).values()
    return {task.spec.id: task for task in found if task.ordinal < given.dag.size}


def draft(given: AdditionInput, addition: Addition, finished: Mapping[str, Task], limits: Limits) -> Draft:
    """Slow, and safe on any thread. It raises the planner's NoPlaceError, as `drafting.draft` does."""
    dag, new_ids = given.dag, {task.id for task in addition.tasks}
    specs = [_with_needs(task, addition.needs.get(task.id, ())) for task in addition.tasks]
    gained = {task_id: needs for task_id, needs in addition.needs.items() if needs and task_id not in new_ids}
    if findings := list(islice(_faults(given, specs, gained, finished), MOST_FINDINGS)):
        raise InvalidGraphError(findings)
    edges = dag.edges + sum(len(spec.needs) for spec in specs)
    for task_id, needs in gained.items():
        _check_unstarted(target := given.get(task_id) or finished[task_id])
        edges += len(set(needs).difference(target.spec.needs))
    members = dag.members + sum(spec.count for spec in specs)
    check_size(limits, edges=edges, members=members)

    def is_outside(need: str) -> bool:
        return need not in new_ids and (need in finished or given.get(need) is not None)

    alone = [
        replace(spec, needs=tuple(need for need in spec.needs if not is_outside(need))) for spec in specs
    ]
    graph = given.plan_input.graph
    if alone:
        graph = build_graph(alone, limits, max_parallel=dag.max_parallel, fingerprint=dag.fingerprint)
    _check_acyclic(given, specs, gained)
    release_ms = {
        spec.id: max(
            (t.window.end_ms for need in spec.needs if (t := given.get(need)) and t.window), default=0
        )
        for spec in specs
    }
    prior = given.plan_input.terms.prior._replace(release_ms=release_ms)
    starts_ms = (task.window.start_ms for task_id in gained if (task := given.get(task_id)) and task.window)
    enough_ms = min(starts_ms, default=dag.window.end_ms)
    terms = given.plan_input.terms._replace(prior=prior, soon_enough_ms=enough_ms)
    drafted = drafting.draft(given.plan_input._replace(graph=graph, terms=terms))
    tasks = [
        replace(
            task,
            dag=dag.id,
            spec=specs[task.position],
            position=dag.size + task.position,
            ordinal=dag.size + task.ordinal,
            critical=False,
        )
        for task in drafted.tasks
    ]
    grown = replace(drafted.dag, id=dag.id, additions=dag.additions, edges=edges, members=members)
    return Draft(grown, tasks, gained, drafted.evictions)


def begin(tx: Transaction, draft: Draft, until_ms: int) -> Dag:
    """The DAG as it is while the draft's tasks are staged."""
    dag = owned(tx, draft.dag.id)
    check_may_grow(dag)
    if dag.additions != draft.dag.additions or dag.adding_until_ms is not None:
        raise OvertakenError(_OVERTAKEN)
    refusals.check_end(tx, dag.options, draft.dag.window.end_ms, dag.window.end_ms)
    return replace(dag, additions=dag.additions + 1, adding_until_ms=until_ms)


def complete(run: Run, draft: Draft) -> None:
    """Count the staged tasks in, and give the older ones their new needs."""
    tx, dag = run.tx, run.dag
    run.size += len(draft.tasks)
    run.counts["waiting"] = run.counts.get("waiting", 0) + len(draft.tasks)
    run.update(
        adding_until_ms=None,
        edges=draft.dag.edges,
        members=draft.dag.members,
        idle_ms=0,
        idle_since_ms=None,
        lower_bound_ms=max(dag.lower_bound_ms, draft.dag.lower_bound_ms),
        peak=max_of_each(dag.peak, draft.dag.peak),
    )
    run.table.tails = None
    tx.emit("dag.grown", dag.id, dag.tenant, tasks=len(draft.tasks))
    if draft.tasks:
        run.blame(max(draft.tasks, key=lambda task: task.window.end_ms if task.window else 0), "added")
    targets = [tx.booking(Task, Task.key_of(dag.id, task_id)) for task_id in draft.needs]
    for task in targets:
        _check_unstarted(task)
        run.blame(task, "added")
        spec = _with_needs(task.spec, draft.needs[task.spec.id])
        after = tuple(other for other in task.after if other not in spec.needs)  # each counts once
        run.change(replace(task, spec=spec, after=after), "planned")
    _cancel_after_failures(run, draft)
    table = run.table
    late = [
        task for task in targets if task.window and table.needs_end_ms(task.ordinal) > task.window.start_ms
    ]
    if late:
        replanning.unschedule(run, [task.ordinal for task in late])
        # The added tasks move up into the room that those left.
        for added in draft.tasks[: replanning.FRONT if run.is_large else None]:
            (finder := Finder(run, run.tasks[added.ordinal])).book(finder.earlier())
        replanning.reschedule(run)
    for task in late if dag.options.when_full != "queue" else ():
        if table.stage[task.ordinal] == BLOCKED:
            raise refusals.no_room(tx, dag.options, task.spec)


def max_of_each(one: Amounts, other: Amounts) -> Amounts:
    return {name: max(one.get(name, 0), other.get(name, 0)) for name in sorted(one | other)}


def _cancel_after_failures(run: Run, draft: Draft) -> None:
    """A task that needs a failed or cancelled one is cancelled, as it would be had it come sooner."""
    if run.counts.get("failed", 0) == run.dag.allowed_failures:
        return
    ids = set[str]().union(*draft.needs.values(), *(task.spec.needs for task in draft.tasks))
    needs = run.tx.find_all(Task, (Task.key_of(run.dag.id, task_id) for task_id in ids)).values()
    failed = [
        need.spec.id
        for need in needs
        if need.state == "cancelled" or (need.state == "failed" and not need.spec.allow_failure)
    ]
    run.update(cancelling_after=(*run.dag.cancelling_after, *sorted(failed)))


def _with_needs(task: model.Task, needs: Sequence[str]) -> model.Task:
    return replace(task, needs=tuple(dict.fromkeys((*task.needs, *needs))))


def _check_unstarted(task: Task) -> None:
    if task.state not in ("waiting", "ready"):
        detail = f"Task {quoted(task.spec.id)} is {task.state}; only one that has not started gains needs."
        raise InvalidStateError(detail, state=task.state, task=task.spec.id)


def _faults(
    given: AdditionInput,
    specs: Sequence[model.Task],
    gained: Mapping[str, Sequence[str]],
    finished: Mapping[str, Task],
) -> Iterator[Finding]:
    """Faults in how they name the DAG's tasks. `build_graph` judges the new ones among themselves."""
    new_ids = {spec.id for spec in specs}
    for position, spec in enumerate(specs):
        if spec.id in finished or given.get(spec.id):
            yield Finding(
                f"tasks.{position}.id", f"the DAG already has a task {quoted(spec.id)}; rename this one"
            )
    for task_id, needs in gained.items():
        for named in (task_id, *needs):
            if not (named in new_ids or named in finished or given.get(named)):
                yield Finding(f"needs.{task_id[:100]}", f"{quoted(named)} is no task")


def _check_acyclic(
    given: AdditionInput, specs: Sequence[model.Task], gained: Mapping[str, Sequence[str]]
) -> None:
    """A new cycle passes through the needs that older tasks gain, so only their ancestors are walked."""
    new = {spec.id: spec for spec in specs}
    ids = list(dict.fromkeys(need for needs in gained.values() for need in needs))
    numbers, needs = {task_id: number for number, task_id in enumerate(ids)}, []
    for task_id in ids:  # it grows as ancestors are found
        if task := given.get(task_id):
            named = (*task.waits_for, *gained.get(task_id, ()))
        else:
            named = new[task_id].needs if task_id in new else ()
        for need in named:
            if numbers.setdefault(need, len(ids)) == len(ids):
                ids.append(need)
        needs.append([numbers[need] for need in named])
    for cycle in find_cycles(needs):
        raise InvalidGraphError.at("needs", describe_cycle([ids[number] for number in cycle]))
