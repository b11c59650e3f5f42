"""Nodes and policies as the API takes them, and changes to them."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter

from msgspec.structs import replace

from app.api.findings import validated
from app.api.schemas.fields import read_pairs
from app.api.schemas.nodes import NamedNodeInput
from app.api.schemas.pools import PoolInput
from app.api.schemas.tenants import TenantInput
from app.errors import InvalidRequestError, quoted, suggestion
from app.formats import INVENTORY_READERS
from app.formats.documents import blaming, read_yaml_stream
from app.formats.inventory import Inventory
from app.formats.recognition import inventory_format
from app.formats.slurm.hostlists import Hostlists
from app.formats.slurm.node import PARTITION
from app.ledger.amounts import CORE, CPU
from app.ledger.model import DEFAULT_TENANT, NodeSpec, Policy
from app.ledger.names import check_name
from app.ledger.times import DAY
from app.records.access import Tenant
from app.replay.model import Scenario
from app.replay.simulation import LIMITS
from berth.replies import Document

DEFAULT_PATIENCE_MS = DAY
_LABEL = "label."
_LIMITS_BY_POOL = ("quotas", "user_quotas", "budgets", "borrow_limits")
_BERTHS_OWN = re.compile(rb"\bcapacity[\"']?\s*:")


def machine(processors: int, pool: str) -> NodeSpec:
    """One node, so that a job costs the same whatever its number of processors."""
    return NodeSpec("machine", {CPU: processors * CORE}, pool=pool)


def read_inventory(data: bytes, pool: str) -> Inventory:
    """The pool's nodes, from a file that `berth nodes import` or `berth nodes apply` takes."""
    kind = inventory_format(data)
    if kind == "csv" and _BERTHS_OWN.search(data):
        documents = [
            each.get("nodes", each) if isinstance(each, dict) else each
            for each in read_yaml_stream(data, LIMITS)
        ]
        listed = [node for each in documents for node in (each if isinstance(each, list) else [each])]
        nodes, warnings = read_nodes(listed, pool), tuple[str, ...]()
    else:
        nodes, warnings = INVENTORY_READERS[kind](data, LIMITS, pool)
    if not (in_pool := [node for node in nodes if node.pool == pool]):
        pools = ", ".join(map(quoted, sorted({node.pool for node in nodes})))
        raise InvalidRequestError.at("", f"no node is in pool {quoted(pool)}; give --pool, one of {pools}")
    return Inventory(in_pool, warnings)


def read_nodes(documents: Iterable[object], pool: str) -> list[NodeSpec]:
    inputs = (
        validated(NamedNodeInput, {"pool": pool, **each} if isinstance(each, dict) else each, f"nodes.{at}")
        for at, each in enumerate(documents)
    )
    return [node.to_spec(node.name) for node in inputs]


def added_nodes(text: str, nodes: Sequence[NodeSpec], pool: str) -> list[NodeSpec]:
    """`[COUNT:]NODE` copies a node. `[COUNT:]cpu=64,gpu=8,label.model=H100` is in every Slurm partition."""
    by_name = {node.name: node for node in nodes}
    counted = None if text in by_name else re.fullmatch(r"(\d{1,9}):(.*)", text, re.ASCII | re.DOTALL)
    count, what = (int(counted[1]), counted[2]) if counted else (1, text)
    if not 0 < count <= LIMITS.max_registration_nodes - len(nodes):
        raise InvalidRequestError.at("", f"a replay has 1 to {LIMITS.max_registration_nodes:,} nodes")
    if what in by_name:
        model = replace(by_name[what], machine_id=None)
    elif "=" in what:
        pairs = read_pairs("", map(str.strip, what.split(",")))
        labels = {key.removeprefix(_LABEL): pairs.pop(key) for key in list(pairs) if key.startswith(_LABEL)}
        if not any(key.startswith(PARTITION) for key in labels):
            labels |= {key: "true" for node in nodes for key in node.labels if key.startswith(PARTITION)}
        node = validated(NamedNodeInput, {"name": "new", "pool": pool, "capacity": pairs, "labels": labels})
        model = node.to_spec(node.name)
    else:
        hint = suggestion(what, by_name) or "; give a node to copy, or amounts such as cpu=64,gpu=8"
        raise InvalidRequestError.at("", f"there is no node {quoted(what)}{hint}")
    names = (f"added-{number}" for number in range(1, len(nodes) + count + 1))
    return [replace(model, name=name) for name in names if name not in by_name][:count]


def matching_nodes(text: str, nodes: Sequence[NodeSpec]) -> set[str]:
    """By a name, a label as `key=value`, a pattern with `*` or `?`, or a host list such as `gpu[01-04]`."""
    names, (key, equals, value) = {node.name for node in nodes}, text.partition("=")
    if text in names:
        return {text}
    if equals:
        matched = {node.name for node in nodes if node.labels.get(key) == value}
    elif "*" in text or "?" in text:
        matched = {name for name in names if fnmatchcase(name, text)}
    else:
        with blaming("", "as a list of nodes"):
            matched = set(Hostlists(LIMITS.max_registration_nodes).expand(text))
    if unknown := matched - names:
        raise InvalidRequestError.at(
            "", f"there is no node {quoted(min(unknown))}{suggestion(min(unknown), names)}"
        )
    if not matched:
        raise InvalidRequestError.at("", f"no node matches {quoted(text)}")
    return matched


def check_policies(document: Document) -> Document:
    """`pool` is the body of a pool's PUT, and `tenants` has such a body for each name."""
    for key, value in document.items():
        if key not in ("pool", "tenants") or not isinstance(value, dict):
            raise InvalidRequestError.at(str(key), "give `pool: {...}`, `tenants: {NAME: {...}}` or both")
    tenants = {str(name): fields or {} for name, fields in document.get("tenants", {}).items()}
    for name, fields in tenants.items():
        with blaming("tenants", quoted(name)):
            check_name(name)
        if not isinstance(fields, dict):
            raise InvalidRequestError.at(f"tenants.{name}", "give its fields, such as `weight: 2`")
    return {"pool": document.get("pool", {}), "tenants": tenants}


def only_in(pool: str, tenant: Document) -> Document:
    """A live tenant, without its limits in other pools."""
    return tenant | {
        field: {name: limits for name, limits in tenant.get(field, {}).items() if name == pool}
        for field in _LIMITS_BY_POOL
    }


def build(pool: str, nodes: Sequence[NodeSpec], policies: Document) -> Scenario:
    """Every node is ready throughout, since a state is only that of the day on which it was listed."""
    ready = [replace(node, state="ready", heartbeat_timeout_ms=None) for node in nodes]
    return Scenario(pool, _policy(policies["pool"]), ready, _tenants(policies["tenants"]))


def _policy(fields: Document) -> Policy:
    given = validated(PoolInput, fields, "pool")
    is_stated = given.queue is not None and "patience" in given.queue.model_fields_set
    return given.to_policy() if is_stated else replace(given.to_policy(), patience_ms=DEFAULT_PATIENCE_MS)


def _tenants(documents: dict[str, Document]) -> list[Tenant]:
    """A parent that is only named is made, with no limits."""
    tenants = {
        name: validated(TenantInput, {"max_priority": None} | fields, f"tenants.{name}").to_tenant(name)
        for name, fields in documents.items()
    }
    parents = {name: [tenant.parent] if tenant.parent else [] for name, tenant in tenants.items()}
    try:
        order = list(TopologicalSorter(parents).static_order())
    except CycleError as cycle:
        raise InvalidRequestError.at("tenants", f"{quoted(cycle.args[1][0])} is beneath itself") from None
    return [tenants.get(name) or Tenant(name) for name in order if name in tenants or name != DEFAULT_TENANT]
