"""Driving the DAG for Snakemake: a task starts once Berth has room and Snakemake has handed it over."""

import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from berth.api.dags import LIVE
from berth.client import Client
from berth.driver import Attempt, Driver, Work
from berth.errors import BerthError, HoldLost
from berth.models import Dag, Task
from berth.outages import Outage
from berth.snakemake.jobs import JobSpec
from berth.snakemake.plan import Change, Entry, Plan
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
    log: Path | None = field(default=None, init=False)


class Workflow(Protocol):
    """Snakemake's side of a run."""

    def launch(self, submission: Submission, task: Task) -> Work: ...

    def on_done(self, submission: Submission, failure: str | None) -> None: ...

    def on_requeue(self, submission: Submission, seconds: float) -> None: ...

    def on_growth(self, dag: Dag) -> None: ...


class WorkflowRun(Driver):
    """`submit` and `extend` are called on Snakemake's thread, and `step` on another."""

    def __init__(
        self, client: Client, plan: Plan, workflow: Workflow, *, keep_going: bool, stop_when_unreachable: bool
    ) -> None:
        super().__init__(client._http, plan.dag, self._start_job, stop_when_unreachable=stop_when_unreachable)
        self._dags = client.with_options(retry_for=0).dags
        self._plan, self._workflow = plan, workflow
        self._send_at, self._was_refused = 0.0, False
        self._booking_outage = Outage()
        self._planning = threading.Lock()
        self._submitted: dict[str, Submission] = {}
        self._unreported: dict[str, tuple[Task, float]] = {}
        self._withheld_since: dict[str, float] = {}
        self._keep_going, self._has_failed = keep_going, False

    def extend(self, specs: Iterable[JobSpec]) -> None:
        with self._planning:
            self._plan.extend(specs)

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
        is_cut_short = (
            self._running or self._unreported or self._was_refused or (left and not self._has_failed)
        )
        if is_cut_short or self._plan.unsent or self.state not in LIVE:
            finish(self.cancel())
        else:
            self._skip(left)
            finish(self.close())

    async def step(self) -> None:
        for task_id, (task, due_at) in list(self._unreported.items()):
            if time.monotonic() >= due_at and self._unreported.pop(task_id, None) is not None:
                self.report(task_id, task.attempt, "failed")
        while self._plan.unsent and time.monotonic() >= self._send_at:
            self._send(self._plan.unsent[0])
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
        self._workflow.on_done(submission, failure)

    def _send(self, change: Change) -> None:
        """A lease token cannot add tasks, so this also waits out an expired login."""
        try:
            if change.tasks or change.needs:
                dag = self._dags.add_tasks(
                    self.dag_id, change.tasks, needs=change.needs, idempotency_key=change.key
                )
                if change.has_new_jobs:
                    self._workflow.on_growth(dag)
        except BerthError as error:
            refused = error.problem.task if error.problem else None
            if error.transient or error.code == "unauthenticated":
                self._send_at = time.monotonic() + self._booking_outage.failed(error)
            elif refused and any(task["id"] == refused for task in change.tasks):
                self._refuse(refused, error)
            elif error.code == "invalid_state" and change.needs:  # a dependant has been cancelled since
                change.needs, change.key = {}, f"{change.key}-tasks"
            else:
                raise
            return
        self._booking_outage.end()
        self._plan.unsent.popleft()
        self._skip(change.skipped)

    def _refuse(self, task_id: str, error: BerthError) -> None:
        """Only that job fails, so those that are running can finish."""
        with self._planning:
            self._plan.leave_out(task_id)
            submission = self._submitted.pop(task_id, None)
        if submission:
            self._was_refused = True
            self._has_failed |= submission.spec.retries == 0
            self._workflow.on_done(submission, f"Berth cannot book it. {error}")

    def _adopt(self, spec: JobSpec) -> bool:
        """Whether the task that stands for the job will do, now that its needs are known for certain."""
        entry = self._plan.entries.get(spec.key)
        if entry is None or entry.ended:
            return False
        is_same_place = spec.place == entry.spec.place
        if failed := self._unreported.pop(entry.task_id, None):
            duration = {"duration": spec.runtime_seconds} if spec.runtime_seconds else {}
            retry_with = {"resources": spec.resources, **duration}
            self.report(entry.task_id, failed[0].attempt, "failed", retry_with=retry_with)
            entry.spec = spec
        is_same_length = spec.runtime_seconds == entry.spec.runtime_seconds
        return is_same_place and is_same_length and spec.fits_in(entry.spec.resources)

    def _submit(self, submissions: Sequence[Submission], unbooked: Sequence[JobSpec]) -> None:
        self._plan.rebook(unbooked)
        for submission in submissions:
            entry = self._plan.entries[submission.spec.key]
            entry.submitted = True
            self._submitted[entry.task_id] = submission
        self._read_ready_at = 0

    def _requeue(self, attempt: Attempt, submission: Submission) -> bool:
        """A job that lost its hold only because Berth's estimate was short runs again, with more time."""
        task, stated = attempt.task, submission.spec.runtime_seconds
        seconds = max(time.monotonic() - attempt.started_at, attempt.booked_seconds)
        if not task.overdue or self.state not in LIVE or seconds >= (stated or task.timeout):
            return False
        self._workflow.on_requeue(submission, seconds)
        guess_seconds = round(2 * max(seconds, task.duration))
        self._submit([submission], [replace(submission.spec, rule=None, guess_seconds=guess_seconds)])
        return True

    def _skip(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            entry.ended = True
            self.report(entry.task_id, entry.attempt, "skipped")

    def _start_job(self, task: Task) -> Work:
        submission = self._submitted[task.id]
        if not submission.spec.fits_in(task.resources):
            # Berth's reason begins by saying that it keeps the old figures, but the job would use the new.
            cause = (task.reason or "").partition(". ")[2]
            raise HoldLost(f"Berth cannot book what this retry asks for. {cause}".rstrip())
        return self._workflow.launch(submission, task)
