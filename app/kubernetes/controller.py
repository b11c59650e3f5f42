"""The loop that compares each workload with its booking when either changes, and writes to the cluster."""

import asyncio
import logging
import time
from collections.abc import Sequence
from functools import partial
from http import HTTPStatus

from app.engine import turns
from app.engine.transaction import Transaction
from app.engine.writer import Writer
from app.kubernetes import events, holds, lone_pods
from app.kubernetes.bind_timer import BindTimer
from app.kubernetes.cluster import JOBS, NODE_RULES, Cluster, ClusterError
from app.kubernetes.gangs import GangView
from app.kubernetes.gated_gang import GatedMirror
from app.kubernetes.job import Job, JobReport, read_job
from app.kubernetes.job_gang import JobMirror
from app.kubernetes.node_rules import ClusterNode, ClusterNodes
from app.kubernetes.outcome import Notice, Outcome, Write
from app.kubernetes.pacing import Pacer
from app.kubernetes.pod import Pod, read_pod
from app.kubernetes.retrying import repeat
from app.kubernetes.workloads import Records, Workload, Workloads
from app.ledger.times import SECOND
from app.records.reservations import PodGang

logger = logging.getLogger(__name__)
_WORKLOADS_A_COMMAND = 128
_WRITES_AT_ONCE = 16
_POSTS_AT_ONCE = 2
_SCAN_SECONDS = 0.2
_RETRY_SECONDS = 1
_CHECK_LASTS_SECONDS = 5
_LONGEST_RETRY_SECONDS = 30


class Controller:
    """Every replica may run one."""

    def __init__(self, writer: Writer, cluster: Cluster, bind_timeout_seconds: float) -> None:
        self.workloads = Workloads()
        self.has_pods = asyncio.Event()
        """Set once the pods have been listed."""
        self._writer, self._cluster = writer, cluster
        self._timer = BindTimer(round(bind_timeout_seconds * SECOND))
        self._pacer = Pacer()
        self._nodes: dict[str, ClusterNode] = {}
        self._snapshot: ClusterNodes | None = None
        self._needs_nodes, self._has_nodes = asyncio.Event(), False
        self._has_workloads = asyncio.Event()
        self._writes, self._posts = asyncio.Semaphore(_WRITES_AT_ONCE), asyncio.Semaphore(_POSTS_AT_ONCE)
        self._tasks = asyncio.TaskGroup()
        self._may_list_jobs = True

    async def run(self) -> None:
        """Until it is cancelled."""
        async with self._tasks as tasks:
            tasks.create_task(repeat("watch Jobs", self._watch_jobs))
            tasks.create_task(repeat("watch the nodes' labels and taints", self._watch_nodes))
            tasks.create_task(repeat("follow bookings", self._scan, _SCAN_SECONDS))
            tasks.create_task(repeat("reconcile Jobs and pods", self._reconcile, 0))

    async def _watch_jobs(self) -> None:
        known = [*await self._writer.read(booked_gangs), *self.workloads.by_key]
        try:
            reports, version = await self._cluster.list_all(JOBS)
        except ClusterError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            if self._may_list_jobs:
                logger.warning("Berth admits no Jobs until it has the right to list them: %s", error.detail)
            self._may_list_jobs = False
            await asyncio.sleep(_LONGEST_RETRY_SECONDS)
            return
        self.workloads.replace_jobs(reports, known)
        del reports, known
        async for report, is_gone in self._cluster.watch(JOBS, version):
            self.workloads.put_job(JobReport(report.key) if is_gone else report)

    async def _watch_nodes(self) -> None:
        """Only once there is a gang. The pool's nodes may be old, and do not know a taint's effect."""
        await self._needs_nodes.wait()
        nodes, version = await self._cluster.list_all(NODE_RULES)
        self._nodes, self._snapshot = {node.name: node for node in nodes}, None
        if not self._has_nodes:
            self._has_nodes = True
            for key in self.workloads.by_key:
                self.workloads.touch(key)
        async for node, is_gone in self._cluster.watch(NODE_RULES, version):
            if is_gone or self._nodes.get(node.name) != node:
                self._nodes.pop(node.name, None)
                self._nodes |= {} if is_gone else {node.name: node}
                self._snapshot = None

    async def _scan(self) -> None:
        """Find the workloads whose booking has changed, on any replica, or whose time has come."""
        await self._has_workloads.wait()
        workloads = list(self.workloads.by_key.values())
        records, now_ms = await self._writer.read(
            lambda tx: ([_records(tx, w.key) for w in workloads], tx.now_ms)
        )
        now = time.monotonic()
        for workload, current in zip(workloads, records, strict=True):
            is_due = workload.due_ms <= now_ms or workload.retry_at <= now
            if (is_due or current != workload.records) and workload.key in self.workloads.by_key:
                self.workloads.touch(workload.key)
        if not self.workloads.by_key:
            self._has_workloads.clear()

    async def _reconcile(self) -> None:
        workloads = self.workloads
        await self.has_pods.wait()
        await workloads.has_changes.wait()
        await self._pacer.tick()
        batch = workloads.take_changed(_WORKLOADS_A_COMMAND)
        if not self._has_nodes and any(workload.is_gang for workload in batch):
            self._needs_nodes.set()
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
        self._snapshot = self._snapshot or ClusterNodes(self._nodes)
        return GangView(
            workload.key,
            workload.job,
            dict(workload.pods),
            frozenset(workload.gone),
            frozenset(workload.unreleased),
            self._snapshot,
            overdue=self._overdue(workload),
            has_running_owner=not workload.owners.isdisjoint(self.workloads.running_jobs),
            is_fresh=workload.is_fresh,
            strays=frozenset(workload.strays),
        )

    def _overdue(self, workload: Workload) -> str | None:
        """Pods also look unbound to a watch that has stalled, so they are read again first."""
        booking = self._timer.overdue(workload.key, self._writer.engine.clock())
        if booking is None or time.monotonic() - workload.checked_at < _CHECK_LASTS_SECONDS:
            return booking
        if not workload.is_checking:
            workload.is_checking = True
            self._tasks.create_task(self._check_unbound(workload))
        return None

    async def _check_unbound(self, workload: Workload) -> None:
        gang = workload.records.gang
        unbound = [pod for pod in workload.pods.values() if gang and pod.uid in gang.pods and not pod.node]
        try:
            for pod in unbound:
                await self._refresh(pod)
            if all(workload.pods.get(pod.uid, pod).node is None for pod in unbound):
                workload.checked_at = time.monotonic()
        except ClusterError as error:
            logger.warning(
                "Could not read the pods of %s, and will try again: %s", workload.key, error.detail
            )
            await asyncio.sleep(_RETRY_SECONDS)
        workload.is_checking = False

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
            if workload.written.get(write.target.uid) != write.target.version:
                workload.written[write.target.uid] = write.target.version
                self._tasks.create_task(self._write(workload, write))
        self._notify(workload, outcome.notices, targets)
        if not (workload.job or workload.pods or booking or workload.key in self.workloads.changed):
            self.workloads.discard(workload)
        elif outcome.due_ms <= now_ms and not outcome.writes:
            self.workloads.touch(workload.key)

    async def _write(self, workload: Workload, write: Write) -> None:
        target = write.target
        try:
            async with self._writes:
                if write.verb != "refresh" and await self._cluster.write(write):
                    return
                if write.verb == "patch" and isinstance(target, Pod):
                    return  # another replica was first, and the watch will say so
                await self._refresh(target)
                if isinstance(target, Pod) and target.node:
                    workload.strays.add(target.uid)
                elif write.verb == "refresh":
                    workload.is_fresh = True
        except ClusterError as error:
            logger.warning("Could not %s %s, and will try again: %s", write.verb, target.path, error.detail)
            if error.changed_nothing:
                self._notify(workload, [Notice("WriteFailed", error.detail)], [target])
            await asyncio.sleep(_RETRY_SECONDS * (5 if error.changed_nothing else 1))
        workload.written.pop(target.uid, None)
        if workload.key in self.workloads.by_key:
            self.workloads.touch(workload.key)

    async def _refresh(self, target: Job | Pod) -> None:
        document = await self._cluster.find(target.path, target.uid)
        if isinstance(target, Pod):
            self.workloads.put_pod(read_pod(document) if document else target._replace(ended=True))
        else:
            self.workloads.put_job(read_job(document) if document else JobReport(target.key))

    def _notify(self, workload: Workload, notices: Sequence[Notice], targets: Sequence[Job | Pod]) -> None:
        for notice in notices:
            if targets and workload.throttle.is_due(notice, targets):
                workload.throttle.note(notice, targets)
                self._tasks.create_task(self._post(workload, notice, targets))

    async def _post(self, workload: Workload, notice: Notice, targets: Sequence[Job | Pod]) -> None:
        try:
            async with self._posts:
                for target in targets:
                    await self._cluster.put_event(
                        events.as_event(notice, target, self._writer.engine.clock())
                    )
        except ClusterError as error:
            logger.warning("Could not write an event on %s: %s", targets[0].path, error.detail)
            if not error.changed_nothing:
                workload.throttle.forget(notice)


def booked_gangs(tx: Transaction) -> dict[str, PodGang]:
    return {key: booking.pod_gang for key, booking in tx.state.pod_gangs.items() if booking.pod_gang}


def _records(tx: Transaction, key: str) -> Records:
    booking = tx.state.pod_gangs.get(key) or tx.state.pods.get(key)
    parent = tx.state.reservations.get(booking.within.parent) if booking and booking.within else None
    return Records(booking, parent)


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
    return outcome, _records(tx, view.key), tx.now_ms


def _targets(view: GangView, outcome: Outcome) -> Sequence[Job | Pod]:
    """The objects on which a gang's notices are shown."""
    return ([view.job] if view.job else list(view.pods.values())) if outcome.notices else []
