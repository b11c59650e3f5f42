"""What a comparison leaves to be done in the cluster. Each errand runs in the background."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence

from app.kubernetes import events
from app.kubernetes.cluster import Cluster, ClusterError
from app.kubernetes.job import Job, JobReport, read_job
from app.kubernetes.outcome import Notice, Write
from app.kubernetes.pod import Pod, read_pod
from app.kubernetes.workloads import Workload, Workloads

logger = logging.getLogger(__name__)
_WRITES_AT_ONCE = 16
_POSTS_AT_ONCE = 2
_RETRY_SECONDS = 1


class Errands:
    def __init__(
        self, cluster: Cluster, workloads: Workloads, tasks: asyncio.TaskGroup, clock: Callable[[], int]
    ) -> None:
        self._cluster, self._workloads, self._tasks, self._clock = cluster, workloads, tasks, clock
        self._writes, self._posts = asyncio.Semaphore(_WRITES_AT_ONCE), asyncio.Semaphore(_POSTS_AT_ONCE)

    def write(self, workload: Workload, write: Write) -> None:
        if workload.written.get(write.target.uid) != write.target.version:
            workload.written[write.target.uid] = write.target.version
            self._tasks.create_task(self._write(workload, write))

    def notify(self, workload: Workload, notices: Sequence[Notice], targets: Sequence[Job | Pod]) -> None:
        for notice in notices:
            if targets and workload.throttle.is_due(notice, targets):
                workload.throttle.note(notice, targets)
                self._tasks.create_task(self._post(workload, notice, targets))

    def check_unbound(self, workload: Workload) -> None:
        if not workload.is_checking:
            workload.is_checking = True
            self._tasks.create_task(self._check_unbound(workload))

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
                self.notify(workload, [Notice("WriteFailed", error.detail)], [target])
            await asyncio.sleep(_RETRY_SECONDS * (5 if error.changed_nothing else 1))
        workload.written.pop(target.uid, None)
        if workload.key in self._workloads.by_key:
            self._workloads.touch(workload.key)

    async def _refresh(self, target: Job | Pod) -> None:
        document = await self._cluster.find(target.path, target.uid)
        if isinstance(target, Pod):
            self._workloads.put_pod(read_pod(document) if document else target._replace(ended=True))
        else:
            self._workloads.put_job(read_job(document) if document else JobReport(target.key))

    async def _post(self, workload: Workload, notice: Notice, targets: Sequence[Job | Pod]) -> None:
        try:
            async with self._posts:
                for target in targets:
                    await self._cluster.put_event(events.as_event(notice, target, self._clock()))
        except ClusterError as error:
            logger.warning("Could not write an event on %s: %s", targets[0].path, error.detail)
            if not error.changed_nothing:
                workload.throttle.forget(notice)
