"""Pods that Berth rejected. The scheduler retries one only rarely, unless the pod itself changes."""

import asyncio
import logging
from collections.abc import Collection, Sequence
from itertools import islice
from typing import NamedTuple

from app.engine.caller import BERTH
from app.engine.transaction import Transaction
from app.engine.writer import Writer
from app.errors import BerthError
from app.kubernetes.cluster import Cluster, ClusterError
from app.kubernetes.pod import Pod
from app.kubernetes.screening import screening
from app.ledger.times import format_instant

logger = logging.getLogger(__name__)
_CHECKED_A_ROUND = 256
_TOUCHED_A_ROUND = 32
_SMALLEST_SAMPLE = 100
"""The scheduler looks for at least this many nodes, so an offer of fewer is all that suits the pod."""


class Rejection(NamedTuple):
    """How a pool stood when none of the nodes on offer could take a pod."""

    pod: Pod
    pool: str
    tenant: str
    openings: int
    """As `Verdict.openings`: nodes that had room but were not on offer."""
    offered: int
    pool_size: int


class WaitingPods:
    """Kept by the replica that refused them. After a restart they are found again by their status."""

    def __init__(self, writer: Writer, cluster: Cluster) -> None:
        self._writer = writer
        self._cluster = cluster
        self._rejections: dict[str, Rejection] = {}
        self._due: dict[str, Pod] = {}
        self._nodes_offered: dict[str, int] = {}

    def add(self, rejection: Rejection) -> None:
        uid = rejection.pod.uid
        self._rejections[uid] = rejection
        self._nodes_offered[uid] = offered = self._nodes_offered.get(uid, 0) + rejection.offered
        # Each sample starts where the last one ended, so it pays to ask again until it has gone round.
        if rejection.openings and rejection.offered >= _SMALLEST_SAMPLE and offered < rejection.pool_size:
            self._due[uid] = rejection.pod

    def discard(self, uid: str) -> None:
        for pods in (self._rejections, self._due, self._nodes_offered):
            pods.pop(uid, None)

    def uids(self) -> set[str]:
        return set(self._nodes_offered)

    def adopt(self, pods: Collection[Pod]) -> None:
        """Have these tried once more if it is not known why they wait."""
        self._due |= {pod.uid: pod for pod in pods if pod.was_rejected and pod.uid not in self._rejections}

    async def wake_some(self) -> None:
        """Look at some of the pods, in rotation, and touch a few for which a node has opened up."""
        if len(self._due) < _TOUCHED_A_ROUND and self._rejections:
            await self._check(list(islice(self._rejections.values(), _CHECKED_A_ROUND)))
        await asyncio.gather(*map(self._touch, list(islice(self._due.values(), _TOUCHED_A_ROUND))))

    async def _check(self, rejections: Sequence[Rejection]) -> None:
        opened = await self._writer.run(lambda tx: _have_new_openings(tx, rejections))
        for rejection, has_opening in zip(rejections, opened, strict=True):
            uid = rejection.pod.uid
            # One slot is not worth waking hundreds of pods for; the others are looked at again.
            if self._rejections.get(uid) is not rejection or (
                has_opening and len(self._due) >= _TOUCHED_A_ROUND
            ):
                continue
            del self._rejections[uid]
            if has_opening:
                self._due[uid], self._nodes_offered[uid] = rejection.pod, 0
            else:
                self._rejections[uid] = rejection

    async def _touch(self, pod: Pod) -> None:
        self._due.pop(pod.uid, None)
        try:
            await self._cluster.touch(pod, format_instant(self._writer.engine.clock()))
        except ClusterError as error:
            logger.warning("Could not have pod %s tried again: %s", pod.full_name, error.detail)
            if not error.changed_nothing:
                self._due[pod.uid] = pod


def _have_new_openings(tx: Transaction, rejections: Sequence[Rejection]) -> list[bool]:
    openings: dict[object, int] = {}
    answers = []
    for pod, pool, tenant, before, _, _ in rejections:
        try:
            shape = (pool, tenant, pod.shape, pod.uid in tx.state.pods and pod.uid)
            if shape not in openings:
                with tx.acting_as(BERTH._replace(tenant=tenant)), screening(tx, pool, pod) as screen:
                    openings[shape] = screen.verdict().openings
            answers.append(bool(openings[shape] & ~before))
        except BerthError:  # the pool is gone, which the scheduler had better hear
            answers.append(True)
    return answers
