"""Keeps the ledger in step with the cluster's pods: list them, watch them, and list again when that ends."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from itertools import islice

from app.engine.transaction import Transaction
from app.engine.writer import Writer
from app.errors import BerthError
from app.kubernetes import holds
from app.kubernetes.cluster import Cluster
from app.kubernetes.pod import Pod
from app.kubernetes.waiting import WaitingPods

logger = logging.getLogger(__name__)
_PODS_A_COMMAND = 128
_TURN_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 8


class Tracker:
    """Every replica may run one: what it records is keyed by the pod's UID, under the ledger's lock."""

    def __init__(self, writer: Writer, cluster: Cluster) -> None:
        self.waiting = WaitingPods(writer, cluster)
        self._writer = writer
        self._cluster = cluster
        self._news: dict[str, Pod | None] = {}
        """The latest on each pod that the ledger has yet to hear; None if it is gone."""
        self._has_news = asyncio.Event()
        self._on_unknown_nodes: dict[str, Pod] = {}

    async def run(self) -> None:
        """Until it is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_repeat("watch pods", self._follow, _TURN_SECONDS))
            tasks.create_task(_repeat("record pods", self._record, 0))
            tasks.create_task(_repeat("wake waiting pods", self.waiting.take_turn, _TURN_SECONDS))
            tasks.create_task(_repeat("look for new nodes", self._find_new_nodes, _TURN_SECONDS))

    async def _follow(self) -> None:
        self._on_unknown_nodes.clear()
        # Read before the list, so that a pod that is bound meanwhile is not taken for one that has gone.
        known = await self._writer.run(holds.confirmed) | self.waiting.uids()
        pods, version = await self._cluster.list_pods()
        for uid in known.difference(pod.uid for pod in pods):
            self._note(uid, None)
        self._hear(pods)
        self.waiting.adopt([pod for pod in pods if pod.node is None])
        logger.info("Watching the cluster's pods, of which there are %d", len(pods))
        del pods, known
        async for changed in self._cluster.watch(version):
            self._hear(changed)

    def _hear(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            if pod.ended or pod.node:
                self._note(pod.uid, None if pod.ended else pod)

    def _note(self, uid: str, pod: Pod | None) -> None:
        self.waiting.discard(uid)
        self._on_unknown_nodes.pop(uid, None)
        self._news[uid] = pod
        self._has_news.set()

    async def _record(self) -> None:
        await self._has_news.wait()
        batch = dict(islice(self._news.items(), _PODS_A_COMMAND))
        uncounted = await self._writer.run(partial(_apply, batch))
        for uid, pod in batch.items():
            if self._news[uid] is pod:
                del self._news[uid]
                if pod and uid in uncounted:
                    self._on_unknown_nodes[uid] = pod
        if not self._news:
            self._has_news.clear()

    async def _find_new_nodes(self) -> None:
        """A node may be registered after its pods were seen."""
        if nodes := {pod.node for pod in self._on_unknown_nodes.values()}:
            found = await self._writer.run(lambda tx: {node for node in nodes if node in tx.state.nodes})
            if found:
                self._hear([pod for pod in self._on_unknown_nodes.values() if pod.node in found])


def _apply(news: dict[str, Pod | None], tx: Transaction) -> set[str]:
    """Returns the pods whose nodes Berth does not know."""
    uncounted = set()
    for uid, pod in news.items():
        if pod is None:
            holds.release(tx, uid, "Its pod ended or was deleted.")
        elif pod.node and not holds.count(tx, pod, pod.node):
            uncounted.add(uid)
    return uncounted


async def _repeat(task: str, step: Callable[[], Awaitable[None]], interval_seconds: float) -> None:
    """Neither the cluster nor the store being away ends a task; it only slows down."""
    clock, pause_seconds = asyncio.get_running_loop().time, 0.0
    while True:
        began = clock()
        try:
            await step()
            pause_seconds = 0
        except Exception as error:
            is_fault = not isinstance(error, BerthError)
            logger.warning("Could not %s, and will try again: %s", task, error, exc_info=is_fault)
            ran_well = clock() - began > _LONGEST_PAUSE_SECONDS
            pause_seconds = min(
                _TURN_SECONDS + (0 if ran_well else 2 * pause_seconds), _LONGEST_PAUSE_SECONDS
            )
        await asyncio.sleep(max(interval_seconds, pause_seconds))
