"""Nodes."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Literal, Unpack

from berth import kubectl
from berth.api.base import Conditions, Labels, Mode, Noun, headers, listing, operation
from berth.models import Heartbeat, Node, NodeChanges, PatchedNode
from berth.times import Instant
from berth.transport import route


def _key_header(agent_key: str | None) -> dict[str, str]:
    return {"Berth-Agent-Key": agent_key} if agent_key else {}


class Nodes(Noun[Mode]):
    @operation
    async def put(
        self,
        name: str,
        node: Mapping[str, Any],
        *,
        reset: bool = False,
        dry_run: bool = False,
        expect: str | None = None,
        agent_key: str | None = None,
        **conditions: Unpack[Conditions],
    ) -> Node:
        """Register a node, or replace what was declared about it."""
        query = {"reset": reset, "dry_run": dry_run, "expect": expect}
        sent = headers(**conditions) | _key_header(agent_key)
        return Node(await self._http.send("PUT", route("nodes", name), node, sent, **query))

    @operation
    async def register(
        self, nodes: Sequence[Mapping[str, Any]], *, dry_run: bool = False, expect: str | None = None
    ) -> NodeChanges:
        """Many nodes, each with its `name`: all or none."""
        return NodeChanges(
            await self._http.send("POST", "nodes", {"nodes": nodes}, dry_run=dry_run, expect=expect)
        )

    @operation
    async def import_file(
        self,
        file_format: str,
        content: bytes,
        *,
        pool: str | None = None,
        prefix: str | None = None,
        missing: Literal["keep", "drain"] = "keep",
        dry_run: bool = False,
        expect: str | None = None,
    ) -> NodeChanges:
        """Register the nodes of a `kubernetes`, `slurm` or `csv` inventory: all or none."""
        if file_format == "kubernetes":
            content = kubectl.trimmed(content)
        query = {"pool": pool, "prefix": prefix, "missing": missing, "dry_run": dry_run, "expect": expect}
        return NodeChanges(
            await self._http.send("POST", route("nodes", "from", file_format), content, **query)
        )

    @operation
    async def get(self, name: str, *, at: Instant | None = None) -> Node:
        return Node(await self._http.get(route("nodes", name), at=at))

    @operation
    async def update(
        self,
        name: str,
        changes: Mapping[str, Any],
        *,
        dry_run: bool = False,
        expect: str | None = None,
        if_match: str | None = None,
    ) -> PatchedNode:
        path, query = route("nodes", name), {"dry_run": dry_run, "expect": expect}
        return PatchedNode(await self._http.send("PATCH", path, changes, headers(if_match), **query))

    @operation
    async def update_many(
        self,
        changes: Mapping[str, Any],
        *,
        selector: Labels | None = None,
        pool: str | None = None,
        names: Sequence[str] | None = None,
        dry_run: bool = False,
        expect: str | None = None,
    ) -> NodeChanges:
        named = None if names is None else names or [""]  # refused, where `[]` would mean all nodes
        query = {"selector": selector, "pool": pool, "name": named, "dry_run": dry_run, "expect": expect}
        return NodeChanges(await self._http.send("PATCH", "nodes", changes, **query))

    @operation
    async def heartbeat(self, name: str, *, cards: bool = False, agent_key: str | None = None) -> Heartbeat:
        """With `cards`, the answer has the cards as they were declared, and which are booked now."""
        path = route("nodes", name, "heartbeat")
        return Heartbeat(await self._http.send("POST", path, None, _key_header(agent_key), cards=cards))

    @operation
    async def hand_over(
        self, name: str, *, agent_key: str | None = None, service_account_token: str | None = None
    ) -> Node:
        """Take a node from its agent, for the holder of the key or else for the next agent to register it."""
        path, body = route("nodes", name, "hand-over"), {"service_account_token": service_account_token}
        return Node(await self._http.send("POST", path, body, _key_header(agent_key)))

    @operation
    async def delete(self, name: str, *, force: bool = False, if_match: str | None = None) -> Node:
        return Node(
            await self._http.send("DELETE", route("nodes", name), None, headers(if_match), force=force)
        )

    @listing
    def list(
        self, *, pool: str | None = None, state: str | None = None, selector: Labels | None = None
    ) -> AsyncIterator[Node]:
        return self._pages(Node, "nodes", pool=pool, state=state, selector=selector)
