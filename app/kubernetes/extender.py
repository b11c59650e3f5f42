"""The four calls that kube-scheduler makes."""

from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus

from app.engine.caller import Caller
from app.engine.writer import Writer
from app.errors import BerthError, InvalidStateError, NotFoundError, quoted
from app.kubernetes import holds, members, preemption
from app.kubernetes.cluster import Cluster, ClusterError
from app.kubernetes.pod import SIGNATURE, Pod
from app.kubernetes.pod_tracker import PodTracker
from app.kubernetes.uncounted import warn_of_uncounted_gpus
from app.kubernetes.verdict import BEST_SCORE, Objection
from app.kubernetes.verdict_cache import VerdictCache
from app.kubernetes.waiting import Rejection

_NOT_ITS_NODE = Objection(f"{SIGNATURE}the pod's gang has its room on another node", True)


class Extender:
    def __init__(self, writer: Writer, tracker: PodTracker | str) -> None:
        """With no cluster to track, a sentence says how to connect one."""
        self._writer = writer
        self._tracker = tracker
        self._verdicts = VerdictCache(writer)

    @property
    def trouble(self) -> str | None:
        """Why the cluster is not being followed, if it is not."""
        tracker = self._tracker
        return tracker if isinstance(tracker, str) else min(tracker.cluster.errors.values(), default=None)

    async def filter(self, caller: Caller, pool: str, pod: Pod, nodes: Sequence[str]) -> dict[str, Objection]:
        """Why each of the nodes that cannot take the pod cannot."""
        warn_of_uncounted_gpus(pod)
        if booked := await self._gangs_node(caller, pod):
            return {node: _NOT_ITS_NODE for node in nodes if node != booked}
        verdict = await self._verdicts.get(caller, pool, pod, is_new_attempt=True)
        if isinstance(self._tracker, str):
            return verdict.objections(nodes)
        tracker, nominated = self._tracker, pod.nominated_node
        if nominated is not None and nominated in nodes and verdict.objections([nominated]):
            # The scheduler may hear of its victims' end first. Refused now, it would evict others too.
            with suppress(ClusterError):
                await tracker.release_departed(nominated)
            verdict = await self._verdicts.get(caller, pool, pod, is_new_attempt=True)
        objections = verdict.objections(nodes)
        busy = [node for node, objection in objections.items() if not objection.is_lasting]
        is_rejected = len(objections) == len(set(nodes))
        if (
            is_rejected
            and busy
            and await self._writer.run(lambda tx: holds.make_room(tx, pool, pod, busy), caller)
        ):
            verdict = await self._verdicts.get(caller, pool, pod, is_new_attempt=True)
            objections = verdict.objections(nodes)
        if len(objections) == len(set(nodes)):
            tracker.waiting.add(
                Rejection(pod, pool, verdict.tenant, verdict.openings, len(nodes), len(verdict.columns))
            )
        return objections

    async def prioritize(self, caller: Caller, pool: str, pod: Pod, nodes: Sequence[str]) -> dict[str, int]:
        if booked := await self._gangs_node(caller, pod):
            return {node: BEST_SCORE * (node == booked) for node in nodes}
        return (await self._verdicts.get(caller, pool, pod, is_new_attempt=False)).scores(nodes)

    async def preempt(
        self, caller: Caller, pool: str, pod: Pod, candidates: preemption.Candidates
    ) -> list[str]:
        """The nodes on which the scheduler may evict its victims."""
        return await self._writer.run(lambda tx: preemption.feasible_nodes(tx, pool, pod, candidates), caller)

    async def bind(self, caller: Caller, pool: str, namespace: str, name: str, uid: str, node: str) -> None:
        """Book the pod on the node and bind it there. Repeating this, on any replica, changes nothing."""
        if isinstance(self._tracker, str):
            raise ClusterError(self._tracker)
        cluster, tracker = self._tracker.cluster, self._tracker
        pod = tracker.unbound.get(uid)
        if pod is None or (pod.namespace, pod.name) != (namespace, name):
            pod = await cluster.read_pod(namespace, name)
        if not _is_bound(pod, uid, node):
            await tracker.pacer.tick()
            booking = await self._writer.run(lambda tx: holds.book(tx, pool, pod, node), caller)
            await self._post_binding(cluster, pod._replace(booking=booking), node)
        tracker.note_binding(uid, node)

    async def _gangs_node(self, caller: Caller, pod: Pod) -> str | None:
        return await self._writer.read(lambda tx: members.node_of(tx, pod), caller) if pod.gang else None

    async def _post_binding(self, cluster: Cluster, pod: Pod, node: str) -> None:
        """Where the outcome is unknown the hold stays, until the watch confirms it or its ttl runs out."""
        try:
            await _ensure_bound(cluster, pod, node)
        except BerthError as error:
            if not isinstance(error, ClusterError) or error.changed_nothing:
                await self._writer.run(lambda tx: holds.withdraw(tx, pod.uid, node))
            raise


async def _ensure_bound(cluster: Cluster, pod: Pod, node: str) -> None:
    try:
        await cluster.bind(pod, node)
    except ClusterError as error:
        if error.status != HTTPStatus.CONFLICT:
            raise
        if not _is_bound(await cluster.read_pod(pod.namespace, pod.name), pod.uid, node):
            raise


def _is_bound(pod: Pod, uid: str, node: str) -> bool:
    """Whether the pod is on the node already. Raises if it never can be."""
    if pod.uid != uid or pod.ended:
        raise NotFoundError(f"Pod {quoted(pod.full_name)} has ended, or is now another of that name.")
    if pod.node not in (None, node):
        raise InvalidStateError(f"Pod {quoted(pod.full_name)} is already bound to {quoted(pod.node)}.")
    return pod.node == node
