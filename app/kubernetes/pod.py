"""A pod, reduced to what Berth needs to know of it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from app.errors import InvalidRequestError
from app.formats.documents import blaming
from app.formats.pods import pod_resources, read_object
from app.ledger.amounts import MEMBW_READ, MEMBW_WRITE, Amounts, parse_amount
from app.ledger.model import NodeState, Toleration

SIGNATURE = "Berth: "
"""Begins every reason that the scheduler is given, and so turns up in the status of a pod that waits."""

_BANDWIDTH_ANNOTATIONS = {"berth/membw-read": MEMBW_READ, "berth/membw-write": MEMBW_WRITE}
_LAST_PHASES = ("Succeeded", "Failed")
_STATE_TAINTS: dict[NodeState, str] = {
    "draining": "node.kubernetes.io/unschedulable",
    "down": "node.kubernetes.io/not-ready",
}
"""The `NoSchedule` taints by which Kubernetes keeps pods off nodes in these states."""


class Pod(NamedTuple):
    uid: str
    namespace: str
    name: str
    node: str | None
    """Where it is bound."""
    resources: Amounts
    tolerations: tuple[Toleration, ...]
    """One with an empty key tolerates every taint."""
    ended: bool
    turned_away: bool
    """The scheduler's last attempt failed, and Berth was among the reasons."""
    fault: str | None
    """Why `resources` lacks some of what it asks for."""
    tolerated_states: frozenset[NodeState]
    """The states besides `ready` in which a node may take it."""
    is_daemon: bool
    """A DaemonSet made it for one node, so it can go nowhere else."""
    nominated_node: str | None
    """Where the scheduler has evicted other pods for it."""
    has_device_claims: bool
    """It asks for devices by dynamic resource allocation, which Berth does not count."""

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def shape(self) -> object:
        """Equal for pods that pass on the same nodes, as those of one job do."""
        resources = tuple(self.resources.items())
        return self.namespace, resources, self.fault, self.tolerations, self.tolerated_states, self.is_daemon


class _Owner(Struct):
    kind: str = ""


class _Metadata(Struct, frozen=True, rename="camel"):
    uid: str = ""
    namespace: str = "default"
    name: str = ""
    annotations: dict[str, str | int | float] = {}
    owner_references: list[_Owner] = []


class _Toleration(Struct):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def admits_despite(self, key: str) -> bool:
        """Every pod is given `NoExecute` tolerations, which only let it stay where it is."""
        return self.key in ("", key) and not self.value and self.effect in ("", "NoSchedule")


class _Spec(Struct, frozen=True, rename="camel"):
    node_name: str = ""
    tolerations: list[_Toleration] = []
    resource_claims: list[object] = []


class _Condition(Struct):
    type: str = ""
    message: str = ""


class _Status(Struct, frozen=True, rename="camel"):
    phase: str = ""
    nominated_node_name: str = ""
    conditions: list[_Condition] = []


class _Pod(Struct):
    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()
    status: _Status = _Status()


def read_pod(document: Mapping[str, Any]) -> Pod:
    """Amounts that cannot be read are no error here, since a pod that runs is counted as far as it can be."""
    pod = read_object(document, _Pod, "a pod")
    resources, fault = {}, None
    try:
        resources = pod_resources(document.get("spec") or {}, document.get("status"))
        resources |= _bandwidth(pod.metadata.annotations)
    except InvalidRequestError as error:
        fault = error.detail
    return Pod(
        pod.metadata.uid,
        pod.metadata.namespace,
        pod.metadata.name,
        pod.spec.node_name or None,
        resources,
        tuple(
            Toleration(each.key, None if each.operator == "Exists" else each.value)
            for each in pod.spec.tolerations
            if each.effect != "PreferNoSchedule"
        ),
        ended=pod.status.phase in _LAST_PHASES,
        turned_away=any(c.type == "PodScheduled" and SIGNATURE in c.message for c in pod.status.conditions),
        fault=fault,
        tolerated_states=frozenset(
            state
            for state, key in _STATE_TAINTS.items()
            if any(each.admits_despite(key) for each in pod.spec.tolerations)
        ),
        is_daemon=any(owner.kind == "DaemonSet" for owner in pod.metadata.owner_references),
        nominated_node=pod.status.nominated_node_name or None,
        has_device_claims=bool(pod.spec.resource_claims),
    )


def _bandwidth(annotations: Mapping[str, object]) -> Amounts:
    amounts = {}
    for annotation, resource in _BANDWIDTH_ANNOTATIONS.items():
        if annotation in annotations:
            with blaming("", f"the annotation {annotation}"):
                if units := parse_amount(resource, annotations[annotation], "request"):
                    amounts[resource] = units
    return amounts
