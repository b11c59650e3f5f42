"""The labels and taints of the cluster's nodes. The pool's may be old, and do not know a taint's effect."""

import asyncio

from app.kubernetes.cluster import NODE_RULES, Cluster
from app.kubernetes.node_rules import ClusterNode, ClusterNodes


class RuleTracker:
    def __init__(self, cluster: Cluster) -> None:
        self.is_needed, self.has_listed = asyncio.Event(), asyncio.Event()
        self._cluster = cluster
        self._nodes: dict[str, ClusterNode] = {}
        self._snapshot: ClusterNodes | None = None

    def snapshot(self) -> ClusterNodes:
        self._snapshot = self._snapshot or ClusterNodes(self._nodes)
        return self._snapshot

    async def follow(self) -> None:
        await self.is_needed.wait()
        nodes, version = await self._cluster.list_all(NODE_RULES)
        self._nodes, self._snapshot = {node.name: node for node in nodes}, None
        self.has_listed.set()
        async for node, is_gone in self._cluster.watch(NODE_RULES, version):
            if is_gone or self._nodes.get(node.name) != node:
                self._nodes.pop(node.name, None)
                self._nodes |= {} if is_gone else {node.name: node}
                self._snapshot = None
