"""Making the pools, tenants, banks and node settings what one document says, in one command."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import (
    BerthError,
    Finding,
    InvalidRequestError,
    NotFoundError,
    quoted,
    suggestion,
)
from app.ledger.model import DEFAULT_POOL, DEFAULT_TENANT, NodeSpec, NodeState, Policy
from app.records.access import Tenant
from app.records.banks import Bank
from app.records.cluster import Node, Overrides
from app.service import nodes, pools, tenants
from app.service.banks import terms


class NodeSettings(NamedTuple):
    pool: str | None
    """Where they are kept until the node registers."""
    overrides: Overrides


class Configuration(NamedTuple):
    pools: Mapping[str, Policy]
    tenants: Mapping[str, Tenant]
    banks: Mapping[str, Bank]
    nodes: Mapping[str, NodeSettings]


def apply(tx: Transaction, wanted: Configuration, *, prune: bool) -> nodes.Report:
    """Each thing is made before what refers to it, and deleted after."""
    for name, old in sorted(terms.visible(tx).items()):
        if name in wanted.banks:
            terms.give_back_outdated(tx, old, wanted.banks[name])
        elif prune:
            terms.delete(tx, old)
    for name, policy in sorted(wanted.pools.items()):
        with _at("pools", name):
            pools.put(tx, name, policy)
    for name in _parents_first({**tx.state.tenants, **wanted.tenants}):
        if name in wanted.tenants:
            with _at("tenants", name):
                tenants.put(tx, wanted.tenants[name])
    report = _set_nodes(tx, wanted.nodes, prune=prune)
    for name, bank in sorted(wanted.banks.items()):
        with _at("banks", name):
            _put_bank(tx, bank)
    if prune:
        for name in reversed(_parents_first(tx.state.tenants)):
            if name not in wanted.tenants and name != DEFAULT_TENANT:
                tenants.delete(tx, tx.state.tenants[name])
        for name in sorted(tx.state.pools.keys() - wanted.pools.keys() - {DEFAULT_POOL}):
            pools.delete(tx, name)
    return report


def _parents_first(by_name: Mapping[str, Tenant]) -> list[str]:
    above = {name: [one.parent] if one.parent else [] for name, one in sorted(by_name.items())}
    try:
        return list(TopologicalSorter(above).static_order())
    except CycleError as error:
        cycle = error.args[1]
        message = f"this would make a cycle: {' under '.join(map(quoted, reversed(cycle[:9])))}"
        raise InvalidRequestError.at(f"tenants.{cycle[0]}.parent", message) from None


def _set_nodes(tx: Transaction, wanted: Mapping[str, NodeSettings], *, prune: bool) -> nodes.Report:
    changed, warnings = [], {}
    for name, (pool, overrides) in sorted(wanted.items()):
        with _at("nodes", name):
            node = _node_or_placeholder(tx, name, pool)
        if node.is_placeholder:
            warnings[name] = f"Node {quoted(name)} has not registered; its settings wait for it."
        elif pool not in (None, node.pool):
            warnings[name] = f"Node {quoted(name)} stays in pool {quoted(node.pool)}, where it registered."
        if node.overrides.state == "down" and overrides.state is None and not prune:
            # The file may be older than the failure.
            warnings[name] = f"Node {quoted(name)} is down, and stays down; give its `state` to change that."
            overrides = replace(overrides, state="down")
        is_down = node.spec.state == "down" and not node.is_placeholder
        if is_down and overrides.state == "draining" != node.overrides.stated:
            warnings[name] = f"Node {quoted(name)} is down, and stays down; it is draining if it comes back."
            kept: NodeState | None = "down" if node.overrides.state == "down" else None
            overrides = replace(overrides, state=kept, drain_pending=True)
        elif overrides.state == node.overrides.stated:
            overrides = replace(
                overrides, state=node.overrides.state, drain_pending=node.overrides.drain_pending
            )
        changed.append(replace(node, overrides=overrides))
    for node in [node for name, node in tx.state.nodes.items() if name not in wanted] if prune else ():
        if node.is_placeholder:
            nodes.delete(tx, node, force=False)
        elif node.overrides != Overrides():
            changed.append(replace(node, overrides=Overrides()))
    report = nodes.put_all(tx, changed)
    report.skipped = warnings
    return report


def _node_or_placeholder(tx: Transaction, name: str, pool: str | None) -> Node:
    old = tx.state.nodes.get(name)
    if old is not None and not (old.is_placeholder and pool):
        return old
    if pool is None:
        hint = suggestion(name, tx.state.nodes) or "; give its `pool` to keep these until it registers"
        raise NotFoundError(f"there is no node {quoted(name)}{hint}")
    tx.pool(pool)
    node = old or Node(tx.new_id(), NodeSpec(name, {}), tx.uptime_ms, is_placeholder=True)
    return replace(node, declared=NodeSpec(name, {}, pool=pool))


def _put_bank(tx: Transaction, bank: Bank) -> None:
    nodes = tx.ledger(bank.pool).fleet.columns
    terms.put(tx, bank, awaits_nodes=all(tx.state.nodes[name].is_placeholder for name in nodes))


@contextmanager
def _at(section: str, name: str) -> Iterator[None]:
    """Say where in the document a refusal arose."""
    try:
        yield
    except InvalidRequestError as error:
        findings = [Finding(f"{section}.{name}.{loc}".rstrip("."), text) for loc, text in error.findings]
        raise InvalidRequestError(findings) from None
    except NotFoundError as error:
        raise InvalidRequestError.at(f"{section}.{name}", error.detail) from None
    except BerthError as error:
        error.detail = f"{section}.{name}: {error.detail}"
        raise
