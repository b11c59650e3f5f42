"""Nodes as `kubectl get nodes` or the Kubernetes API prints them, in JSON or YAML."""

import re
from collections.abc import Callable
from functools import partial
from typing import Literal

from msgspec import Struct, field

from app.formats.documents import read_yaml_stream, shaped, without_nulls
from app.formats.inventory import Inventory, collect_nodes
from app.formats.pods import Quantities, gpu_replicas, read_quantities
from app.formats.recognition import expecting
from app.formats.warnings import Warnings, uncounted_gpus
from app.ledger.amounts import CARD, GPU, Amounts, check_capacity
from app.ledger.model import Card, NodeSpec, NodeState, Taint
from app.settings import Limits

_WHAT = "a Kubernetes node list"
_PRODUCT = "nvidia.com/gpu.product"
_MODELS: tuple[str, ...] = (_PRODUCT, "amd.com/gpu.product-name", "cloud.google.com/gke-accelerator")
_MODELS += ("karpenter.k8s.aws/instance-gpu-name", "eks.amazonaws.com/instance-gpu-name")
_SIZES = ("nvidia.com/gpu.memory", "amd.com/gpu.vram")
_SIZE = re.compile(r"([1-9]\d{0,12})(?:([MG])i?B?)?", re.ASCII | re.IGNORECASE)
_LEAST_BYTES = 2**24
_BARRING_EFFECTS = ("NoSchedule", "NoExecute")
_ADDRESS_TYPES = ("InternalIP", "InternalDNS", "Hostname", "ExternalIP", "ExternalDNS")


class _Metadata(Struct):
    name: str
    labels: dict[str, str] = {}


class NodeTaint(Struct, frozen=True):
    key: str
    effect: str
    value: str = ""


class _Spec(Struct, frozen=True):
    unschedulable: bool = False
    taints: tuple[NodeTaint, ...] = ()


class _Condition(Struct):
    type: str
    status: str | bool  # True, where someone typed YAML without the quotes


class _Address(Struct):
    type: str
    address: str


class _NodeInfo(Struct, frozen=True):
    machine_id: str = field(default="", name="machineID")


class _Status(Struct, frozen=True, rename="camel"):
    allocatable: Quantities = {}
    conditions: list[_Condition] = []
    addresses: list[_Address] = []
    node_info: _NodeInfo = _NodeInfo()


class NodeWithoutStatus(Struct):
    metadata: _Metadata
    spec: _Spec = _Spec()


class _Node(NodeWithoutStatus):
    kind: Literal["Node"] = "Node"
    status: _Status = _Status()


class _NodeList(Struct):
    items: list[_Node]
    kind: Literal["List", "NodeList"] = "List"


def read(data: bytes, limits: Limits, pool: str) -> list[NodeSpec]:
    return read_inventory(data, limits, pool).nodes


def read_inventory(data: bytes, limits: Limits, pool: str) -> Inventory:
    nodes: list[_Node] = []
    with expecting("kubernetes", data):
        for document in map(without_nulls, read_yaml_stream(data, limits)):
            if isinstance(document, dict) and "items" in document:
                nodes += shaped(document, _NodeList, _WHAT).items
            else:
                nodes.append(shaped(document, _Node, _WHAT))
    entries = {f"items.{position}": (node.metadata.name, node) for position, node in enumerate(nodes)}
    warnings = Warnings("node")
    return collect_nodes(entries, partial(_describe, pool, limits, warnings), limits, warnings)


def _describe(pool: str, limits: Limits, warnings: Warnings, node: _Node) -> NodeSpec:
    if not node.status.allocatable:
        raise ValueError("status.allocatable is missing; leave the node out until its kubelet has reported")
    addresses = {entry.type: entry.address for entry in reversed(node.status.addresses)}
    taints = (
        Taint(each.key, each.value or None) for each in node.spec.taints if each.effect in _BARRING_EFFECTS
    )
    warn = partial(warnings.add, subject=node.metadata.name)
    if any(each.effect not in _BARRING_EFFECTS for each in node.spec.taints):
        warn("A `PreferNoSchedule` taint is left out: Berth's taints always keep work off")
    capacity = _capacity(node, warn)
    check_capacity(capacity, limits.max_node_gpus)
    return NodeSpec(
        node.metadata.name,
        capacity,
        labels=node.metadata.labels,
        taints=tuple(dict.fromkeys(taints)),
        state=_state(node),
        pool=pool,
        address=next((addresses[kind] for kind in _ADDRESS_TYPES if kind in addresses), None),
        machine_id=node.status.node_info.machine_id or None,
        cards=_cards(node.metadata.labels, capacity.get(GPU, 0) // CARD, warn),
    )


def _cards(labels: dict[str, str], count: int, warn: Callable[[str], None]) -> tuple[Card, ...] | None:
    """Labels describe one card, which stands for all."""
    model = next((labels[key].removesuffix("-SHARED") for key in _MODELS if labels.get(key)), None)
    key = next((key for key in _SIZES if labels.get(key)), None)
    memory = _card_size(labels[key]) if key else None
    if key and count and not memory:
        warn(f"The label `{key}` is no size, so the cards' memory is not known")
    return (Card(memory, model),) * count or None if model or memory else None


def _card_size(text: str) -> int | None:
    """NVIDIA's label is in MiB, or at times in bytes: no card has 16 TiB, or 16 MiB. AMD's is `64G`."""
    if not (match := _SIZE.fullmatch(text)):
        return None
    number, unit = int(match[1]), (match[2] or "").upper()
    if not unit and number >= _LEAST_BYTES:
        return number
    return number * (2**30 if unit == "G" else 2**20) if number < _LEAST_BYTES else None


def _capacity(node: _Node, warn: Callable[[str], None]) -> Amounts:
    """A node that shares its cards advertises each several times, and its labels say how often."""
    labels, capacity = node.metadata.labels, read_quantities(node.status.allocatable, "capacity")
    if advertised := capacity.get(GPU, 0) // CARD:
        cards, spare = divmod(advertised, gpu_replicas(labels))
        capacity[GPU] = cards * CARD
        if spare:
            warn("Advertised GPUs that make no whole card, by `nvidia.com/gpu.replicas`, are left out")
        if labels.get("nvidia.com/mig.strategy") == "single" and "MIG" in labels.get(_PRODUCT, ""):
            warn("`nvidia.com/gpu` stands for MIG slices here, and each is counted as a card")
        if labels.get("cloud.google.com/gke-gpu-sharing-strategy"):
            warn("GKE's shared GPUs are counted as advertised, each share as a card")
    elif labels.get(_PRODUCT) and not any(uncounted_gpus(name for name in capacity if capacity[name])):
        warn("The labels tell of GPUs, but none is allocatable: cards that DRA hands out are not counted")
    return capacity


def _state(node: _Node) -> NodeState:
    if any(each.type == "Ready" and str(each.status) != "True" for each in node.status.conditions):
        return "down"
    return "draining" if node.spec.unschedulable else "ready"
