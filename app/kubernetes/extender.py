"""The three calls that kube-scheduler makes, and the link to the cluster that bind needs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import NamedTuple

from app.engine.caller import Caller
from app.engine.transaction import Transaction
from app.engine.writer import Writer
from app.errors import BerthError, InvalidStateError, NotFoundError, quoted
from app.kubernetes import holds
from app.kubernetes.cluster import Cluster, ClusterError
from app.kubernetes.pod import Pod
from app.kubernetes.screening import Objection, screening
from app.kubernetes.tracker import Tracker
from app.kubernetes.waiting import Refusal, WaitingPods
from app.settings import Settings

logger = logging.getLogger(__name__)


class Link(NamedTuple):
    cluster: Cluster
    waiting: WaitingPods


class Extender:
    def __init__(self, writer: Writer, link: Link | str) -> None:
        """In place of a link to the cluster, a sentence says how to get one."""
        self._writer = writer
        self._link = link

    async def filter(self, caller: Caller, pool: str, pod: Pod, nodes: Sequence[str]) -> dict[str, Objection]:
        """Why each of the nodes that cannot take the pod cannot."""

        def decide(tx: Transaction) -> tuple[dict[str, Objection], Refusal | None]:
            with screening(tx, pool, pod) as screen:
                objections = screen.objections(nodes)
                if len(objections) < len(set(nodes)):
                    return objections, None
                pool_size = len(screen.ledger.fleet.columns)
                return objections, Refusal(pod, pool, screen.tenant, screen.openings(), len(nodes), pool_size)

        objections, refusal = await self._writer.run(decide, caller)
        if refusal and isinstance(self._link, Link):
            self._link.waiting.add(refusal)
        return objections

    async def prioritize(self, caller: Caller, pool: str, pod: Pod, nodes: Sequence[str]) -> dict[str, int]:
        def decide(tx: Transaction) -> dict[str, int]:
            with screening(tx, pool, pod) as screen:
                return screen.scores(nodes)

        return await self._writer.run(decide, caller)

    async def bind(self, caller: Caller, pool: str, namespace: str, name: str, uid: str, node: str) -> None:
        """Book the pod on the node and bind it there. Repeating this, on any replica, changes nothing."""
        if isinstance(self._link, str):
            raise ClusterError(self._link)
        cluster = self._link.cluster
        pod = await cluster.read(namespace, name)
        if pod.uid != uid or pod.ended:
            raise NotFoundError(f"Pod {quoted(pod.full_name)} has ended, or is now another of that name.")
        if pod.node not in (None, node):
            raise InvalidStateError(f"Pod {quoted(pod.full_name)} is already bound to {quoted(pod.node)}.")
        if pod.node is None:
            await self._writer.run(lambda tx: holds.book(tx, pool, pod, node), caller)
            await self._post_binding(cluster, pod, node)
        with suppress(BerthError):  # the pod is bound, and the watch confirms it too
            await self._writer.run(lambda tx: holds.confirm(tx, uid, node), caller)

    async def _post_binding(self, cluster: Cluster, pod: Pod, node: str) -> None:
        """Where the outcome is unknown the hold stays, until the watch confirms it or its ttl runs out."""
        try:
            await cluster.bind(pod, node)
        except ClusterError as error:
            if error.status == HTTPStatus.CONFLICT and await _is_bound(cluster, pod, node):
                return
            if error.changed_nothing:
                await self._writer.run(lambda tx: holds.withdraw(tx, pod.uid, node))
            raise


@asynccontextmanager
async def running(writer: Writer, settings: Settings) -> AsyncIterator[Extender]:
    """The extender, with the cluster's pods being followed meanwhile if the settings name a cluster."""
    cluster = await asyncio.to_thread(_connect, settings)
    if isinstance(cluster, str):
        yield Extender(writer, cluster)
        return
    tracker = Tracker(writer, cluster)
    tracking = asyncio.create_task(tracker.run())
    try:
        yield Extender(writer, Link(cluster, tracker.waiting))
    finally:
        tracking.cancel()
        await asyncio.wait([tracking])
        cluster.close()


def _connect(settings: Settings) -> Cluster | str:
    """The rest of Berth serves on without a cluster, so a failure here is a sentence for bind to answer."""
    if settings.kubeconfig is None and not settings.kubernetes_in_cluster:
        return (
            "Binding needs a cluster: install berth-server[kubernetes], "
            "and set BERTH_KUBECONFIG or BERTH_KUBERNETES_IN_CLUSTER."
        )
    try:
        return Cluster(settings)
    except ImportError:
        advice = "Binding needs the Kubernetes client: install berth-server[kubernetes]."
        logger.error(advice)
    except Exception as error:  # the client's loaders raise whatever a broken file happens to cause
        setting = "BERTH_KUBERNETES_IN_CLUSTER" if settings.kubeconfig is None else "BERTH_KUBECONFIG"
        advice = f"The cluster's credentials could not be read; check {setting} and restart."
        logger.error("%s (%s)", advice, type(error).__name__)  # the error's text may quote a secret
    return advice


async def _is_bound(cluster: Cluster, pod: Pod, node: str) -> bool:
    try:
        now = await cluster.read(pod.namespace, pod.name)
    except ClusterError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return False
        raise
    return (now.uid, now.node) == (pod.uid, node)
