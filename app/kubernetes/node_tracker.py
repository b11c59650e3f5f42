"""Keeps a pool's nodes in step with the cluster's: list them, watch them, and list again when that ends."""

import asyncio
import logging
from collections.abc import Collection, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.engine.writer import Writer
from app.errors import BerthError, InvalidRequestError
from app.formats import kubernetes_nodes
from app.kubernetes import cluster
from app.kubernetes.cards import with_kubelet_label
from app.kubernetes.retrying import repeat
from app.kubernetes.uncounted import WATCHED
from app.ledger.model import NodeSpec
from app.records.cluster import Overrides
from app.service import nodes, relocation

logger = logging.getLogger(__name__)
_NODES_A_COMMAND = 256


class _Report(NamedTuple):
    name: str
    spec: NodeSpec | None
    """None if it cannot be read, as before its kubelet has reported."""
    warnings: Sequence[str]


class NodeTracker:
    """Every replica may run one, since declaring a node again changes nothing."""

    def __init__(self, writer: Writer, api: cluster.Cluster, pool: str, selector: str | None) -> None:
        self._writer = writer
        self._api = api
        self._pool = pool
        selectors = {"labelSelector": selector} if selector else {}
        self._collection = cluster.Collection("/api/v1/nodes", selectors, self._read)
        self._changes: dict[str, NodeSpec | None] = {}
        """The latest on each node that the ledger has yet to take in; None if it has left."""
        self._warned: set[str] = set()

    async def run(self) -> None:
        """Until it is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(repeat("watch nodes", self._follow))
            tasks.create_task(repeat("record nodes", self._record))

    async def _follow(self) -> None:
        # Read before the list, so that a node that joins meanwhile is not taken for one that has left.
        known = await self._writer.run(partial(_watched, self._pool))
        reports, version = await self._api.list_all(self._collection)
        self._warned.clear()
        self._changes |= dict.fromkeys(known.difference(each.name for each in reports))
        for report in reports:
            self._on_event(report)
        logger.info("Watching the cluster's nodes, of which there are %d", len(reports))
        del reports, known
        async for report, has_left in self._api.watch(self._collection, version):
            if has_left:
                self._changes[report.name] = None
            else:
                self._on_event(report)

    def _read(self, document: dict[str, Any]) -> _Report:
        name, limits = document["metadata"]["name"], self._writer.engine.settings
        try:
            (spec,), warnings = kubernetes_nodes.read_inventory(
                msgspec.json.encode(document), limits, self._pool
            )
        except InvalidRequestError as error:
            return _Report(name, None, [error.detail])
        return _Report(
            name, with_kubelet_label(replace(spec, labels=spec.labels | {WATCHED: "true"})), warnings
        )

    def _on_event(self, report: _Report) -> None:
        self._warn(report.warnings)
        if report.spec:
            self._changes[report.name] = report.spec

    async def _record(self) -> None:
        """A node that bookings keep from changing or leaving stays pending, and is tried each turn."""
        changes = iter(list(self._changes.items()))
        while batch := dict(islice(changes, _NODES_A_COMMAND)):
            unfinished, warnings = await self._writer.run(partial(_apply, self._pool, batch))
            self._warn(warnings)
            for name, spec in batch.items():
                if name not in unfinished and self._changes[name] is spec:
                    del self._changes[name]

    def _warn(self, warnings: Collection[str]) -> None:
        for warning in set(warnings) - self._warned:
            logger.warning("While watching nodes: %s", warning)
        self._warned.update(warnings)


def _watched(pool: str, tx: Transaction) -> set[str]:
    return {name for name in tx.pool(pool).ledger.fleet.columns if _is_watched(tx, pool, name)}


def _is_watched(tx: Transaction, pool: str, name: str) -> bool:
    node = tx.state.nodes.get(name)
    return node is not None and node.pool == pool and node.declared.labels.get(WATCHED) == "true"


def _apply(pool: str, changes: dict[str, NodeSpec | None], tx: Transaction) -> tuple[set[str], list[str]]:
    """Returns the nodes that must be tried again, and what to warn of."""
    tx.pool(pool)
    gone = [name for name, spec in changes.items() if spec is None and _is_watched(tx, pool, name)]
    specs = [spec for spec in changes.values() if spec]
    refused = _declare(tx, pool, specs + [replace(tx.state.nodes[n].declared, state="down") for n in gone])
    booked = {name for name in gone if relocation.owners_on(tx, name)}
    for node in [tx.state.nodes[name] for name in gone if name not in booked]:
        if node.overrides == Overrides():  # what an operator has set is kept for the node's return
            nodes.delete(tx, node, force=False)
    return booked | refused.keys(), list(refused.values())


def _declare(tx: Transaction, pool: str, specs: Sequence[NodeSpec]) -> dict[str, str]:
    """Why each node that was left out was. Together if that works, so nothing moves to a node that drains."""
    if not specs:
        return {}
    savepoint = tx.savepoint()
    try:
        return nodes.take_inventory(tx, specs, pool, "", False).skipped
    except BerthError as refusal:
        tx.undo(savepoint)
        if len(specs) == 1:
            return {specs[0].name: refusal.detail}
    half = len(specs) // 2
    return _declare(tx, pool, specs[:half]) | _declare(tx, pool, specs[half:])
