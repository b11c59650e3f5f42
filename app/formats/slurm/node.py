"""A node in Slurm's terms, whichever file told of it, and what it is in Berth's."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct

from app.errors import quoted
from app.formats.slurm.topology import Topology
from app.formats.warnings import Warnings
from app.ledger.amounts import CPU, GPU, MEMORY, MIB, check_capacity, parse_amount
from app.ledger.cards import MODEL
from app.ledger.model import Card, NodeSpec, NodeState

PARTITION = "partition."
"""With a partition's name, the label of its nodes."""

# Older versions write some flags as a sign after the state.
_DOWN = {"DOWN", "ERROR", "FAIL", "FAILING", "FUTURE", "NOT_RESPONDING", "NO_RESPOND", "UNKNOWN", "*"}
_DRAINING = {"DRAIN", "DRAINED", "DRAINING", "INVAL", "INVALID", "INVALID_REG", "MAINT", "MAINTENANCE", "$"}
_ASLEEP = {"POWER", "POWER_SAVE", "POWERED_DOWN", "POWERING_DOWN", "POWERING_UP", "~", "%", "#"}
_DOWN |= _ASLEEP | {"REBOOT_ISSUED", "^"}
_DRAINING |= {"POWER_DOWN", "REBOOT", "REBOOT_REQUESTED", "!", "@"}
_BUSY = {"ALLOC", "ALLOCATED", "MIXED", "RESERVED"}
_GRES_COUNT = re.compile(r"([0-9]{1,20})(?:([KMGTP])(i?B)?)?", re.IGNORECASE | re.ASCII)
_GRES_ENTRY = re.compile(r"(?:\([^()]*\)|[^,])+")
_SOCKETS = re.compile(r"\(S:(\d\d?(?:-\d\d?)?(?:,\d\d?(?:-\d\d?)?){0,15})\)", re.IGNORECASE | re.ASCII)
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
    topology: str = ""
    has_tmp_disk: bool = False
    has_weight: bool = False


class _Gpus(Struct):
    """One entry of a node's GRES."""

    count: int
    model: str | None
    sockets: list[int]

    def cards(self) -> list[Card]:
        """Slurm does not say which card is on which socket. Where they divide evenly, they go in order."""
        if not self.sockets or self.count % len(self.sockets):
            return [Card(model=self.model)] * self.count
        each = self.count // len(self.sockets)
        return [Card(model=self.model, numa=socket) for socket in self.sockets for _ in range(each)]


def words(value: str | Iterable[str]) -> list[str]:
    stripped = map(str.strip, value.split(",") if isinstance(value, str) else value)
    return [word for word in stripped if word not in ("", "(null)", "N/A")]


def to_spec(node: Node, topology: Topology, pool: str, warnings: Warnings, max_gpus: int) -> NodeSpec:
    counts, gpus = _generic_resources(node.gres)
    counts[CPU] = node.cpus
    counts[MEMORY] = node.memory_mib * MIB
    labels = {f"feature.{feature}": "true" for feature in node.features}
    labels |= {PARTITION + partition: "true" for partition in node.partitions}
    labels |= topology.labels(node.name, node.topology)
    if models := {entry.model for entry in gpus if entry.model}:
        labels[MODEL] = ",".join(sorted(models))  # so that no selector takes a mixed node for one kind
    capacity = {resource: parse_amount(resource, count, "capacity") for resource, count in counts.items()}
    check_capacity(capacity, max_gpus)
    cards = tuple(card for entry in gpus for card in entry.cards())
    flags = set(re.findall(r"\w+|[*$~%#!@^]", node.state.upper()))
    for warning in _warnings(node, flags):
        warnings.add(warning, node.name)
    return NodeSpec(
        node.name,
        capacity,
        labels,
        state=_state(flags),
        pool=pool,
        address=node.address or None,
        cards=cards if set(cards) - {Card()} else None,
    )


def _warnings(node: Node, flags: set[str]) -> Iterator[str]:
    if flags & _BUSY:
        yield "Slurm's jobs and reservations are not imported, so Berth takes the node as empty"
    if flags & _ASLEEP:
        yield "A node that is powered down, or in the cloud, is `down`: only Slurm can wake it"
    if node.memory_mib == 1:
        yield "`RealMemory` is Slurm's default of 1 MiB, so no request for memory will fit"
    if node.has_tmp_disk:
        yield "`TmpDisk` is left out: to book it, give the node a resource for it"
    if node.has_weight:
        yield "`Weight` is left out: the pool's `strategy` chooses among nodes"
    if "no_consume" in node.gres.lower():
        yield "A GRES that is `no_consume` is left out: to select by it, give the node a label"


def mig_resource(gpu_type: str) -> str | None:
    """The resource that a type of `gpu` stands for, if it is a MIG profile."""
    profile = _MIG_PROFILE.search(gpu_type)
    return f"nvidia.com/mig-{profile[0].lower()}" if profile else None


def _generic_resources(gres: str) -> tuple[Counter[str], list[_Gpus]]:
    """Counts by name, and the cards, from entries `name[:type][:no_consume][:count][(sockets)]`."""
    counts: Counter[str] = Counter()
    gpus = []
    for text in _GRES_ENTRY.findall(gres):
        if not words(entry := re.sub(r"\([^()]*\)", "", text).strip()):
            continue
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
            gpus.append(_Gpus(count, parts[0] if parts else None, _sockets(text)))
        counts[name] += count
    return counts, gpus


def _sockets(entry: str) -> list[int]:
    match = _SOCKETS.search(entry)
    ranges = (part.partition("-") for part in match[1].split(",")) if match else ()
    return [socket for first, _, last in ranges for socket in range(int(first), int(last or first) + 1)]


def _state(flags: set[str]) -> NodeState:
    if flags & _DOWN:
        return "down"
    return "draining" if flags & _DRAINING else "ready"
