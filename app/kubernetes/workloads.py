"""This replica's copy of the Jobs and pods that Berth may start or stop."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from app.engine.transaction import Transaction
from app.kubernetes.events import EventThrottle
from app.kubernetes.job import Job, JobReport
from app.kubernetes.pod import Pod, is_job_key
from app.ledger.times import FOREVER
from app.records.reservations import PodGang, Reservation


class Records(NamedTuple):
    booking: Reservation | None = None
    parent: Reservation | None = None

    @property
    def gang(self) -> PodGang | None:
        return self.booking.pod_gang if self.booking else None


def booked_gangs(tx: Transaction) -> dict[str, PodGang]:
    return {key: booking.pod_gang for key, booking in tx.state.pod_gangs.items() if booking.pod_gang}


def records_of(tx: Transaction, key: str) -> Records:
    booking = tx.state.pod_gangs.get(key) or tx.state.pods.get(key)
    parent = tx.state.reservations.get(booking.within.parent) if booking and booking.within else None
    return Records(booking, parent)


@dataclass
class Workload:
    """A Job, a gang of gated pods, or one pod whose hold may end before it does."""

    key: str
    job: Job | None = None
    pods: dict[str, Pod] = field(default_factory=dict)
    gone: set[str] = field(default_factory=set)
    """The UIDs of its objects that are known to have ended."""
    unreleased: set[str] = field(default_factory=set)
    """Pods that have ended, and may still have a hold of their own."""
    owners: set[str] = field(default_factory=set)
    """The UIDs of its pods' controllers."""
    records: Records = field(default_factory=Records)
    """As they were when it was last compared."""
    due_ms: int = FOREVER
    retry_at: float = float("inf")
    blocked_since: float | None = None
    is_fresh: bool = False
    strays: set[str] = field(default_factory=set)
    is_checking: bool = False
    checked_at: float = float("-inf")
    """When the API server last confirmed that its pods are still unbound."""
    written: dict[str, int] = field(default_factory=dict)
    """The version of each object to which a write is under way or has been made."""
    throttle: EventThrottle = field(default_factory=EventThrottle)

    @property
    def is_gang(self) -> bool:
        return "/" in self.key


def workload_key(pod: Pod) -> str | None:
    """None for a pod that only has to be counted."""
    return pod.gang or (pod.uid if pod.node and (pod.booking or pod.terms.may_end_early) else None)


class Workloads:
    def __init__(self) -> None:
        self.by_key: dict[str, Workload] = {}
        self.running_jobs: set[str] = set()
        """The UIDs of all the cluster's Jobs that may still make pods."""
        self.changed: dict[str, None] = {}
        self.has_changes = asyncio.Event()
        self.has_pods = asyncio.Event()
        """Set once they have been listed."""
        self._ended_jobs: set[str] = set()
        """Of these, the watch or a read that it has overtaken may still bring older news."""
        self._keys: dict[str, str] = {}
        self._by_owner: dict[str, set[str]] = {}

    def get(self, key: str) -> Workload:
        if key not in self.by_key:
            self.by_key[key] = Workload(key)
        return self.by_key[key]

    def touch(self, key: str) -> Workload:
        self.changed[key] = None
        self.has_changes.set()
        return self.get(key)

    def take_changed(self, most: int) -> list[Workload]:
        batch = [self.get(key) for key in islice(self.changed, most)]
        for workload in batch:
            del self.changed[workload.key]
        if not self.changed:
            self.has_changes.clear()
        return batch

    def discard(self, workload: Workload) -> None:
        del self.by_key[workload.key]
        for owner in workload.owners:
            self._by_owner[owner].discard(workload.key)
            if not self._by_owner[owner]:
                del self._by_owner[owner]

    def put_pod(self, pod: Pod) -> bool:
        """False if the pod is none of a workload's."""
        key, before = workload_key(pod), self._keys.get(pod.uid)
        if before is not None:
            if not pod.ended and pod.version < self.by_key[before].pods[pod.uid].version:
                return True
            if before != key:
                self.remove_pod(pod.uid, has_ended=pod.ended)
        if key is None:
            return False
        workload = self.touch(key)
        if pod.ended:
            self.remove_pod(pod.uid)
            workload.gone.add(pod.uid)
            workload.unreleased.add(pod.uid)
        elif pod.uid not in workload.gone:
            workload.pods[pod.uid], self._keys[pod.uid] = pod, key
            if pod.owner and pod.gang_name:
                workload.owners.add(pod.owner)
                self._by_owner.setdefault(pod.owner, set()).add(key)
        return True

    def remove_pod(self, uid: str, *, has_ended: bool = True) -> None:
        if key := self._keys.pop(uid, None):
            workload = self.touch(key)
            del workload.pods[uid]
            workload.written.pop(uid, None)
            workload.strays.discard(uid)
            workload.gone.add(uid)
            if has_ended:
                workload.unreleased.add(uid)

    def put_job(self, report: JobReport) -> None:
        if report.key in self._ended_jobs:
            return
        (self.running_jobs.add if report.is_running else self.running_jobs.discard)(report.uid)
        for key in self._by_owner.get(report.uid, ()):
            self.touch(key)
        if report.job is None and report.key not in self.by_key:
            return
        workload = self.touch(report.key)
        if report.has_ended:
            self._ended_jobs.add(report.key)
        if report.job is None:
            workload.job = None
            workload.gone.add(report.uid)
        elif workload.job is None or workload.job.version <= report.job.version:
            workload.job = report.job
            workload.gone.discard(report.uid)

    def replace_pods(self, pods: Collection[Pod], booked: Mapping[str, PodGang]) -> None:
        """After a list. What the ledger named before the list began, and the list lacks, has ended."""
        listed = {pod.uid: workload_key(pod) for pod in pods if not pod.ended}
        for workload in self.by_key.values():
            gang = workload.records.gang
            workload.gone &= {gang.anchor, *gang.pods} if gang else set()
            workload.written.clear()
        for uid in self._keys.keys() - listed.keys():
            self.remove_pod(uid)
        for key, gang in booked.items():
            named = gang.pods.keys() if is_job_key(key) else {gang.anchor, *gang.pods}
            self.touch(key).gone.update(uid for uid in named if listed.get(uid) != key)

    def replace_jobs(self, reports: Collection[JobReport], known: Iterable[str]) -> None:
        """After a list. A Job that was known before the list began, and that the list lacks, has gone."""
        self.running_jobs.clear()
        self._ended_jobs.clear()
        listed = {report.key for report in reports}
        for key in filter(is_job_key, known):
            self.get(key)
            if key not in listed:
                self.put_job(JobReport(key))
        for report in sorted(
            reports, key=lambda one: (one.job.created, one.job.version) if one.job else ("", 0)
        ):
            self.put_job(report)
        for keys in self._by_owner.values():
            for key in keys:
                self.touch(key)
