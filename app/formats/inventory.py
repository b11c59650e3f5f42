"""The rules that a list of nodes obeys, whatever its format."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import msgspec

from app.errors import MOST_FINDINGS, Finding, InvalidRequestError, quoted
from app.formats.warnings import Warnings, uncounted_gpus
from app.ledger.amounts import check_capacity
from app.ledger.model import NodeSpec
from app.ledger.names import check_name
from app.settings import Limits

Entry = TypeVar("Entry")


class Inventory(NamedTuple):
    nodes: list[NodeSpec]
    warnings: tuple[str, ...]


def collect_nodes(
    entries: Mapping[str, tuple[str, Entry]],
    describe: Callable[[Entry], NodeSpec],
    limits: Limits,
    warnings: Warnings,
) -> Inventory:
    """Turn each place's (name, entry) into a node, or refuse with every ValueError that `describe` raised."""
    if not entries:
        # With `missing=drain`, an export that went wrong would otherwise drain the whole pool.
        raise InvalidRequestError.at("", "the file lists no nodes")
    if len(entries) > limits.max_registration_nodes:
        raise InvalidRequestError.at(
            "", f"one registration takes at most {limits.max_registration_nodes:,} nodes; split the file"
        )
    nodes, findings = [], []
    first_seen: dict[str, str] = {}
    for loc, (name, entry) in entries.items():
        try:
            check_name(name)
            if first_seen.setdefault(name, loc) != loc:
                raise ValueError(f"the name is repeated from {first_seen[name]}; keep one")
            nodes.append(_with_checked_capacity(describe(entry), limits))
        except ValueError as error:
            findings.append(Finding(loc, f"node {quoted(name)}: {error}"))
    if findings:
        raise InvalidRequestError(findings[:MOST_FINDINGS])
    for node in nodes:
        for warning in uncounted_gpus(node.capacity):
            warnings.add(warning, node.name)
    return Inventory(nodes, warnings.sentences())


def _with_checked_capacity(node: NodeSpec, limits: Limits) -> NodeSpec:
    if not node.capacity:
        raise ValueError("no capacity is given; add it or leave the node out")
    capacity = {resource: units for resource, units in node.capacity.items() if units}
    if len(capacity) > limits.max_pool_resources:
        raise ValueError(f"a pool has at most {limits.max_pool_resources} resource names")
    check_capacity(capacity, limits.max_node_gpus)
    return msgspec.structs.replace(node, capacity=capacity)
