"""A pod, reduced to what Berth needs to know of it."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from msgspec import Struct

from app.errors import InvalidRequestError
from app.formats.kubernetes_nodes import NodeTaint
from app.formats.pods import pod_resources, read_object
from app.kubernetes.node_rules import CORDON, NOT_READY, NodeRules, PodToleration, read_rules
from app.kubernetes.terms import Terms, read_bandwidth, read_terms
from app.ledger.amounts import Amounts
from app.ledger.model import NodeState, Toleration
from app.ledger.times import SECOND

SIGNATURE = "Berth: "
"""Begins every reason that the scheduler is given, and so turns up in the status of a pod that waits."""
GATE = "berth/admission"
POOL_LABEL = "berth/pool"
GANG_LABEL = "berth/gang"
# The annotations that Berth writes.
BOOKING = "berth/booking"
PINNED_NODE = "berth/node"
JOB_UID = "berth/job"
"""On a Job's template. Unlike the owner's reference, it stays on a pod that is orphaned."""

_LAST_PHASES = ("Succeeded", "Failed")
_STATE_TAINTS: dict[NodeState, NodeTaint] = {"draining": CORDON, "down": NOT_READY}


class Pod(NamedTuple):
    uid: str
    namespace: str
    name: str
    version: int
    node: str | None
    """Where it is bound."""
    resources: Amounts
    terms: Terms
    fault: str | None
    """Why `resources` or `terms` lack some of what it asks for."""
    grace_ms: int
    tolerations: tuple[Toleration, ...]
    """One with an empty key tolerates every taint."""
    tolerated_states: frozenset[NodeState]
    """The states besides `ready` in which a node may take it."""
    ended: bool
    is_terminating: bool
    was_rejected: bool
    """The scheduler's last attempt failed, and Berth was among the reasons."""
    is_daemon: bool
    """A DaemonSet made it for one node, so it can go nowhere else."""
    owner: str | None
    """The UID of its controller."""
    nominated_node: str | None
    """Where the scheduler has evicted other pods for it."""
    has_device_claims: bool
    """It asks for devices by dynamic resource allocation, which Berth does not count."""
    booking: str | None
    """The reservation with which Berth let it start, and at whose end it must stop."""
    gang: str | None
    """The key of its gang. The rest is read only for a pod that has one."""
    pool: str | None
    gang_name: str | None
    gates: tuple[str, ...]
    rules: NodeRules
    pinned_node: str | None

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def path(self) -> str:
        return pod_path(self.namespace, self.name)

    @property
    def is_gated(self) -> bool:
        return GATE in self.gates

    @property
    def shape(self) -> object:
        """Equal for pods that pass on the same nodes, as those of one job do."""
        asked = tuple(self.resources.items()), self.terms, self.grace_ms, self.fault
        return self.namespace, asked, self.tolerations, self.tolerated_states, self.is_daemon

    def let_through(self, booking: str, node: str) -> dict[str, Any]:
        """The patch that lets it go to that node, and to no other."""
        gates = [{"name": gate} for gate in self.gates if gate != GATE]
        return {
            "metadata": {"annotations": {BOOKING: booking, PINNED_NODE: node}},
            "spec": {"schedulingGates": gates or None, "affinity": self.rules.pinned_to(node)},
        }


def pod_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(name, safe='')}"


def job_key(namespace: str, uid: str) -> str:
    """A gang's key begins with its namespace, so no pod can join a gang of another."""
    return f"{namespace}/job/{uid}"


def is_job_key(key: str) -> bool:
    return key.split("/")[1:2] == ["job"]


class _Owner(Struct):
    kind: str = ""
    uid: str = ""


class Metadata(Struct, frozen=True, rename="camel"):
    uid: str = ""
    namespace: str = "default"
    name: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str = ""
    deletion_timestamp: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str | int | float] = {}
    owner_references: list[_Owner] = []

    @property
    def version(self) -> int:
        """The API server's versions of one kind of object are numbers that only grow."""
        return int(self.resource_version) if self.resource_version[:30].isdecimal() else 0

    def annotation(self, name: str) -> str | None:
        return str(self.annotations.get(name, "")) or None


class _Gate(Struct):
    name: str = ""


class _Spec(Struct, frozen=True, rename="camel"):
    node_name: str = ""
    tolerations: list[PodToleration] = []
    resource_claims: list[object] = []
    scheduling_gates: list[_Gate] = []
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30


class _Condition(Struct):
    type: str = ""
    message: str = ""


class _Status(Struct, frozen=True, rename="camel"):
    phase: str = ""
    nominated_node_name: str = ""
    conditions: list[_Condition] = []


class _Pod(Struct):
    metadata: Metadata = Metadata()
    spec: _Spec = _Spec()
    status: _Status = _Status()


def read_pod(document: Mapping[str, Any]) -> Pod:
    """What cannot be read is no error here, since a pod that runs is counted as far as it can be."""
    pod = read_object(document, _Pod, "a pod")
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    resources, terms, fault = {}, Terms(), None
    try:
        resources = pod_resources(document.get("spec") or {}, document.get("status"))
        resources |= read_bandwidth(metadata.annotations)
        terms = read_terms(metadata.annotations, spec.active_deadline_seconds)
    except InvalidRequestError as error:
        fault = error.detail
    gates = tuple(gate.name for gate in spec.scheduling_gates)
    gang = _gang_key(metadata, gates)
    return Pod(
        metadata.uid,
        metadata.namespace,
        metadata.name,
        metadata.version,
        spec.node_name or None,
        resources,
        terms,
        fault,
        grace_ms=max(spec.termination_grace_period_seconds, 0) * SECOND,
        tolerations=tuple(
            Toleration(each.key, None if each.operator == "Exists" else each.value)
            for each in spec.tolerations
            if each.effect != "PreferNoSchedule"
        ),
        tolerated_states=frozenset(
            state
            for state, taint in _STATE_TAINTS.items()
            if any(each.tolerates(taint) for each in spec.tolerations)
        ),
        ended=status.phase in _LAST_PHASES or bool(metadata.deletion_timestamp and not spec.node_name),
        is_terminating=bool(metadata.deletion_timestamp),
        was_rejected=any(c.type == "PodScheduled" and SIGNATURE in c.message for c in status.conditions),
        is_daemon=any(owner.kind == "DaemonSet" for owner in metadata.owner_references),
        owner=next((owner.uid for owner in metadata.owner_references), None),
        nominated_node=status.nominated_node_name or None,
        has_device_claims=bool(spec.resource_claims),
        booking=metadata.annotation(BOOKING),
        gang=gang,
        pool=metadata.labels.get(POOL_LABEL),
        gang_name=metadata.labels.get(GANG_LABEL),
        gates=gates,
        rules=read_rules(document.get("spec") or {}, metadata.labels) if gang else NodeRules(),
        pinned_node=metadata.annotation(PINNED_NODE),
    )


def _gang_key(metadata: Metadata, gates: tuple[str, ...]) -> str | None:
    if GATE not in gates and PINNED_NODE not in metadata.annotations:
        return None
    if uid := metadata.annotation(JOB_UID):
        return job_key(metadata.namespace, uid)
    name = metadata.labels.get(GANG_LABEL)
    return f"{metadata.namespace}/gang/{name}" if name else f"{metadata.namespace}/pod/{metadata.uid}"
