"""Admission as the server runs it: its steps go to and fro between the writer and other threads."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.engine.writer import Writer
from app.errors import BerthError
from app.graph import model, planner
from app.graph.plans import NoPlaceError
from app.records.dags import Dag, DagOptions, Task
from app.records.reservations import Obstacle
from app.service import conflicts, queue
from app.service.dags import additions, admission, drafting, refusals, settling
from app.service.dags.additions import Addition
from app.service.dags.drafting import Draft
from app.service.dags.run import TASKS_A_TURN, Run
from app.service.staging import Admission


class Admitted(NamedTuple):
    """A DAG and some of its tasks as they were booked, or would be."""

    dag: Dag
    tasks: list[Task]
    evicts: Sequence[Obstacle]


Check = Callable[[Admitted, int], None]
"""Given the outcome and the time, inside the command that completes it. It may raise, to book nothing."""


@cache
def warm_up() -> None:
    """Load the planner in the background, once in a process. The thread does not hold up an exit."""
    threading.Thread(target=planner.warm_up, name="planner-warm-up", daemon=True).start()


async def admit(steps: Admission, options: DagOptions, graph: model.Graph, check: Check | None) -> Admitted:
    """With no check, it is a dry run."""
    given = await steps.command(lambda tx: drafting.plan_input(tx, options, graph))
    draft = await _draft(steps, partial(drafting.draft, given), given.options, graph.tasks)
    if check:
        return await _book(steps, draft._replace(dag=replace(draft.dag, admitting_for=steps.key_id)), check)

    def preview(tx: Transaction) -> Admitted:
        refusals.check_end(tx, given.options, draft.dag.window.end_ms)
        if draft.dag.queued:
            queue.check_may_wait(tx, draft.dag.tenant, draft.dag.user)
        return Admitted(draft.dag, draft.tasks, _would_evict(tx, draft))

    return await steps.command(preview)


async def add(steps: Admission, dag: Dag, addition: Addition, check: Check | None) -> Admitted:
    """The DAG and the tasks that changed."""
    given = await steps.command(lambda tx: additions.plan_input(tx, dag.id, addition))
    finished = await steps.writer.query(partial(additions.read_finished, given=given, addition=addition))
    plan = partial(additions.draft, given, addition, finished, steps.writer.engine.settings)
    draft = await _draft(steps, plan, dag.options, addition.tasks)
    return await (
        _book(steps, draft, check) if check else steps.command(partial(_preview_addition, draft=draft))
    )


async def resume(writer: Writer, dag_id: str) -> None:
    """See through what a command had no time for. The DAG's timer does it if this cannot."""
    with suppress(BerthError):
        while await writer.run(partial(settling.resume, dag_id=dag_id)):
            pass


async def _draft(
    steps: Admission, plan: Callable[[], Draft], options: DagOptions, tasks: Sequence[model.Task]
) -> Draft:
    try:
        return await asyncio.to_thread(plan)
    except NoPlaceError as error:
        stuck = next(task for task in tasks if task.id == error.task_id)
    raise await steps.command(lambda tx: refusals.no_room(tx, options, stuck))


async def _book(steps: Admission, draft: Draft, check: Check) -> Admitted:
    def complete(tx: Transaction, done: admission.Progress) -> Admitted:
        """In the same command, since a brief task may have lapsed by the next."""
        check(admitted := _as_booked(tx, done.dag.id, draft, done.evicts), tx.now_ms)
        return admitted

    booked = await steps.book(lambda tx, done: admission.book(tx, draft, done), complete, admission.abandon)
    if booked.dag.resume_ms is None:
        return booked
    await resume(steps.writer, booked.dag.id)
    readied = await steps.writer.run(lambda tx: _as_booked(tx, booked.dag.id, draft, booked.evicts))
    return readied if [t.window for t in readied.tasks] == [t.window for t in booked.tasks] else booked


def _as_booked(tx: Transaction, dag_id: str, draft: Draft, evicts: Sequence[Obstacle]) -> Admitted:
    """The DAG, with the draft's tasks and those that gained needs."""
    live = (run := Run(tx, tx.booking(Dag, dag_id))).tasks
    tasks = [live[task.ordinal] for task in draft.tasks if task.ordinal in live]
    others = [*draft.needs, *(task.spec.id for task in draft.tasks if task.ordinal not in live)]
    tasks += tx.find_all(Task, (Task.key_of(dag_id, task_id) for task_id in others)).values()
    return Admitted(run.dag, tasks, evicts)


def _preview_addition(tx: Transaction, draft: Draft) -> Admitted:
    """A dry run of an addition. One that would take several commands is answered from its draft."""
    if len(draft.tasks) > TASKS_A_TURN:
        dag = additions.begin(tx, draft, tx.uptime_ms)
        counts = dag.counts | {"waiting": dag.counts.get("waiting", 0) + len(draft.tasks)}
        window = dag.window._replace(end_ms=max(dag.window.end_ms, draft.dag.window.end_ms))
        return Admitted(replace(dag, counts=counts, window=window), draft.tasks, _would_evict(tx, draft))
    with tx.trial():
        savepoint, done = tx.savepoint(), admission.book(tx, draft)
        while not done.is_complete:
            done = admission.book(tx, draft, done)
        changed = {at: new for at, _, new in tx.changes[savepoint[0] :] if isinstance(new, Task)}
        return Admitted(done.dag, list(changed.values()), done.evicts)


def _would_evict(tx: Transaction, draft: Draft) -> list[Obstacle]:
    found = draft.evictions.values()
    victims = {victim: one.hold.placements[0].node for one in found for victim in one.victims if one.hold}
    return conflicts.obstacles(tx, victims.items())
