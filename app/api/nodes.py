"""Routes for nodes."""

import asyncio
import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Annotated, Literal

from fastapi import Header, Path, Query

from app.api import preconditions, previews
from app.api.call import Call, Json
from app.api.paging import DEFAULT_LIMIT, MOST_NAMED, Cursor, Limit, cut
from app.api.preconditions import IfMatch, IfNoneMatch, tagged
from app.api.previews import DryRun, Expect, Expectation
from app.api.routing import AGENTS, READERS, Router
from app.api.schemas.fields import Instant, Name, read_pairs
from app.api.schemas.nodes import (
    HandOver,
    Heartbeat,
    Node,
    NodeChanges,
    NodeInput,
    NodePage,
    NodePatch,
    NodeRegistration,
    PatchedNode,
    node_etag,
    show_changes,
    show_heartbeat,
    show_node,
)
from app.engine.transaction import Transaction
from app.errors import ForbiddenError, InvalidRequestError, quoted
from app.formats import INVENTORY_READERS
from app.formats.documents import blaming
from app.kubernetes.agents import check_runs_on
from app.kubernetes.cards import with_kubelet_label
from app.ledger.model import DEFAULT_POOL, NodeState
from app.ledger.names import check_name
from app.service import agents, nodes, pools

router = Router("Nodes")
heartbeats = Router("Nodes")
"""Apart, so that this busy route is among the first to be matched."""
NodeName = Annotated[Name, Path(description="The node's name.")]
InPool = Annotated[Name | None, Query(description="Only in this pool.")]
Selector = Annotated[
    list[str] | None, Query(description="Only with these labels, as `key=value`; repeat it, or use commas.")
]
AgentKey = Annotated[
    str | None,
    Header(
        alias="Berth-Agent-Key",
        max_length=1_024,
        description="An agent's own secret. The first that is sent for a node is needed from then on.",
        examples=["Qm7xVn0cT2u8"],
    ),
]
_CONFLICTS = ["identity_conflict", "in_use"]


@router.put("/nodes/{name}", AGENTS, also={201: "Registered."}, conflicts=_CONFLICTS)
async def put_node(
    call: Call,
    name: NodeName,
    node: NodeInput,
    reset: Annotated[
        bool, Query(description="Also forget what an operator set by PATCH (admins only).")
    ] = False,
    dry_run: DryRun = False,
    expect: Expect = None,
    if_match: IfMatch = None,
    if_none_match: IfNoneMatch = None,
    agent_key: AgentKey = None,
) -> Json[Node]:
    """Register a node, or replace what was declared about it. What an operator set by PATCH stays."""
    if reset and call.caller.role != "admin":
        raise ForbiddenError("Only an admin may reset a node; leave out `reset`.")

    def decide(tx: Transaction) -> tuple[Node, bool]:
        old = tx.state.nodes.get(name)
        preconditions.check(call, node_etag(old) if old else None)
        with tx.trial(dry_run):
            report = nodes.register(tx, [node.to_spec(name)], reset=reset, agent_key=agent_key)
            reply = show_node(tx, nodes.get(tx, name))
            return Expectation(expect, dry_run).settle(reply, previews.of_nodes(report)), old is None

    reply, is_new = await call.run(decide)
    if is_new and dry_run:
        reply["id"] = None
    return tagged(reply, 201 if is_new and not dry_run else 200)


@router.post("/nodes", AGENTS, conflicts=_CONFLICTS)
async def register_nodes(
    call: Call, registration: NodeRegistration, dry_run: DryRun = False, expect: Expect = None
) -> Json[NodeChanges]:
    """Register or declare anew many nodes, all or none."""
    for name, times in Counter(node.name for node in registration.nodes).most_common(1):
        if times > 1:
            raise InvalidRequestError.at(
                "nodes", f"node {quoted(name)} is listed {times} times; list it once"
            )
    specs = [node.to_spec(node.name) for node in registration.nodes]
    return await _change_many(call, dry_run, expect, lambda tx: nodes.register(tx, specs))


@router.post(
    "/nodes/from/{format}",
    AGENTS,
    file="The inventory, as its tool or a spreadsheet wrote it.",
    conflicts=_CONFLICTS,
)
async def import_nodes(
    call: Call,
    format: Annotated[Literal["kubernetes", "slurm", "csv"], Path(description="The inventory's format.")],
    pool: Annotated[Name, Query(description="The pool of the nodes that name none.")] = DEFAULT_POOL,
    prefix: Annotated[
        str, Query(description="Put before every name, to tell one cluster's nodes from another's.")
    ] = "",
    missing: Annotated[
        Literal["keep", "drain"],
        Query(description="What to do with the pool's nodes that the inventory lacks."),
    ] = "keep",
    dry_run: DryRun = False,
    expect: Expect = None,
) -> Json[NodeChanges]:
    """Register the nodes of an inventory, all or none. It is safe to repeat."""
    if missing == "drain" and call.caller.role != "admin":
        raise ForbiddenError("Only an admin may drain nodes; leave out `missing`.")
    specs, warnings = await asyncio.to_thread(INVENTORY_READERS[format], call.content, call.settings, pool)
    if format == "kubernetes" and not prefix and call.settings.follows_a_cluster:
        specs = list(map(with_kubelet_label, specs))
    with blaming("prefix", "with the prefix"):
        for spec in specs:
            check_name(prefix + spec.name)
    return await _change_many(
        call,
        dry_run,
        expect,
        lambda tx: nodes.take_inventory(tx, specs, pool, prefix, missing == "drain"),
        warnings,
    )


@router.get("/nodes", READERS)
async def list_nodes(
    call: Call,
    pool: InPool = None,
    state: Annotated[NodeState | None, Query(description="Only in this state.")] = None,
    selector: Selector = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Json[NodePage]:
    """List nodes, with what each has free now."""
    labels = _read_selector(selector)

    def show(tx: Transaction) -> NodePage:
        found = islice(_matching(tx, pool, labels, state, cursor), limit + 1)
        names, following = cut(list(found), limit, str)
        return {"items": [show_node(tx, tx.state.nodes[name]) for name in names], "next": following}

    return await call.reply(show)


@router.patch("/nodes")
async def update_nodes(
    call: Call,
    patch: NodePatch,
    selector: Selector = None,
    pool: InPool = None,
    name: Annotated[
        list[Name] | None, Query(max_length=MOST_NAMED, description="Only these; repeat it for several.")
    ] = None,
    dry_run: DryRun = False,
    expect: Expect = None,
) -> Json[NodeChanges]:
    """Change every node that matches: drain a rack, say, after a dry run that shows what would move."""
    labels = _read_selector(selector)
    if not (labels or pool or name):
        raise InvalidRequestError.at(
            "selector", "say which nodes to change, as ?selector=rack=r1, ?pool=default or ?name=gpu-01"
        )

    def change(tx: Transaction) -> nodes.Report:
        chosen = set(_matching(tx, pool, labels))
        if name:
            chosen &= {nodes.get(tx, one).key for one in name}
        return nodes.patch_many(tx, [tx.state.nodes[one] for one in sorted(chosen)], patch.to_patch())

    return await _change_many(call, dry_run, expect, change)


@router.get("/nodes/{name}", READERS)
async def get_node(
    call: Call,
    name: NodeName,
    at: Annotated[Instant | None, Query(description="Show what is free then; now at the earliest.")] = None,
) -> Json[Node]:
    """Read a node, with what it and each of its cards have free."""
    return tagged(await call.run(lambda tx: show_node(tx, nodes.get(tx, name), at)))


@router.patch("/nodes/{name}")
async def update_node(
    call: Call,
    name: NodeName,
    patch: NodePatch,
    dry_run: DryRun = False,
    expect: Expect = None,
    if_match: IfMatch = None,
) -> Json[PatchedNode]:
    """Set a node's state, labels, taints, capacity or cards. Bookings yet to start move if they must."""

    expectation, shown = Expectation(expect, dry_run), list[Node]()

    def decide(tx: Transaction) -> nodes.Report:
        preconditions.check(call, node_etag(node := nodes.get(tx, name)))
        report = nodes.patch(tx, [node], patch.to_patch())
        expectation.check(previews.of_nodes(report))
        shown[:] = [show_node(tx, nodes.get(tx, name))]
        return report

    report = await nodes.change(call.writer, call.caller, decide, dry_run=dry_run)
    changes = show_changes(call.caller, report)
    reply: PatchedNode = {
        **shown[0],
        "moved": changes["moved"],
        "changed_cards": [key for key in changes["moved"] if key not in report.left_a_node],
        "degraded": changes["degraded"],
    }
    return tagged(expectation.settle(reply, previews.of_nodes(report)))


@heartbeats.post("/nodes/{name}/heartbeat", AGENTS)
async def send_heartbeat(
    call: Call,
    name: NodeName,
    cards: Annotated[bool, Query(description="Also answer with its cards, and which are booked.")] = False,
    agent_key: AgentKey = None,
) -> Json[Heartbeat]:
    """Say that a node is alive. It revives one that went down by silence."""

    def decide(tx: Transaction) -> Heartbeat:
        nodes.heartbeat(tx, nodes.get(tx, name), agent_key)
        return show_heartbeat(tx, nodes.get(tx, name), with_cards=cards)

    return await call.reply(decide)


@router.post("/nodes/{name}/hand-over", AGENTS)
async def hand_over_node(
    call: Call, name: NodeName, reason: HandOver | None = None, agent_key: AgentKey = None
) -> Json[Node]:
    """Take a node from its agent, for the holder of the key or else for the next agent that registers it."""
    if call.caller.role != "admin":
        if not (reason and reason.service_account_token and agent_key):
            raise ForbiddenError("Only an admin may hand a node over, or an agent whose pod runs on it.")
        await check_runs_on(call.settings, reason.service_account_token, name)
    return tagged(
        await call.run(lambda tx: show_node(tx, agents.hand_over(tx, nodes.get(tx, name), agent_key)))
    )


@router.delete("/nodes/{name}", conflicts=["in_use"])
async def delete_node(
    call: Call,
    name: NodeName,
    force: Annotated[bool, Query(description="End the bookings that it has.")] = False,
    if_match: IfMatch = None,
) -> Json[Node]:
    """Remove a node, and answer with it as it was."""

    def remove(tx: Transaction) -> bool:
        return name not in tx.state.nodes or nodes.delete(tx, nodes.get(tx, name), force=force)

    def decide(tx: Transaction) -> tuple[Node, bool]:
        reply = show_node(tx, nodes.get(tx, name))
        preconditions.check(call, reply["etag"])
        return reply, remove(tx)

    reply, is_gone = await call.run(decide)
    while not is_gone:
        is_gone = await call.run(remove)
    return Json(reply)


async def _change_many(
    call: Call,
    dry_run: bool,
    expect: str | None,
    change: Callable[[Transaction], nodes.Report],
    warnings: Sequence[str] = (),
) -> Json[NodeChanges]:
    expectation = Expectation(expect, dry_run)

    def decide(tx: Transaction) -> nodes.Report:
        report = change(tx)
        expectation.check(previews.of_nodes(report))
        return report

    report = await nodes.change(call.writer, call.caller, decide, dry_run=dry_run)
    return Json(expectation.settle(show_changes(call.caller, report, warnings), previews.of_nodes(report)))


def _read_selector(texts: list[str] | None) -> dict[str, str]:
    return read_pairs("selector", [pair for text in texts or () for pair in text.split(",") if pair])


def _matching(
    tx: Transaction,
    pool: str | None,
    labels: dict[str, str],
    state: NodeState | None = None,
    after: str | None = None,
) -> Iterator[str]:
    """In order of name."""
    in_pools = (ledger.fleet.index.after(after) for ledger in pools.ledgers(tx, pool))
    for spec in heapq.merge(*in_pools, key=lambda spec: spec.name):
        if state in (None, spec.state) and labels.items() <= spec.labels.items():
            yield spec.name
