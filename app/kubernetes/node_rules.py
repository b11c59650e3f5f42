"""On which nodes a pod may run, by its selector, affinity and tolerations, as kube-scheduler reads them."""

import operator
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from app.formats.kubernetes_nodes import NodeTaint, NodeWithoutStatus
from app.formats.pods import read_object
from app.ledger.model import NODE_ITSELF

CORDON = NodeTaint("node.kubernetes.io/unschedulable", "NoSchedule")
NOT_READY = NodeTaint("node.kubernetes.io/not-ready", "NoSchedule")
_MOST_CACHED = 256
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_COMPARISONS = {"Gt": operator.gt, "Lt": operator.lt}
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_NODE_NAME = "metadata.name"


class PodToleration(Struct, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: NodeTaint) -> bool:
        has_value = self.operator == "Exists" or self.value == taint.value
        return has_value and self.key in ("", taint.key) and self.effect in ("", taint.effect)


class Requirement(Struct, frozen=True, omit_defaults=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        if compare := _COMPARISONS.get(self.operator):
            texts = (value or "", *self.values)
            return len(texts) == 2 and all(map(_INTEGER.fullmatch, texts)) and compare(*map(int, texts))
        is_met = value in self.values if self.operator in ("In", "NotIn") else value is not None
        return is_met == (self.operator in ("In", "Exists"))


class Term(Struct, frozen=True, omit_defaults=True, rename="camel"):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and all(each.matches(labels) for each in self.match_expressions)
            and all(each.matches({_NODE_NAME: name}) for each in self.match_fields)
        )


class ClusterNode(NamedTuple):
    name: str
    labels: dict[str, str]
    taints: tuple[NodeTaint, ...]
    """Those that bar a pod. A cordon is one."""


class NodeRules(NamedTuple):
    selector: tuple[tuple[str, str], ...] = ()
    terms: tuple[Term, ...] = ()
    """Of its required node affinity. A node must match one."""
    tolerations: tuple[PodToleration, ...] = ()
    same: str | None = None
    apart: str | None = None
    """Each from its affinity to pods like itself, as a group's field."""
    unchecked: tuple[str, ...] = ()
    """The constraints that only the scheduler can judge."""

    def admit(self, node: ClusterNode) -> bool:
        return (
            all(node.labels.get(key) == value for key, value in self.selector)
            and (not self.terms or any(term.matches(node.name, node.labels) for term in self.terms))
            and all(any(each.tolerates(taint) for each in self.tolerations) for taint in node.taints)
        )

    def as_selector(self) -> dict[str, tuple[str, ...]]:
        """The part of them that a reservation's `selector` can say."""
        required = self.terms[0].match_expressions if len(self.terms) == 1 else ()
        lists = {each.key: each.values for each in required if each.operator == "In"}
        return lists | {key: (value,) for key, value in self.selector}

    def pinned_to(self, node: str) -> dict[str, Any]:
        """The pod's `affinity`, narrowed to one node. A gated pod's terms may only be added to."""
        pin = Requirement(_NODE_NAME, "In", (node,))
        terms = [Term(one.match_expressions, (*one.match_fields, pin)) for one in self.terms or (Term(),)]
        return {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": msgspec.to_builtins(terms)}}}


class ClusterNodes:
    """The cluster's nodes at one moment."""

    def __init__(self, nodes: Mapping[str, ClusterNode]) -> None:
        self._nodes = dict(nodes)
        self._admitted: dict[NodeRules, frozenset[str]] = {}

    def admitting(self, rules: NodeRules) -> frozenset[str]:
        if rules not in self._admitted:
            if len(self._admitted) >= _MOST_CACHED:
                self._admitted.clear()
            self._admitted[rules] = frozenset(name for name, one in self._nodes.items() if rules.admit(one))
        return self._admitted[rules]

    def admits(self, rules: NodeRules, name: str) -> bool:
        return name in self._nodes and rules.admit(self._nodes[name])


class _NodeSelector(Struct, frozen=True, rename="camel"):
    node_selector_terms: tuple[Term, ...] = ()


class _NodeAffinity(Struct, frozen=True):
    required: _NodeSelector = field(default=_NodeSelector(), name=_REQUIRED)


class _LabelSelector(Struct, rename="camel"):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


class _PodTerm(Struct, rename="camel"):
    topology_key: str = ""
    label_selector: _LabelSelector | None = None

    def selects(self, labels: Mapping[str, str]) -> bool:
        return (
            (selector := self.label_selector) is not None
            and selector.match_labels.items() <= labels.items()
            and all(each.matches(labels) for each in selector.match_expressions)
        )


class _PodAffinity(Struct, frozen=True):
    required: tuple[_PodTerm, ...] = field(default=(), name=_REQUIRED)

    def own_key(self, labels: Mapping[str, str]) -> str | None:
        return next((term.topology_key for term in self.required if term.selects(labels)), None)


class _Affinity(Struct, frozen=True, rename="camel"):
    node_affinity: _NodeAffinity = _NodeAffinity()
    pod_affinity: _PodAffinity = _PodAffinity()
    pod_anti_affinity: _PodAffinity = _PodAffinity()


class _Port(Struct, rename="camel"):
    host_port: int = 0


class _Container(Struct):
    ports: list[_Port] = []


class _Spec(Struct, rename="camel"):
    node_selector: dict[str, str] = {}
    affinity: _Affinity = _Affinity()
    tolerations: tuple[PodToleration, ...] = ()
    containers: list[_Container] = []
    host_network: bool = False
    topology_spread_constraints: list[dict[str, object]] = []
    volumes: list[dict[str, object]] = []
    resource_claims: list[object] = []

    @property
    def has_host_ports(self) -> bool:
        return any(self.host_network or port.host_port for each in self.containers for port in each.ports)


def read_rules(pod_spec: Mapping[str, object], labels: Mapping[str, str]) -> NodeRules:
    spec = read_object(pod_spec, _Spec, "a pod's spec")
    affinity = spec.affinity
    return NodeRules(
        tuple(sorted(spec.node_selector.items())),
        affinity.node_affinity.required.node_selector_terms,
        spec.tolerations,
        same=affinity.pod_affinity.own_key(labels),
        apart=affinity.pod_anti_affinity.own_key(labels) or (NODE_ITSELF if spec.has_host_ports else None),
        unchecked=tuple(_unchecked(spec, labels)),
    )


def _unchecked(spec: _Spec, labels: Mapping[str, str]) -> Iterator[str]:
    affinities = {
        "podAffinity": spec.affinity.pod_affinity,
        "podAntiAffinity": spec.affinity.pod_anti_affinity,
    }
    for name, affinity in affinities.items():
        if len(affinity.required) > bool(affinity.own_key(labels)):
            yield f"{name} to other pods"
    if any(each.get("whenUnsatisfiable") == "DoNotSchedule" for each in spec.topology_spread_constraints):
        yield "topologySpreadConstraints"
    if any("persistentVolumeClaim" in volume for volume in spec.volumes):
        yield "where a persistentVolumeClaim can be mounted"
    if spec.has_host_ports:
        yield "each hostPort that other pods use"
    if spec.resource_claims:
        yield "resourceClaims"


def read_node(document: Mapping[str, Any]) -> ClusterNode:
    node = read_object(document, NodeWithoutStatus, "a node")
    taints = [taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule"]
    return ClusterNode(
        node.metadata.name, node.metadata.labels, (*taints, *[CORDON] * node.spec.unschedulable)
    )
