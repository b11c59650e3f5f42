"""Keeps the ledger in step with the cluster's pods: list them, watch them, and list again when that ends."""

import asyncio
import logging
from functools import partial
from itertools import islice

from app.engine.transaction import Transaction
from app.engine.writer import Writer
from app.kubernetes import holds, lone_pods
from app.kubernetes.cluster import Cluster, unfinished_pods
from app.kubernetes.outcome import Outcome
from app.kubernetes.pacing import Pacer
from app.kubernetes.pod import Pod
from app.kubernetes.retrying import repeat
from app.kubernetes.waiting import WaitingPods
from app.kubernetes.workloads import Workloads, booked_gangs

logger = logging.getLogger(__name__)
_PODS_A_COMMAND = 128


class PodTracker:
    """Every replica may run one: what it records is keyed by the pod's UID, under the ledger's lock."""

    def __init__(self, writer: Writer, cluster: Cluster, workloads: Workloads) -> None:
        self.waiting = WaitingPods(writer, cluster)
        self.pacer = Pacer()
        self.unbound: dict[str, Pod] = {}
        """The pods that had no node when last heard of, by UID. This spares bind a call to the API server."""
        self._writer = writer
        self.cluster = cluster
        self._workloads = workloads
        self._changes: dict[str, Pod | None] = {}
        """The latest on each pod that the ledger has yet to take in; None if it is gone."""
        self._bindings: dict[str, str] = {}
        """The node of each pod that this replica has bound, until its hold is confirmed."""
        self._has_changes = asyncio.Event()
        self._on_unknown_nodes: dict[str, Pod] = {}
        self._departed: set[str] = set()
        """Pods that are known to be gone, of which the watch may still bring older events."""

    async def run(self) -> None:
        """Until it is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(repeat("watch pods", self._follow))
            tasks.create_task(repeat("record pods", self._record, 0))
            tasks.create_task(repeat("wake waiting pods", self.waiting.wake_some))
            tasks.create_task(repeat("look for new nodes", self._find_new_nodes))

    def note_binding(self, uid: str, node: str) -> None:
        """The pod is bound, so its hold is confirmed even if the watch is down."""
        self.unbound.pop(uid, None)
        self._bindings[uid] = node
        self._has_changes.set()

    async def release_departed(self, node: str) -> None:
        """Free what a node's pods have left, without waiting for the watch to say so."""
        known = await self._writer.run(lambda tx: holds.confirmed(tx, node))
        pods, _ = await self.cluster.list_all(unfinished_pods(node))
        if departed := known.difference(pod.uid for pod in pods):
            self._departed |= departed
            for uid in departed:
                self._workloads.remove_pod(uid)
                self._enqueue(uid, None)
            await self._writer.run(partial(_apply, {}, dict.fromkeys(departed)))

    async def _follow(self) -> None:
        self._on_unknown_nodes.clear()
        self.unbound.clear()
        self._departed.clear()
        # Read before the list, so that a pod that is bound meanwhile is not taken for one that has gone.
        known = await self._writer.run(holds.confirmed) | self.waiting.uids()
        gangs = await self._writer.run(booked_gangs)
        pods, version = await self.cluster.list_all(unfinished_pods())
        for uid in known.difference(pod.uid for pod in pods):
            self._enqueue(uid, None)
        self._workloads.replace_pods(pods, gangs)
        for pod in sorted(pods, key=lambda pod: pod.version):
            self._on_event(pod)
        self._workloads.has_pods.set()
        self.waiting.adopt(self.unbound.values())
        logger.info("Watching the cluster's pods, of which there are %d", len(pods))
        del pods, known, gangs
        async for pod, is_gone in self.cluster.watch(unfinished_pods(), version):
            self._on_event(pod._replace(ended=True) if is_gone else pod)

    def _on_event(self, pod: Pod) -> None:
        if pod.uid in self._departed:
            return
        is_workload = self._workloads.put_pod(pod)
        if not (pod.ended or pod.node):
            self.unbound[pod.uid] = pod
        elif is_workload:
            self._forget(pod.uid)
        else:
            self._enqueue(pod.uid, None if pod.ended else pod)

    def _forget(self, uid: str) -> None:
        self.waiting.discard(uid)
        self.unbound.pop(uid, None)
        self._on_unknown_nodes.pop(uid, None)

    def _enqueue(self, uid: str, pod: Pod | None) -> None:
        self._forget(uid)
        self._changes[uid] = pod
        self._has_changes.set()

    async def _record(self) -> None:
        await self._has_changes.wait()
        await self.pacer.tick()
        while True:
            bindings, batch = dict(self._bindings), dict(islice(self._changes.items(), _PODS_A_COMMAND))
            uncounted = await self._writer.run(partial(_apply, bindings, batch))
            for uid in bindings:
                del self._bindings[uid]
            for uid, pod in batch.items():
                if self._changes[uid] is pod:
                    del self._changes[uid]
                    if pod and uid in uncounted:
                        self._on_unknown_nodes[uid] = pod
            if len(batch) < _PODS_A_COMMAND:
                break
        if not (self._changes or self._bindings):
            self._has_changes.clear()

    async def _find_new_nodes(self) -> None:
        """A node may be registered after its pods were seen."""
        if nodes := {pod.node for pod in self._on_unknown_nodes.values()}:
            found = await self._writer.run(lambda tx: {node for node in nodes if node in tx.state.nodes})
            for pod in [pod for pod in self._on_unknown_nodes.values() if pod.node in found]:
                self._on_event(pod)


def _apply(bindings: dict[str, str], changes: dict[str, Pod | None], tx: Transaction) -> set[str]:
    """Returns the pods whose nodes Berth does not know."""
    for uid, node in bindings.items():
        holds.confirm(tx, uid, node)
    uncounted = set()
    for uid, pod in changes.items():
        if pod is None:
            holds.release(tx, uid, "Its pod ended or was deleted.")
        else:
            lone_pods.reconcile(tx, pod, outcome := Outcome())
            if outcome.is_blocked:
                uncounted.add(uid)
    return uncounted
