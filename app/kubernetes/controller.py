"""The loop that compares each workload with its booking when either changes."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

from app.engine import turns
from app.engine.transaction import Transaction
from app.engine.writer import Writer
from app.kubernetes import events, holds, lone_pods
from app.kubernetes.bind_timer import BindTimer
from app.kubernetes.cluster import Cluster
from app.kubernetes.errands import Errands
from app.kubernetes.gangs import GangView
from app.kubernetes.gated_gang import GatedMirror
from app.kubernetes.job import Job
from app.kubernetes.job_gang import JobMirror
from app.kubernetes.job_tracker import JobTracker
from app.kubernetes.outcome import Outcome
from app.kubernetes.pacing import Pacer
from app.kubernetes.pod import Pod
from app.kubernetes.retrying import repeat
from app.kubernetes.rule_tracker import RuleTracker
from app.kubernetes.workloads import Records, Workload, Workloads, records_of
from app.ledger.times import SECOND

_WORKLOADS_A_COMMAND = 128
_SCAN_SECONDS = 0.2
_RETRY_SECONDS = 1
_CHECK_LASTS_SECONDS = 5
_LONGEST_RETRY_SECONDS = 30


class Controller:
    """Every replica may run one."""

    def __init__(
        self, writer: Writer, cluster: Cluster, workloads: Workloads, bind_timeout_seconds: float
    ) -> None:
        self._writer, self._workloads = writer, workloads
        self._tasks = asyncio.TaskGroup()
        self._jobs, self._rules = JobTracker(writer, cluster, workloads), RuleTracker(cluster)
        self._errands = Errands(cluster, workloads, self._tasks, writer.engine.clock)
        self._timer = BindTimer(round(bind_timeout_seconds * SECOND))
        self._pacer = Pacer()
        self._has_workloads = asyncio.Event()
        self._may_compare_gangs = False

    async def run(self) -> None:
        """Until it is cancelled."""
        async with self._tasks as tasks:
            tasks.create_task(repeat("watch Jobs", self._jobs.follow))
            tasks.create_task(repeat("watch the nodes' labels and taints", self._rules.follow))
            tasks.create_task(self._open_to_gangs())
            tasks.create_task(repeat("follow bookings", self._scan, _SCAN_SECONDS))
            tasks.create_task(repeat("reconcile Jobs and pods", self._reconcile, 0))

    async def _open_to_gangs(self) -> None:
        """Sooner, a Job's pods would pass for orphans, and be deleted where the Job is to be suspended."""
        await self._jobs.has_answer.wait()
        await self._rules.has_listed.wait()
        self._may_compare_gangs = True
        for key in self._workloads.by_key:
            self._workloads.touch(key)

    async def _scan(self) -> None:
        """Find the workloads whose booking has changed, on any replica, or whose time has come."""
        await self._has_workloads.wait()
        workloads = list(self._workloads.by_key.values())
        records, now_ms = await self._writer.read(
            lambda tx: ([records_of(tx, w.key) for w in workloads], tx.now_ms)
        )
        now = time.monotonic()
        for workload, current in zip(workloads, records, strict=True):
            is_due = workload.due_ms <= now_ms or workload.retry_at <= now
            if (is_due or current != workload.records) and workload.key in self._workloads.by_key:
                self._workloads.touch(workload.key)
        if not self._workloads.by_key:
            self._has_workloads.clear()

    async def _reconcile(self) -> None:
        workloads = self._workloads
        await workloads.has_pods.wait()
        await workloads.has_changes.wait()
        await self._pacer.tick()
        batch = workloads.take_changed(_WORKLOADS_A_COMMAND)
        if not self._may_compare_gangs and any(workload.is_gang for workload in batch):
            self._rules.is_needed.set()
            batch = [workload for workload in batch if not workload.is_gang]
        self._has_workloads.set()
        views, done = [self._view(workload) for workload in batch], 0
        try:
            while left := views[done:]:
                # Turn by turn, so that the cluster starts on the first while the others are decided.
                turn = await self._writer.run(partial(turns.take_turn, items=left, decide=_compare))
                for result in turn:
                    self._conclude(batch[done], views[done], *result)
                    done += 1
        except Exception:
            for workload in batch[done + 1 :]:
                workloads.touch(workload.key)
            batch[done].retry_at = time.monotonic() + _RETRY_SECONDS  # at the back, if it was the cause
            raise

    def _view(self, workload: Workload) -> GangView:
        return GangView(
            workload.key,
            workload.job,
            dict(workload.pods),
            frozenset(workload.gone),
            frozenset(workload.unreleased),
            self._rules.snapshot(),
            overdue=self._overdue(workload),
            has_running_owner=not workload.owners.isdisjoint(self._workloads.running_jobs),
            is_fresh=workload.is_fresh,
            strays=frozenset(workload.strays),
        )

    def _overdue(self, workload: Workload) -> str | None:
        """Pods also look unbound to a watch that has stalled, so they are read again first."""
        booking = self._timer.overdue(workload.key, self._writer.engine.clock())
        if booking is None or time.monotonic() - workload.checked_at < _CHECK_LASTS_SECONDS:
            return booking
        self._errands.check_unbound(workload)
        return None

    def _conclude(
        self, workload: Workload, view: GangView, outcome: Outcome, records: Records, now_ms: int
    ) -> None:
        booking, now = records.booking, time.monotonic()
        workload.records, workload.unreleased = records, workload.unreleased - view.unreleased
        workload.is_fresh &= booking is None
        workload.due_ms, workload.retry_at = outcome.due_ms, float("inf")
        if booking and booking.id == view.overdue and outcome.writes:
            workload.retry_at = now + _RETRY_SECONDS  # until the cluster shows that it was stopped
        else:
            limit_ms = self._timer.note(
                workload.key, booking.id if booking else None, outcome.progress, now_ms
            )
            workload.due_ms = min(workload.due_ms, limit_ms)
        targets = _targets(view, outcome)
        if outcome.is_blocked:
            workload.blocked_since = workload.blocked_since or now
            backoff = min(_RETRY_SECONDS + (now - workload.blocked_since) / 8, _LONGEST_RETRY_SECONDS)
            queued = (events.interval(one, len(targets)) for one in outcome.notices if one.position)
            workload.retry_at = now + max(queued, default=backoff)
        else:
            workload.blocked_since = None
        for write in outcome.writes:
            self._errands.write(workload, write)
        self._errands.notify(workload, outcome.notices, targets)
        if not (workload.job or workload.pods or booking or workload.key in self._workloads.changed):
            self._workloads.discard(workload)
        elif outcome.due_ms <= now_ms and not outcome.writes:
            self._workloads.touch(workload.key)


def _compare(tx: Transaction, view: GangView) -> tuple[Outcome, Records, int]:
    outcome = Outcome()
    for uid in view.unreleased:
        holds.release(tx, uid, "Its pod ended or was deleted.")
    if view.job:
        JobMirror(tx, view, outcome, view.job).reconcile()
    elif view.key in view.pods:
        lone_pods.reconcile(tx, view.pods[view.key], outcome)
    else:
        GatedMirror(tx, view, outcome).reconcile()
    return outcome, records_of(tx, view.key), tx.now_ms


def _targets(view: GangView, outcome: Outcome) -> Sequence[Job | Pod]:
    """The objects on which a gang's notices are shown."""
    return ([view.job] if view.job else list(view.pods.values())) if outcome.notices else []
