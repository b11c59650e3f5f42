"""Driving the DAG for Snakemake: a task starts once Berth has room and Snakemake has handed it over."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from berth.api.dags import LIVE, Task
from berth.client import Client
from berth.driver import Attempt, Driver, Work
from berth.errors import HoldLost
from berth.snakemake.jobs import JobSpec
from berth.snakemake.plan import Entry, Plan
from berth.transport import finish

_RETRY_SECONDS = 5.0
"""How long a failure's report waits for Snakemake to say what the retry needs."""
_WITHHELD_SECONDS = 5.0
"""How long a ready task that Snakemake has not handed over may keep room from one that it has."""


@dataclass
class Submission:
    job: Any
    spec: JobSpec
    command: str
    started_at: float | None = field(default=None, init=False)


class WorkflowRun(Driver):
    """`submit` and `extend` are called on Snakemake's thread, and `step` on another.

    `on_done` gets a job that has run, and why it failed if it did.
    """

    def __init__(
        self,
        client: Client,
        plan: Plan,
        launch: Callable[[Submission, Task], Work],
        on_done: Callable[[Submission, str | None], object],
        *,
        keep_going: bool,
    ) -> None:
        super().__init__(client._http, plan.dag, self._start_job)
        self._client, self._plan = client, plan
        self._launch_job, self._on_done = launch, on_done
        self._planning = threading.Lock()
        self._submitted: dict[str, Submission] = {}
        self._unreported: dict[str, tuple[Task, float]] = {}
        self._withheld_since: dict[str, float] = {}
        self._keep_going, self._has_failed = keep_going, False

    def extend(self, specs: Iterable[JobSpec]) -> None:
        with self._planning:
            self._skip(self._plan.extend(specs))

    def submit(self, submissions: Sequence[Submission]) -> None:
        with self._planning:
            self._submit(submissions, [each.spec for each in submissions if not self._adopt(each.spec)])

    def withdraw(self) -> list[Submission]:
        """Take back the jobs that have not started."""
        with self._planning:
            starting = {report["task"] for report in self._outbox if report["status"] == "started"}
            waiting = self._submitted.keys() - self._running.keys() - starting
            return [self._submitted.pop(task_id) for task_id in waiting]

    def end(self) -> None:
        """The DAG succeeds if every job ran, fails if one failed, and is otherwise cancelled."""
        left = [entry for entry in self._plan.entries.values() if not entry.ended]
        if self._running or self._unreported or self.state not in LIVE or (left and not self._has_failed):
            finish(self.cancel())
            return
        self._skip(left)
        self._http = self._patient
        finish(self._flush())
        self._client.dags.close(self.dag_id)

    async def step(self) -> None:
        for task_id, (task, due_at) in list(self._unreported.items()):
            if time.monotonic() >= due_at and self._unreported.pop(task_id, None) is not None:
                self.report(task_id, task.attempt, "failed")
        await super().step()
        if self.state not in LIVE:
            raise HoldLost(f"DAG {self.dag_id} is {self.state}.", self.state)

    def choose(self, ready: list[Task]) -> list[Task]:
        if self._has_failed and not self._keep_going:
            return []
        now, ready = time.monotonic(), super().choose(ready)
        due = [task for task in ready if task.id in self._submitted]
        self._withheld_since = {
            task.id: self._withheld_since.get(task.id, now)
            for task in ready
            if task.id not in self._submitted
        }
        # Snakemake can hold a job back for its own --resources, until one that Berth planned later has run.
        stale = {
            task_id for task_id, since in self._withheld_since.items() if now - since > _WITHHELD_SECONDS
        }
        if stale and len(self._submitted) > len(self._running) + len(due):
            with self._planning:
                self._skip(e for e in self._plan.entries.values() if e.task_id in stale and not e.submitted)
        return due

    def conclude(self, attempt: Attempt) -> None:
        with self._planning:
            submission = self._submitted.pop(attempt.task.id)
            if self._requeue(attempt, submission):
                return
            entry, failure = self._plan.entries[submission.spec.key], attempt.failure
            entry.submitted = False
            if failure and attempt.task.attempt < attempt.task.max_retries:
                entry.attempt += 1
                self._unreported[attempt.task.id] = attempt.task, time.monotonic() + _RETRY_SECONDS
            else:
                super().conclude(attempt)
                if failure:
                    self._has_failed = True
                    self._plan.fail(entry)
                entry.ended = True
        self._on_done(submission, failure)

    def _adopt(self, spec: JobSpec) -> bool:
        """Whether the task that stands for the job will do, now that its needs are known for certain."""
        entry = self._plan.entries.get(spec.key)
        if entry is None or entry.ended:
            return False
        if failed := self._unreported.pop(entry.task_id, None):
            duration = {"duration": spec.runtime_seconds} if spec.runtime_seconds else {}
            retry_with = {"resources": spec.resources, **duration}
            self.report(entry.task_id, failed[0].attempt, "failed", retry_with=retry_with)
            entry.spec = spec
        return spec.fits_in(entry.spec.resources) and spec.runtime_seconds == entry.spec.runtime_seconds

    def _submit(self, submissions: Sequence[Submission], unbooked: Sequence[JobSpec]) -> None:
        self._skip(self._plan.rebook(unbooked))
        for submission in submissions:
            entry = self._plan.entries[submission.spec.key]
            entry.submitted = True
            self._submitted[entry.task_id] = submission
        self._read_ready_at = 0

    def _requeue(self, attempt: Attempt, submission: Submission) -> bool:
        """A job that lost its hold only because Berth's estimate was short runs again, with more time."""
        seconds, stated = time.monotonic() - (submission.started_at or 0), submission.spec.runtime_seconds
        if not attempt.task.overdue or self.state not in LIVE or (stated and seconds >= stated):
            return False
        runtime_seconds = stated or round(2 * max(seconds, attempt.task.duration))
        submission.started_at = None
        self._submit([submission], [replace(submission.spec, rule=None, runtime_seconds=runtime_seconds)])
        return True

    def _skip(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            entry.ended = True
            self.report(entry.task_id, entry.attempt, "skipped")

    def _start_job(self, task: Task) -> Work:
        submission = self._submitted[task.id]
        submission.started_at = time.monotonic()
        if not submission.spec.fits_in(task.resources):
            raise HoldLost(task.reason or "Berth could not book what the retry needs.")
        return self._launch_job(submission, task)
