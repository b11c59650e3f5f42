"""Driving a DAG: start what is ready, report what ends, and stop what has lost its hold."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from berth import defaults
from berth.api.base import PAGE_SIZE
from berth.api.dags import LIVE, Dag, DagSummary, ReportResult, Task
from berth.errors import BerthError, HoldLost, Refused
from berth.lease import logger
from berth.replies import Document
from berth.transport import OUTAGE_SECONDS, Transport, route

STEP_SECONDS = 0.05
_READY_SECONDS = 0.5
_AUDIT_SECONDS = 2.0
_REPORTS_AT_ONCE = 100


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
    """

    def __init__(
        self,
        http: Transport,
        dag: DagSummary,
        start: Callable[[Task], Work],
        on_end: Callable[[Attempt], object] | None = None,
    ) -> None:
        self.dag_id, self.state = dag.id, dag.state
        self._start, self._on_end = start, on_end
        self._ttl = dag.ttl
        self._patient = http
        self._http = http.limited(0, (dag.ttl or defaults.TTL_SECONDS) / 4)
        self._running: dict[str, Attempt] = {}
        self._outbox: list[Document] = []
        self._heard_at = time.monotonic()
        self._read_ready_at = self._audit_at = 0.0

    async def run(self) -> Dag:
        """Until the DAG and its work have ended. Any exception stops the work and cancels the DAG."""
        try:
            while self.state in LIVE or self._running or self._outbox:
                await self.step()
                await self._http.sleep(STEP_SECONDS)
        except BaseException:
            await self.cancel()
            raise
        return Dag(await self._patient.get(route("dags", self.dag_id)))

    async def cancel(self) -> None:
        """The work first, so that no room is freed while it is in use."""
        for attempt in self._running.values():
            self._stop(attempt, "The run was cancelled.")
        while self._running:
            self._collect()
            await self._http.sleep(STEP_SECONDS)
        try:
            await self._patient.limited(timeout_seconds=10).send("DELETE", route("dags", self.dag_id))
        except BerthError as error:
            logger.warning("DAG %s could not be cancelled. %s", self.dag_id, error)

    async def step(self) -> None:
        self._collect()
        try:
            await self._flush()
            if time.monotonic() >= self._audit_at:
                await self._audit()
            if time.monotonic() >= self._read_ready_at:
                self._read_ready_at = time.monotonic() + _READY_SECONDS
                for task in self.choose(await self.tasks("ready")):
                    self.report(task.id, task.attempt, "started")
                await self._flush()
        except BerthError as error:
            if not error.transient:
                raise
            if time.monotonic() - self._heard_at >= (seconds := self._ttl or OUTAGE_SECONDS):
                raise HoldLost(f"Berth could not be reached for {seconds:g}s.") from error
            await self._http.sleep(_READY_SECONDS)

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
            del self._outbox[: len(reports)]
            for report, result in zip(reports, map(ReportResult, reply["results"]), strict=True):
                if result.problem and result.problem.code != "invalid_state":
                    raise Refused(result.problem)
                if report["status"] != "started":
                    self._read_ready_at = -math.inf
                elif result.task and result.task.state == "running":
                    self._launch(result.task)

    def _launch(self, task: Task) -> None:
        attempt = self._running[task.id] = Attempt(task)
        try:
            attempt.work = self._start(task)
        except (OSError, BerthError) as error:
            attempt.error = error

    async def _audit(self) -> None:
        """Renew the DAG, and stop the attempts that Berth no longer holds room for."""
        sent_at = time.monotonic()
        if self._ttl and self.state in LIVE:
            try:
                await self._http.send("POST", route("dags", self.dag_id, "renew"))
            except Refused as error:
                if error.code != "invalid_state":
                    raise
        held = {(task.id, task.attempt): task for task in await self.tasks("running")}
        self._heard_at = sent_at
        self._audit_at = sent_at + min(_AUDIT_SECONDS, (self._ttl or math.inf) / 4)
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
