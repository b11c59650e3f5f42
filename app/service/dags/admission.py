"""The second half of admission: check a draft against the ledger as it now is, repair it, and book it.

A large DAG is booked over several commands, so that others are answered in between. Nobody sees it before
the last, and it is withdrawn if that never comes.
"""

import heapq
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from app.engine.task_index import PLANNED, UNPLACED, first
from app.engine.transaction import Transaction
from app.errors import RejectedHoldError, StoreUnavailableError
from app.graph.measures import peak
from app.ledger import verifier
from app.ledger.model import Hold, Window
from app.ledger.times import MINUTE, SECOND
from app.records.dags import Dag, Task
from app.scheduler.earliest import place_earliest
from app.scheduler.sliding import slide
from app.service import tenants
from app.service.dags import drafting, replanning
from app.service.dags.drafting import Draft
from app.service.dags.finder import searches_allowed
from app.service.dags.run import TASKS_A_COMMAND, changing

_ABANDONED_MS = MINUTE
_FRESH_MS = SECOND


class Progress(NamedTuple):
    dag: Dag
    booked: int
    delay_ms: int
    """How much later than drafted the whole plan begins."""
    repaired: bool

    @property
    def is_complete(self) -> bool:
        return self.dag.admitting_until_ms is None


def book(tx: Transaction, draft: Draft, progress: Progress | None = None) -> Progress:
    """Book the next tasks. Call it again, in a new command, until it is complete; else `withdraw`."""
    progress = progress or _open(tx, draft)
    dag = tx.state.all(Dag).get(progress.dag.id)
    if dag is None or dag.has_ended:
        raise StoreUnavailableError("Booking this DAG was held up for too long; send it again.")
    booker = _Booker(tx, dag, progress)
    tasks = draft.tasks[progress.booked : progress.booked + TASKS_A_COMMAND]
    for task in tasks:
        booker.book(task)
    booked = progress.booked + len(tasks)
    if booked < len(draft.tasks):
        dag = tx.put(replace(dag, admitting_until_ms=tx.uptime_ms + _ABANDONED_MS))
    else:
        dag = _complete(tx, dag, booker.repaired)
    return Progress(dag, booked, progress.delay_ms, booker.repaired)


def withdraw(tx: Transaction, dag_id: str) -> bool:
    """Forget some of a DAG whose admission will not be completed. True once nothing is left to forget."""
    dag = tx.state.all(Dag).get(dag_id)
    if dag is None or dag.admitting_until_ms is None:
        return True
    for task in list(islice(tx.state.task_indexes[dag_id].tasks.values(), TASKS_A_COMMAND)):
        tx.delete(task)
    if dag_id in tx.state.task_indexes:
        next_ms = tx.state.uptime.reading(tx.now_ms) + 1
        tx.put(replace(dag, state="cancelled", admitting_until_ms=next_ms))
        return False
    tx.delete(dag)
    return True


def _open(tx: Transaction, draft: Draft) -> Progress:
    """A plan that was to begin a moment ago stands as drafted. One that is older is put off whole."""
    dag = draft.dag
    tenants.get(tx, dag.tenant)
    tx.pool(dag.pool)
    age_ms = tx.now_ms - dag.window.start_ms
    ended = (task.hold and task.hold.window.end_ms <= tx.now_ms for task in draft.tasks[:TASKS_A_COMMAND])
    delay_ms = age_ms if age_ms > _FRESH_MS or any(ended) else 0
    drafting.check_end(tx, dag.options, dag.window.end_ms + delay_ms)
    dag = tx.put(replace(dag, id=tx.new_id(), admitting_until_ms=tx.uptime_ms + _ABANDONED_MS))
    return Progress(dag, 0, delay_ms, False)


def _complete(tx: Transaction, dag: Dag, repaired: bool) -> Dag:
    tx.emit("dag.scheduled", dag.id, dag.tenant, tasks=sum(dag.counts.values()))
    with changing(tx, dag.id) as run:
        run.dag = replace(dag, admitting_until_ms=None)
        table = run.table
        for turn in first(table.stage == UNPLACED, replanning.FRONTIER):  # it lost its node meanwhile
            replanning.unschedule(run, replanning.too_early_after(run, run.tasks[turn]))
        replanning.reschedule(run)
        drafting.check_end(tx, dag.options, int(table.end_ms.max()))
        if repaired:
            holds = (task.hold for task in run.tasks.values())
            run.dag = replace(run.dag, peak=peak((hold.window, hold.placements) for hold in holds if hold))
        for turn in first((table.stage == PLANNED) & (table.start_ms <= tx.now_ms), len(run.tasks)):
            run.put(replace(run.tasks[turn], begun=True))
    return run.dag


class _Booker:
    """Books tasks in turn. After a first conflict, each also makes sure of its needs and `max_parallel`."""

    def __init__(self, tx: Transaction, dag: Dag, progress: Progress) -> None:
        self._tx, self._dag, self._delay_ms = tx, dag, progress.delay_ms
        self._booked = tx.state.all(Task)
        self._searches = searches_allowed(tx.ledger(dag.pool))
        self._last_ends_ms: list[int] | None = None
        self.repaired = progress.repaired

    def book(self, task: Task) -> None:
        start_ms, end_ms = task.window or self._dag.window
        window = Window(start_ms + self._delay_ms, end_ms + self._delay_ms)
        task = replace(task, dag=self._dag.id, window=window)
        if (self.repaired and self._not_before_ms(task) > window.start_ms) or not self._put(task):
            window, placements = (hold := self._repair(task, window)).window, hold.placements
            self._tx.put(replace(task, window=window, placements=placements))
        if self._last_ends_ms is not None and task.spec.duration_ms:
            heapq.heappushpop(self._last_ends_ms, window.end_ms)

    def _put(self, task: Task) -> bool:
        try:
            self._tx.put(task)
        except RejectedHoldError:
            return False
        return True

    def _repair(self, task: Task, window: Window) -> Hold:
        """Later on the same nodes if that is no later than elsewhere, or if no more searches are allowed."""
        tx, self.repaired = self._tx, True
        ledger = tx.ledger(task.pool, tx.claims(task.pool, task.priority))
        start_ms = max(self._not_before_ms(task), window.start_ms, tx.now_ms)
        hold = Hold(window, task.placements, task.tenant)
        may_stay = not (task.placements and verifier.misplaced(ledger, task.gang, task.placements))
        slid = slide(ledger, hold, Window(start_ms)) if may_stay else None
        if slid and (slid.window.start_ms == start_ms or self._searches <= 0):
            return slid
        self._searches -= 1
        found = place_earliest(ledger, task.gang, start_ms, window.duration_ms) or slid
        if found is None:
            raise drafting.refuse(tx, self._dag.options, task.spec)
        return found

    def _not_before_ms(self, task: Task) -> int:
        needs = (self._booked[Task.key_of(task.dag, need)].window for need in task.spec.needs)
        needs_end_ms = max((window.end_ms for window in needs if window), default=0)
        limit = self._dag.max_parallel
        if limit is None or limit >= self._dag.counts["waiting"] or not task.spec.duration_ms:
            return needs_end_ms
        if self._last_ends_ms is None:
            index = self._tx.state.task_indexes.get(task.dag)
            booked = index.tasks.values() if index else ()
            ends_ms = [other.window.end_ms for other in booked if other.window and other.spec.duration_ms]
            self._last_ends_ms = sorted(ends_ms + [0] * limit)[-limit:]
        # Once the first of the `limit` last tasks has ended, fewer than `limit` are left.
        return max(needs_end_ms, self._last_ends_ms[0])
