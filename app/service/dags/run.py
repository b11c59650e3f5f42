"""A DAG that one command has open. Its tasks change one by one, by the table here, and its record once."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from app.engine.task_index import BLOCKED, TaskIndex, TaskTable
from app.engine.transaction import TURN, Transaction
from app.errors import InvalidStateError, NotFoundError, RejectedHoldError, quoted
from app.ledger.ledger import Owner
from app.ledger.model import Hold, Window
from app.ledger.times import FOREVER
from app.records.dags import Cause, Dag, DagOptions, DagState, Task, TaskState
from app.records.reservations import Obstacle
from app.scheduler.scored_ledger import NO_CLAIMS, Claims
from app.service import durations
from app.service.reservations import eviction

TASKS_A_TURN = TURN // 375
SMALL_DAG = 64
"""With no more unfinished tasks than this, the whole plan is kept in order."""
UNSTARTED: tuple[TaskState, ...] = ("waiting", "ready")
UNFINISHED: tuple[TaskState, ...] = (*UNSTARTED, "running")


class Transition(NamedTuple):
    sources: tuple[TaskState, ...]
    target: TaskState
    has_event: bool = True


TRANSITIONS = {
    "planned": Transition(UNSTARTED, "waiting", has_event=False),
    "blocked": Transition(("waiting",), "waiting"),
    "postponed": Transition(UNSTARTED, "waiting"),
    "ready": Transition(("waiting",), "ready"),
    "lapsed": Transition(("ready",), "waiting"),
    "started": Transition(("ready",), "running"),
    "overdue": Transition(("running",), "running"),
    "retried": Transition(("running",), "waiting"),
    "succeeded": Transition(("running",), "succeeded"),
    "failed": Transition(("running",), "failed"),
    "skipped": Transition(UNFINISHED, "skipped"),
    "dropped": Transition(UNSTARTED, "cancelled", has_event=False),
    "cancelled": Transition(("running",), "cancelled"),
}
"""Every change of a task's state. Its event is `task.` and its name."""


def get(tx: Transaction, dag_id: str) -> Dag:
    """A DAG that the caller may see."""
    dag = tx.booking(Dag, dag_id)
    if dag.is_staged:
        raise NotFoundError(f"There is no dag {quoted(dag_id)}; check the id.")
    return dag


def owned(tx: Transaction, dag_id: str) -> Dag:
    """A DAG that the caller may change."""
    dag = get(tx, dag_id)
    tx.caller.check_owns(dag)
    tx.check_not_moving(dag)
    return dag


def check_unended(dag: Dag) -> None:
    if dag.has_ended:
        raise InvalidStateError(f"The DAG is {dag.state}; submit a new one.", state=dag.state)


def longest_hold_ms(tx: Transaction, options: DagOptions) -> int:
    limit_ms = None if options.any_duration else durations.max_duration_ms(tx, options.scope, options.tenant)
    return limit_ms or FOREVER


class Run:
    def __init__(self, tx: Transaction, dag: Dag) -> None:
        self.tx = tx
        self.dag = self.saved = dag
        self.size = dag.size
        self.counts = dict(dag.counts)
        self.unscheduled: dict[int, Hold] = {}
        """By ordinal, the holds that this command took from tasks, to place them anew."""
        self.moved = False
        self.blamed: tuple[str, Cause, int] | None = None
        """The task that answers for it if this command makes the DAG's end later, why, and up to how much."""
        self.evicts: list[Obstacle] = []
        self.defers_placing = False
        """Whether tasks that lack a window are left to the DAG's timer."""
        self._index = tx.state.task_indexes.get(dag.id) or TaskIndex()

    @property
    def tasks(self) -> dict[int, Task]:
        """The unfinished ones, by ordinal."""
        return self._index.tasks

    @property
    def table(self) -> TaskTable:
        return self._index.table

    @property
    def is_large(self) -> bool:
        return len(self.tasks) > SMALL_DAG

    @property
    def is_stopping(self) -> bool:
        """Whether tasks that have not started are being cancelled, but for those that always run."""
        return self.dag.has_ended or self.dag.failure is not None

    @property
    def is_alone_in_queue(self) -> bool:
        own = (self.table.stage == BLOCKED) & self.table.queued
        return self.tx.pool(self.dag.scope).pending.length == int(own.sum())

    def claims_on(self, task: Task) -> Claims:
        """What lost its room goes before the queue."""
        goes_first = self.is_alone_in_queue if task.queued else task.displaced or task.waiting_for
        return NO_CLAIMS if goes_first else self.tx.claims(task.scope, task.priority, task.booked_ms)

    def not_before_ms(self, task: Task) -> int:
        """FOREVER while one of its needs has no window."""
        first_ms = max(self.tx.now_ms, self.dag.options.start_ms or 0, task.not_before_ms)
        return max(first_ms, self.table.needs_end_ms(task.ordinal))

    # The DAG

    def update(self, **fields: object) -> None:
        self.dag = replace(self.dag, **fields)

    def enter(self, state: DagState, reason: str | None = None) -> None:
        self.tx.emit(f"dag.{state}", self.dag.id, self.dag.tenant, **({"reason": reason} if reason else {}))
        self.update(state=state, reason=reason)

    def renew(self) -> None:
        if self.dag.options.ttl_ms is not None:
            self.update(lease_ms=self.tx.uptime_ms + self.dag.options.ttl_ms)

    def blame(self, task: Task, cause: Cause, at_most_ms: int = FOREVER) -> None:
        self.blamed = self.blamed or (task.spec.id, cause, at_most_ms)

    def mark_out_of_order(self) -> None:
        """A task has become later. In a large DAG only its nearest descendants follow it."""
        if self.is_large and not self.dag.out_of_order:
            self.update(out_of_order=True)

    def resume_later(self) -> None:
        """The timer is set past this batch's time, so that it cannot ring in it."""
        self.update(resume_ms=self.dag.resume_ms or self.tx.now_ms + 1)

    # Its tasks

    def change(self, task: Task, name: str, claims: Claims | None = None, **data: object) -> Task:
        """Take a transition. `data` goes into its event."""
        sources, target, has_event = TRANSITIONS[name]
        if task.state not in sources:
            raise RuntimeError(f"a task that is {task.state} cannot be {name}")
        if target not in UNFINISHED and task.ordinal >= self.size:
            self.tx.delete(task)
            return task
        task = self.put(replace(task if target in UNFINISHED else self._finished(task), state=target), claims)
        if has_event:
            self.emit(name, task, **data)
        return task

    def put(self, task: Task, claims: Claims | None = None) -> Task:
        before = self.tasks.get(task.ordinal) if task.ordinal < self.size else None
        if before is not None:
            planned = before.planned or (before.window if before.window != task.window else None)
            task = task if planned == task.planned else replace(task, planned=planned)
        self.tx.put(task, claims)
        self._index = self.tx.state.task_indexes.get(task.dag, self._index)
        if before is not None:
            self.counts[before.state] -= 1
            self.counts[task.state] = self.counts.get(task.state, 0) + 1
        return task

    def try_put(self, task: Task, claims: Claims | None = None, victims: Sequence[Owner] = ()) -> bool:
        """False, with nothing changed, if the verifier rejects the task's hold."""
        savepoint, told = self.tx.savepoint(), []
        try:
            if victims and task.hold:
                binding = self.claims_on(task) if claims is None else claims
                told = eviction.give_notice(self.tx, task.hold, victims, claims=binding)
            self.put(task, claims)
        except RejectedHoldError:
            self.tx.undo(savepoint)
            return False
        self.evicts += told
        return True

    def emit(self, name: str, task: Task, **data: object) -> None:
        if task.ordinal < self.size:
            data = {"task": task.spec.id, "attempt": task.attempt, **data}
            self.tx.emit(f"task.{name}", task.dag, task.tenant, **data)

    def book(self, task: Task, hold: Hold, claims: Claims, victims: Sequence[Owner] = ()) -> bool:
        """Give a task that has not started a window, and its placements. False if the verifier says no."""
        is_seen, has_begun = task.ordinal < self.size, hold.window.start_ms <= self.tx.at_ms
        booked = replace(
            task.without_window(),
            state=TRANSITIONS["planned"].target,
            window=hold.window,
            placements=hold.placements,
            begun=has_begun and is_seen,
            staged="begun" if has_begun and not is_seen else None,
            queued=False,
            displaced=False,
        )
        if not self.try_put(booked, claims, victims):
            return False
        self.moved |= is_seen and hold != self.unscheduled.get(task.ordinal)
        return True

    def unschedule(self, task: Task, name: str = "planned", **data: object) -> Task:
        """Take its window from a task. It is placed anew when the run settles."""
        if task.window is not None:
            self.unscheduled[task.ordinal] = task.holding(task.window, task.placements)
        self.mark_out_of_order()
        return self.change(replace(task.without_window(), delayed=True), name, None, **data)

    def _finished(self, task: Task) -> Task:
        """It keeps as much of its window as it used."""
        at_ms = self.tx.at_ms
        self.tx.state.agenda.woken.add(task.scope)  # its dependants may move, even if it held nothing
        if task.window is None or task.started_ms is None:
            return replace(task.without_window(), finished_ms=at_ms)
        start_ms, end_ms = task.window
        used = Window(start_ms, max(start_ms, min(end_ms, at_ms)))
        return replace(task, window=used, silent_ms=None, finished_ms=at_ms)
