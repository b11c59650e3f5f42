"""Driving a DAG: start what is ready, report what ends, and stop what has lost its hold."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from berth import defaults
from berth.api.base import PAGE_SIZE
from berth.api.dags import LIVE
from berth.errors import BerthError, Refused
from berth.lease import Lease
from berth.models import Dag, DagSummary, ReportResult, Task
from berth.outages import Outage, logger, persist
from berth.replies import Document
from berth.transport import Transport, route

STEP_SECONDS = 0.05
_READY_SECONDS = 0.5
_RECONCILE_SECONDS = 1.0
_LONGEST_REQUEST_SECONDS = 30
_CLOSING_SECONDS = 5
_REPORTS_AT_ONCE = 100
_RETRIED_REFUSALS = ("unauthenticated", "forbidden", "not_found")
"""These may pass. Whether the DAG is gone is for its lease to say."""


class Work(Protocol):
    """A task's attempt, while it runs. Neither method may block. `subprocess.Popen` is one."""

    def poll(self) -> int | None:
        """None while it runs, then 0 for success."""

    def terminate(self) -> None: ...


@dataclass
class Attempt:
    task: Task
    work: Work | None = None
    code: int | None = None
    error: Exception | None = None
    """Why it could not be started."""
    loss: str | None = None
    """Why it was stopped."""
    started_at: float = field(default_factory=time.monotonic)

    @property
    def booked_seconds(self) -> float:
        return (self.task.end - self.task.start).total_seconds() if self.task.start and self.task.end else 0

    @property
    def is_past_timeout(self) -> bool:
        """Whether it has outlasted the latest end that Berth can give its hold."""
        return time.monotonic() - self.started_at > max(self.task.timeout, self.booked_seconds)

    @property
    def failure(self) -> str | None:
        """Why it did not succeed."""
        if self.error:
            return f"It could not be started. {self.error}"
        if self.loss:
            return f"It was stopped. {self.loss}"
        return f"It exited with code {self.code}." if self.code else None


class Driver:
    """`start` gets a task once Berth has confirmed its placements. `on_end` gets each attempt that has ended.

    No step waits out an outage: reports stay in the outbox, so that running work is still looked after.
    Tasks are read only once the lease has heard of a change.
    """

    def __init__(
        self,
        http: Transport,
        dag: DagSummary,
        start: Callable[[Task], Work],
        on_end: Callable[[Attempt], object] | None = None,
        stop_when_unreachable: bool = False,
    ) -> None:
        self.dag_id, self.state = dag.id, dag.state
        self._start, self._on_end = start, on_end
        self._owner, self._holder = http, http.for_lease(dag.lease_token, dag.ttl)
        self._http = self._holder.limited(
            0, min((dag.ttl or defaults.TTL_SECONDS) / 4, _LONGEST_REQUEST_SECONDS)
        )
        self._outage = Outage(self._http.outage_pause_seconds)
        summary = DagSummary(id=dag.id, ttl=dag.ttl)
        self._lease = Lease(self._holder, summary, stop_when_unreachable, self._outage)
        self._running: dict[str, Attempt] = {}
        self._outbox: list[Document] = []
        self._ready: list[Task] = []
        self._changes = self._changes_read = self._changes_reconciled = 0
        self._read_ready_at = self._reconcile_at = self._retry_at = 0.0

    async def run(self) -> Dag:
        """Until the DAG and its work have ended. Any exception stops the work and cancels the DAG."""
        try:
            while self.state in LIVE or self._running or self._outbox:
                await self.step()
                await self._http.sleep(STEP_SECONDS)
        except BaseException:
            await self.cancel()
            raise
        self._lease.close()
        read = partial(self._holder.about, self.dag_id, "GET", route("dags", self.dag_id))
        return Dag(await persist(self._holder, read, self._lease.longest_outage_seconds))

    async def cancel(self) -> None:
        """The work first, so that no room is freed while it is in use."""
        for attempt in self._running.values():
            self._stop(attempt, "The run was cancelled.")
        while self._running:
            self._collect()
            await self._http.sleep(STEP_SECONDS)
        try:
            await self._release(0)
        except BerthError as error:
            logger.warning("DAG %s could not be cancelled. %s", self.dag_id, error)

    async def close(self) -> None:
        """End an open DAG whose work is done, whatever outage comes between."""
        seconds = self._lease.longest_outage_seconds
        try:
            await persist(self._http, self._flush, seconds)
            if not await persist(self._http, self._try_closing, seconds):
                await self._release(seconds)
        finally:
            self._lease.close()

    async def _try_closing(self) -> bool:
        """False if Berth answers and the login does not work. A lease token cannot close a DAG."""
        path = route("dags", self.dag_id)
        probe = partial(self._http.get, f"{path}/tasks", limit=1)
        await probe()
        try:
            await self._owner.limited(_CLOSING_SECONDS).send("PATCH", path, {"open": False})
        except BerthError as error:
            await probe()
            logger.warning("DAG %s could not be closed, and is released instead. %s", self.dag_id, error)
            return False
        return True

    async def step(self) -> None:
        self._lease.keep(self._note_change)
        self._collect()
        if (loss := self._lease.loss()) and loss.state in (None, "unknown"):
            raise loss
        if self._outage.is_on:
            for attempt in self._running.values():
                if attempt.is_past_timeout:
                    self._stop(attempt, "It is past its timeout, and Berth cannot be reached.")
        if time.monotonic() < self._retry_at:
            return
        try:
            await self._flush()
            await self._follow()
        except BerthError as error:
            if not (error.transient or error.code in _RETRIED_REFUSALS):
                raise
            self._retry_at = time.monotonic() + self._outage.failed(error)

    def _note_change(self) -> None:
        """Only the lease's thread counts, so no change is lost to a read that is under way."""
        self._changes += 1
        self._retry_at = 0

    async def _follow(self) -> None:
        now, changes = time.monotonic(), self._changes
        if now >= self._reconcile_at and changes > self._changes_reconciled:
            await self._reconcile()
            self._reconcile_at, self._changes_reconciled = now + _RECONCILE_SECONDS, changes
        if now >= self._read_ready_at:
            if changes > self._changes_read:
                self._ready, self._changes_read = await self.tasks("ready"), changes
            self._read_ready_at = now + _READY_SECONDS
            chosen = {task.id: task for task in self.choose(self._ready)}
            self._ready = [task for task in self._ready if task.id not in chosen]
            for task in chosen.values():
                self.report(task.id, task.attempt, "started")
            await self._flush()

    async def _release(self, outage_seconds: float) -> None:
        self._lease.close()
        http = self._holder.limited(timeout_seconds=_LONGEST_REQUEST_SECONDS)
        await persist(
            http, partial(http.about, self.dag_id, "DELETE", route("dags", self.dag_id)), outage_seconds
        )

    def choose(self, ready: list[Task]) -> list[Task]:
        """Which of the ready tasks to start. One whose last attempt is still being stopped waits for that."""
        return [task for task in ready if task.id not in self._running]

    def conclude(self, attempt: Attempt) -> None:
        status = "failed" if attempt.failure else "succeeded"
        self.report(attempt.task.id, attempt.task.attempt, status)

    def report(self, task_id: str, attempt: int, status: str, **more: object) -> None:
        self._outbox.append({"task": task_id, "attempt": attempt, "status": status, **more})

    async def tasks(self, state: str) -> list[Task]:
        found: list[Task] = []
        path, cursor = route("dags", self.dag_id, "tasks"), None
        while True:
            page = await self._http.get(path, state=state, limit=PAGE_SIZE, cursor=cursor)
            if "dag_state" not in page:
                raise self._http.not_berth()
            self._outage.end()
            found += map(Task, page["items"])
            self.state = page["dag_state"]
            if not (cursor := page["next"]):
                return found

    def _collect(self) -> None:
        for attempt in list(self._running.values()):
            attempt.code = attempt.work.poll() if attempt.work else 1
            if attempt.code is not None:
                del self._running[attempt.task.id]
                self.conclude(attempt)
                if self._on_end:
                    self._on_end(attempt)

    async def _flush(self) -> None:
        """A repeated report changes nothing, so a batch whose answer was lost is simply sent again."""
        while reports := self._outbox[:_REPORTS_AT_ONCE]:
            reply = await self._http.send("POST", route("dags", self.dag_id, "reports"), {"reports": reports})
            if "results" not in reply:
                raise self._http.not_berth()
            self._outage.end()
            del self._outbox[: len(reports)]
            for report, result in zip(reports, map(ReportResult, reply["results"]), strict=True):
                if result.problem and result.problem.code != "invalid_state":
                    raise Refused(result.problem)
                if report["status"] != "started":
                    self._read_ready_at, self._changes_read = -math.inf, -1
                elif result.task and result.task.state == "running":
                    self._launch(result.task)

    def _launch(self, task: Task) -> None:
        attempt = self._running[task.id] = Attempt(task)
        try:
            attempt.work = self._start(task)
        except (OSError, BerthError) as error:
            attempt.error = error

    async def _reconcile(self) -> None:
        """Stop the attempts that Berth no longer holds room for."""
        held = {(task.id, task.attempt): task for task in await self.tasks("running")}
        for attempt in self._running.values():
            if (task := held.get((attempt.task.id, attempt.task.attempt))) is None:
                self._stop(
                    attempt, "Berth ended its attempt." if self.state in LIVE else f"The DAG is {self.state}."
                )
            elif task.overdue:
                attempt.task = task
                self._stop(attempt, "It is overdue, and its hold has ended.")

    def _stop(self, attempt: Attempt, why: str) -> None:
        if attempt.work and not attempt.loss:
            attempt.loss = why
            attempt.work.terminate()
