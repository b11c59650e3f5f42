"""A node in Slurm's terms, whichever file told of it, and what it is in Berth's."""

import re
from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from app.errors import quoted
from app.formats.warnings import Warnings
from app.ledger.amounts import CPU, GPU, MEMORY, MIB, parse_amount
from app.ledger.model import NodeSpec, NodeState

# Older versions mark silence with a star, and maintenance with a dollar sign.
_DOWN = {"DOWN", "ERROR", "FAIL", "FAILING", "FUTURE", "NOT_RESPONDING", "NO_RESPOND", "UNKNOWN", "*"}
_DRAINING = {"DRAIN", "DRAINED", "DRAINING", "INVAL", "INVALID", "INVALID_REG", "MAINT", "MAINTENANCE", "$"}
_BUSY = {"ALLOC", "ALLOCATED", "MIXED", "RESERVED"}
_GRES_COUNT = re.compile(r"([0-9]{1,20})(?:([KMGTP])(i?B)?)?", re.IGNORECASE | re.ASCII)
_MIG_PROFILE = re.compile(r"(?<![a-z0-9])(?:\d{1,2}c\.)?\d{1,2}g\.\d{1,4}gb\S*", re.IGNORECASE | re.ASCII)


class Node(Struct, kw_only=True):
    name: str
    cpus: int
    """Those that jobs can use, as is `memory_mib`."""
    memory_mib: int
    gres: str = ""
    features: list[str] = []
    partitions: list[str] = []
    state: str = ""
    address: str = ""


def words(value: str | Iterable[str]) -> list[str]:
    stripped = map(str.strip, value.split(",") if isinstance(value, str) else value)
    return [word for word in stripped if word not in ("", "(null)", "N/A")]


def to_spec(node: Node, pool: str, warnings: Warnings) -> NodeSpec:
    counts, models = _generic_resources(node.gres)
    counts[CPU] = node.cpus
    counts[MEMORY] = node.memory_mib * MIB
    labels = {f"feature.{feature}": "true" for feature in node.features}
    labels |= {f"partition.{partition}": "true" for partition in node.partitions}
    if models:
        labels["model"] = ",".join(sorted(models))  # so that no selector takes a mixed node for one kind
    capacity = {resource: parse_amount(resource, count, "capacity") for resource, count in counts.items()}
    flags = set(re.findall(r"\w+|[*$]", node.state.upper()))
    if flags & _BUSY:
        warnings.add(
            "Slurm's jobs and reservations are not imported, so Berth takes the node as empty", node.name
        )
    if node.memory_mib == 1:
        warnings.add("`RealMemory` is Slurm's default of 1 MiB, so no request for memory will fit", node.name)
    return NodeSpec(node.name, capacity, labels, state=_state(flags), pool=pool, address=node.address or None)


def mig_resource(gpu_type: str) -> str | None:
    """The resource that a type of `gpu` stands for, if it is a MIG profile."""
    profile = _MIG_PROFILE.search(gpu_type)
    return f"nvidia.com/mig-{profile[0].lower()}" if profile else None


def _generic_resources(gres: str) -> tuple[Counter[str], set[str]]:
    """Counts by name, and the cards' types, from entries `name[:type][:no_consume][:count][(sockets)]`."""
    counts: Counter[str] = Counter()
    models = set()
    for entry in words(re.sub(r"\([^()]*\)", "", gres)):
        name, *parts = entry.split(":")
        if "no_consume" in map(str.lower, parts):
            continue
        count = 1
        if parts and (match := _GRES_COUNT.fullmatch(parts[-1])):
            base = 1000 if (match[3] or "").upper() == "B" else 1024
            count = int(match[1]) * base ** " KMGTP".index((match[2] or " ").upper())
            parts.pop()
        if not name or len(parts) > 1 or not all(part[:1].isalnum() for part in parts):
            raise ValueError(f"the GRES {quoted(entry)} is not name[:type][:count]")
        name = name.lower()
        if name == GPU and parts and (instance := mig_resource(parts[0])):
            name = instance
        elif name == GPU and count:
            models.update(parts)
        counts[name] += count
    return counts, models


def _state(flags: set[str]) -> NodeState:
    if flags & _DOWN:
        return "down"
    return "draining" if flags & _DRAINING else "ready"
