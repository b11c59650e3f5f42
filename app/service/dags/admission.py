"""The second half of admission: check a draft against the ledger as it now is, repair it, and book it.

Its tasks are staged, a turn's worth in each command. Added tasks take the same way.
"""

from typing import NamedTuple

from msgspec.structs import replace

from app.engine.searches import DeferredSearchError
from app.engine.task_index import FINISHED, UNPLACED, first
from app.engine.transaction import Transaction
from app.errors import RejectedHoldError, StoreUnavailableError
from app.graph.measures import peak
from app.ledger.model import Window
from app.ledger.times import FOREVER, SECOND
from app.records.dags import Dag, Task
from app.records.reservations import Obstacle
from app.service import queue, tenants
from app.service.dags import additions, refusals, replanning
from app.service.dags.drafting import Draft
from app.service.dags.finder import Finder
from app.service.dags.run import TASKS_A_TURN, Run
from app.service.dags.settling import editing
from app.service.parents import allotments
from app.service.staging import ABANDONED_MS

_FRESH_MS = SECOND
_PEAK_RECOUNTED_TASKS = 2_000


class Progress(NamedTuple):
    dag: Dag
    booked: int = 0
    delay_ms: int = 0
    """How much later than drafted the whole plan begins."""
    repaired: bool = False
    evicts: tuple[Obstacle, ...] = ()

    @property
    def id(self) -> str:
        return self.dag.id

    @property
    def is_complete(self) -> bool:
        return not self.dag.is_booking


def book(tx: Transaction, draft: Draft, progress: Progress | None = None) -> Progress:
    """Book the next tasks. Call it again, in a new command, until it is complete; else `abandon`."""
    progress = progress or _open(tx, draft)
    dag = tx.state.all(Dag).get(progress.id)
    if draft.dag.id:
        additions.check_may_grow(dag or tx.booking(Dag, draft.dag.id))
    if dag is None or dag.has_ended or not dag.is_booking or dag.additions != progress.dag.additions:
        raise StoreUnavailableError("Booking these tasks was held up for too long; send them again.")
    tx.check_not_moving(draft.dag)
    run, booked, repaired = Run(tx, dag), progress.booked, progress.repaired
    for task in draft.tasks[booked : booked + TASKS_A_TURN]:
        savepoint = tx.savepoint()
        try:
            repaired |= not _stage(
                run, draft, task, progress.delay_ms, checks_order=repaired or bool(draft.dag.id)
            )
        except DeferredSearchError:  # its task gets a command to itself, so that no other is booked twice
            if booked == progress.booked:
                raise
            tx.undo(savepoint)
            break
        booked += 1
        if tx.is_turn_over or tx.proposals:
            break
    if booked < len(draft.tasks):
        dag = tx.put(_staging_until(dag, tx.uptime_ms + ABANDONED_MS))
    else:
        dag = _complete(tx, dag, draft, repaired)
    return Progress(dag, booked, progress.delay_ms, repaired, (*progress.evicts, *run.evicts))


def withdraw(tx: Transaction, dag_id: str) -> bool:
    """Forget some staged tasks that will not be completed. True once nothing is left to forget."""
    dag = tx.state.all(Dag).get(dag_id)
    if dag is None or not dag.is_booking:
        return True
    run = Run(tx, dag)
    ordinals = first(run.table.stage[dag.size :] != FINISHED, TASKS_A_TURN + 1)
    for ordinal in ordinals[:TASKS_A_TURN]:
        tx.delete(run.tasks[dag.size + ordinal])
    if len(ordinals) > TASKS_A_TURN:
        # The count changes too, so that whoever was booking these tasks cannot go on.
        dag = replace(dag, additions=dag.additions + 1)
        tx.put(_staging_until(dag, tx.state.uptime.reading(tx.now_ms) + 1))
        return False
    if dag.is_staged:
        tx.delete(dag)
    else:
        with editing(tx, dag.id) as run:
            run.update(adding_until_ms=None)
    return True


def abandon(tx: Transaction, progress: Progress) -> Progress | None:
    """As `withdraw`, unless its timer has done that and another addition may have begun. None when done."""
    dag = tx.state.all(Dag).get(progress.id)
    if dag is None or (not dag.is_staged and dag.additions != progress.dag.additions):
        return None
    return None if withdraw(tx, dag.id) else progress._replace(dag=tx.state.all(Dag)[dag.id])


def _staging_until(dag: Dag, uptime_ms: int) -> Dag:
    return replace(dag, **{"admitting_until_ms" if dag.is_staged else "adding_until_ms": uptime_ms})


def _open(tx: Transaction, draft: Draft) -> Progress:
    """A plan that was to begin a moment ago stands as drafted. One that is older is put off whole."""
    dag, until_ms = draft.dag, tx.uptime_ms + ABANDONED_MS
    tenants.get(tx, dag.tenant)
    tx.pool(dag.pool)
    if dag.within and (parent := tx.state.reservations.get(dag.within.parent)):
        allotments.follow(tx, parent)  # no pass does that for a parent with nothing inside
    tx.check_not_moving(dag)
    age_ms = tx.now_ms - dag.window.start_ms
    ended = (task.hold and task.hold.window.end_ms <= tx.now_ms for task in draft.tasks[:TASKS_A_TURN])
    delay_ms = age_ms if age_ms > _FRESH_MS or any(ended) else 0
    if any(found.postponed for found in draft.evictions.values()):  # grace runs only from now
        delay_ms = max(delay_ms, tx.now_ms - dag.created_ms)
    if dag.id:
        dag = additions.begin(tx, draft, until_ms)
    else:
        tenants.priority_for(tx, dag.tenant, dag.priority)  # its limit may have fallen during planning
        refusals.check_end(tx, dag.options, dag.window.end_ms + delay_ms)
        dag = replace(dag, id=tx.new_id(), admitting_until_ms=until_ms)
    return Progress(tx.put(dag), delay_ms=delay_ms)


def _stage(run: Run, draft: Draft, task: Task, delay_ms: int, *, checks_order: bool) -> bool:
    """False if the task could not be booked as it was drafted, and was placed anew."""
    window = task.window and Window(task.window.start_ms + delay_ms, task.window.end_ms + delay_ms)
    staged = "begun" if window and window.start_ms <= run.tx.now_ms else None
    task = replace(task, dag=run.dag.id, window=window, staged=staged)
    if task.queued:
        _check_may_wait(run)
    eviction, savepoint, told = draft.evictions.get(task.spec.id), run.tx.savepoint(), len(run.evicts)
    if run.try_put(task, victims=eviction.victims if eviction else ()):
        if not (window and checks_order) or Finder(run, task).is_in_order(window):
            return True
        if eviction:  # nobody loses room to a window that the task cannot keep
            run.tx.undo(savepoint)
            del run.evicts[told:]
    if window:
        run.unscheduled[task.ordinal] = task.holding(window, task.placements)
    _repair(run, run.put(task.without_window()))
    return False


def _repair(run: Run, task: Task) -> None:
    """Place a task anew. It waits if one of its needs has no place, or if its DAG queues."""
    if run.not_before_ms(task) == FOREVER:
        run.put(replace(task, queued=bool(run.table.queued.take(run.table.needs(task.ordinal)).any())))
    elif not (finder := Finder(run, task)).book(found := finder.anew(purpose=None)):
        if run.tx.may_search_again and (found.hold or found.is_unfinished):
            raise RejectedHoldError("the pool has changed since the search")
        if run.dag.options.when_full != "queue":
            raise refusals.no_room(run.tx, run.dag.options, task.spec)
        _check_may_wait(run)
        run.put(replace(task, queued=True))


def _check_may_wait(run: Run) -> None:
    if not run.table.queued.any():
        queue.check_may_wait(run.tx, run.dag.tenant, run.dag.user)


def _complete(tx: Transaction, dag: Dag, draft: Draft, repaired: bool) -> Dag:
    """Show the staged tasks, and begin their run."""
    with editing(tx, dag.id) as run:
        if dag.is_staged:
            tx.emit("dag.scheduled", dag.id, dag.tenant, tasks=len(draft.tasks))
            run.size = len(draft.tasks)
            run.update(admitting_until_ms=None, admitting_for=None)
            run.renew()
        else:
            additions.complete(run, draft)
        for ordinal in first((run.table.stage == UNPLACED) & ~run.table.queued, replanning.FRONT):
            replanning.push_back_dependants(run, run.tasks[ordinal])  # it lost its room while it was staged
        replanning.reschedule(run)
        if (repaired or not dag.is_staged) and len(run.tasks) <= _PEAK_RECOUNTED_TASKS:
            now = peak((hold.window, hold.placements) for task in run.tasks.values() if (hold := task.hold))
            run.update(peak=now if dag.is_staged else additions.max_of_each(run.dag.peak, now))
    if run.table.waiting_for_room().size:  # room may have been freed while they were planned or staged
        tx.state.freed_room.of(dag.scope).ended.setdefault(dag.id, [])
        tx.state.agenda.woken.add(dag.scope)
    refusals.check_end(tx, dag.options, run.dag.window.end_ms, 0 if dag.is_staged else dag.window.end_ms)
    return run.dag
