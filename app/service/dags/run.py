"""One command's changes to a DAG: its tasks change one by one, and its own record once, at the end."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from msgspec.structs import replace

from app.engine.task_index import BEGUN, BLOCKED, PLANNED, READY, first
from app.engine.transaction import Transaction
from app.errors import NotFoundError, quoted
from app.ledger.model import Hold, Window
from app.ledger.times import FOREVER
from app.records.dags import Dag, DagState, Task, TaskState
from app.scheduler.scored_ledger import ScoredLedger

TASKS_A_COMMAND = 2_500
"""No more tasks than this are booked, made ready or cancelled before other commands get their turn."""


def get(tx: Transaction, dag_id: str) -> Dag:
    """A DAG that the caller may see."""
    dag = tx.booking(Dag, dag_id)
    if dag.admitting_until_ms is not None:
        raise NotFoundError(f"There is no dag {quoted(dag_id)}; check the id.")
    return dag


@contextmanager
def changing(tx: Transaction, dag_id: str) -> Iterator["Run"]:
    run = Run(tx, tx.state.all(Dag)[dag_id])
    yield run
    run.close()


class Run:
    def __init__(self, tx: Transaction, dag: Dag) -> None:
        self.tx = tx
        self.dag = dag
        index = tx.state.task_indexes[dag.id]
        self.tasks, self.table = index.tasks, index.table
        self.unscheduled: dict[int, Hold] = {}
        """By turn, the holds that this command took from tasks, to place them anew."""
        self.moved = False
        self._counts = dict(dag.counts)

    @property
    def ledger(self) -> ScoredLedger:
        """The pool as it now stands, with the claims that bind the DAG."""
        return self.tx.ledger(self.dag.pool, self.tx.claims(self.dag.pool, self.dag.priority))

    def put(self, task: Task) -> Task:
        self._counts[self.tasks[task.turn].state] -= 1
        self._counts[task.state] = self._counts.get(task.state, 0) + 1
        return self.tx.put(task)

    def emit(self, change: str, task: Task, **data: object) -> None:
        self.tx.emit(f"task.{change}", task.dag, task.tenant, task=task.spec.id, attempt=task.attempt, **data)

    def book(self, task: Task, hold: Hold) -> None:
        """Give a task that has not started its window, and its placements if it takes any."""
        self.moved |= hold != self.unscheduled.get(task.turn)
        begun = hold.window.start_ms <= self.tx.at_ms
        window, placements = hold.window, hold.placements
        self.put(
            replace(
                task, state="waiting", window=window, placements=placements, begun=begun, waiting_for=None
            )
        )

    def unschedule(self, task: Task) -> None:
        """Take its window from a task, which then waits to be placed anew."""
        if task.window is not None:
            self.unscheduled[task.turn] = Hold(task.window, task.placements, task.tenant)
        self.put(replace(task, state="waiting", window=None, placements=(), begun=False, delayed=True))

    def finish(self, task: Task, state: TaskState, reason: str | None = None) -> Task:
        """A finished task keeps as much of its window as it used."""
        at_ms = self.tx.at_ms
        if task.window is None or task.started_ms is None:
            task = replace(task, window=None, placements=(), waiting_for=None)
        else:
            start_ms, end_ms = task.window
            task = replace(task, window=Window(start_ms, max(start_ms, min(end_ms, at_ms))), silent_ms=None)
        return self.put(replace(task, state=state, finished_ms=at_ms, reason=reason))

    def enter(self, state: DagState, reason: str | None = None) -> None:
        self.tx.emit(f"dag.{state}", self.dag.id, self.dag.tenant, **({"reason": reason} if reason else {}))
        self.dag = replace(self.dag, state=state, reason=reason)

    def resume_later(self) -> None:
        """Go on after the commands that wait. Past the batch's time, so that its timers come to an end."""
        self.dag = replace(self.dag, resume_ms=self.dag.resume_ms or self.tx.now_ms + 1)

    def close(self) -> None:
        before = self.tx.state.all(Dag)[self.dag.id]
        if self.dag.has_ended:
            self._wind_down()
        elif self.tasks:
            self._make_ready()
        else:
            failed = self._counts.get("failed", 0)
            reason = f"{failed:,} of its tasks failed." if failed else None
            self.enter("failed" if failed else "succeeded", reason)
        self._time_idleness()
        self.dag = replace(
            self.dag,
            window=self._window(),
            counts={state: count for state, count in self._counts.items() if count},
            blocked=bool((self.table.stage == BLOCKED).any()),
            finished_ms=None if self.tasks else self.tx.at_ms,
        )
        if self.moved:
            self.tx.emit("dag.replanned", self.dag.id, self.dag.tenant)
        if self.dag.is_late and not before.is_late:
            self.tx.emit("dag.late", self.dag.id, self.dag.tenant)
        if self.dag != before:
            self.tx.put(self.dag)

    def _make_ready(self) -> None:
        table, limit = self.table, self.dag.max_parallel
        startable = (table.stage == BEGUN) & (table.unmet == 0)
        turns = first(startable, TASKS_A_COMMAND)
        if turns and limit is not None:
            vacant = limit - int(((table.stage >= READY) & table.takes_time).sum())
            admitted = first(startable & table.takes_time, max(vacant, 0))
            turns = sorted(admitted + first(startable & ~table.takes_time, TASKS_A_COMMAND))
        for turn in turns[:TASKS_A_COMMAND]:
            self.emit("ready", self.put(replace(self.tasks[turn], state="ready")))
        if len(turns) >= TASKS_A_COMMAND:
            self.resume_later()

    def _wind_down(self) -> None:
        """Cancel what has not started."""
        unstarted = (task for task in self.tasks.values() if task.state != "running")
        some = list(islice(unstarted, TASKS_A_COMMAND))
        for task in some:
            self.finish(task, "cancelled")
        if len(some) == TASKS_A_COMMAND:
            self.resume_later()

    def _time_idleness(self) -> None:
        """The clock runs while a task is ready and none is running. A report sets it back to zero."""
        tx, dag = self.tx, self.dag
        unattended = not dag.has_ended and not self._counts.get("running")
        if unattended and self._counts.get("ready"):
            if dag.idle_since_ms is None:
                self.dag = replace(dag, idle_since_ms=tx.uptime_ms)
        elif dag.idle_since_ms is None:
            return
        elif unattended and tx.at_ms < tx.now_ms:
            # A timer is being caught up. What lapsed can only be placed from now, but was ready all along.
            self.dag = replace(dag, resume_ms=tx.now_ms)
        else:
            self.dag = replace(
                dag, idle_ms=dag.idle_ms + tx.uptime_ms - dag.idle_since_ms, idle_since_ms=None
            )

    def _window(self) -> Window:
        """From the first start to the last end. Where no task has a window, the last plan stands."""
        dag, at_ms = self.dag, self.tx.at_ms
        start_ms = min(dag.first_start_ms or FOREVER, int(self.table.start_ms.min()))
        if start_ms == FOREVER:
            return Window(at_ms, at_ms) if dag.state == "succeeded" else dag.window
        unplanned = dag.window.end_ms if self.tasks and self.table.stage.max() < PLANNED else 0
        return Window(start_ms, max(int(self.table.end_ms.max()), at_ms, unplanned))
