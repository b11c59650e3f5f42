"""Nodes as `scontrol show nodes --json`, slurmrestd or, up to Slurm 21.08, `sinfo --json` prints them."""

import re
from collections import Counter
from functools import partial

from msgspec import Struct

from app.errors import InvalidRequestError, quoted
from app.formats.documents import read_yaml, shaped, without_nulls
from app.formats.inventory import Inventory, collect_nodes
from app.ledger.amounts import CPU, GPU, MEMORY, MIB, parse_amount
from app.ledger.model import NodeSpec, NodeState
from app.settings import Limits

_DOWN = {"DOWN", "FAIL", "FAILING", "NOT_RESPONDING", "*"}  # older versions mark silence with a star
_DRAINING = {"DRAIN", "DRAINED", "DRAINING", "MAINT", "MAINTENANCE"}
_GRES_COUNT = re.compile(r"([0-9]{1,20})([KMGTP]?)", re.IGNORECASE | re.ASCII)


class _Wrapped(Struct):
    number: int = 0
    set: bool = True
    infinite: bool = False


class _Node(Struct):
    name: str
    address: str = ""
    cpus: int | _Wrapped | None = None
    effective_cpus: int | _Wrapped | None = None
    real_memory: int | _Wrapped | None = None
    specialized_memory: int | _Wrapped | None = None
    gres: str = ""
    features: str | list[str] = ""
    partitions: str | list[str] = ""
    state: str | list[str] = ""
    state_flags: str | list[str] = ""


class _File(Struct):
    nodes: list[_Node]


def read(data: bytes, limits: Limits, pool: str) -> list[NodeSpec]:
    return read_inventory(data, limits, pool).nodes


def read_inventory(data: bytes, limits: Limits, pool: str) -> Inventory:
    document = without_nulls(read_yaml(data, limits))
    if isinstance(document, dict) and "sinfo" in document:
        raise InvalidRequestError.at(
            "sinfo", "after Slurm 21.08 sinfo sums nodes up; send the output of `scontrol show nodes --json`"
        )
    nodes = shaped(document, _File, "a Slurm node list").nodes
    entries = {f"nodes.{position}": (node.name, node) for position, node in enumerate(nodes)}
    return Inventory(collect_nodes(entries, partial(_describe, pool), limits))


def _describe(pool: str, node: _Node) -> NodeSpec:
    cpus = _number(node.effective_cpus) or _number(node.cpus)
    memory_mib = _number(node.real_memory)
    if cpus is None or memory_mib is None:
        raise ValueError(f"{'cpus' if cpus is None else 'real_memory'} is missing")
    counts, models = _generic_resources(node.gres)
    counts[CPU] = cpus
    counts[MEMORY] = (memory_mib - (_number(node.specialized_memory) or 0)) * MIB
    labels = {f"feature.{feature}": "true" for feature in _words(node.features)}
    labels |= {f"partition.{partition}": "true" for partition in _words(node.partitions)}
    if models:
        labels["model"] = ",".join(sorted(models))  # so that no selector takes a mixed node for one kind
    capacity = {resource: parse_amount(resource, count, "capacity") for resource, count in counts.items()}
    return NodeSpec(node.name, capacity, labels, state=_state(node), pool=pool, address=node.address or None)


def _number(value: int | _Wrapped | None) -> int | None:
    if isinstance(value, _Wrapped):
        return value.number if value.set and not value.infinite else None
    return value


def _words(value: str | list[str]) -> list[str]:
    words = map(str.strip, value.split(",") if isinstance(value, str) else value)
    return [word for word in words if word not in ("", "(null)", "N/A")]


def _generic_resources(gres: str) -> tuple[Counter[str], set[str]]:
    """Counts by name, and the GPU types, from entries `name[:type][:no_consume][:count][(sockets)]`."""
    counts: Counter[str] = Counter()
    models = set()
    for entry in _words(re.sub(r"\([^()]*\)", "", gres)):
        name, *parts = entry.split(":")
        if "no_consume" in parts:
            continue
        count = 1
        if parts and (match := _GRES_COUNT.fullmatch(parts[-1])):
            count = int(match[1]) * 1024 ** " KMGTP".index(match[2].upper() or " ")
            parts.pop()
        if not name or len(parts) > 1 or not all(part[:1].isalnum() for part in parts):
            raise ValueError(f"the GRES {quoted(entry)} is not name[:type][:count]")
        counts[name.lower()] += count
        if name.lower() == GPU and count:
            models.update(parts)
    return counts, models


def _state(node: _Node) -> NodeState:
    flags = set(re.findall(r"\w+|\*", " ".join(_words(node.state) + _words(node.state_flags)).upper()))
    if flags & _DOWN:
        return "down"
    return "draining" if flags & _DRAINING else "ready"
