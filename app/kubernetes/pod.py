"""A pod, reduced to what Berth needs to know of it."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from app.errors import InvalidRequestError
from app.formats.documents import blaming, shaped, without_nulls
from app.formats.pods import pod_resources
from app.ledger.amounts import MEMBW_READ, MEMBW_WRITE, Amounts, parse_amount
from app.ledger.model import Toleration

SIGNATURE = "Berth: "
"""Begins every reason that the scheduler is given, and so turns up in the status of a pod that waits."""

_BANDWIDTH_ANNOTATIONS = {"berth/membw-read": MEMBW_READ, "berth/membw-write": MEMBW_WRITE}
_LAST_PHASES = ("Succeeded", "Failed")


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

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"


class _Metadata(Struct, frozen=True):
    uid: str = ""
    namespace: str = "default"
    name: str = ""
    annotations: dict[str, str | int | float] = {}


class _Toleration(Struct):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class _Spec(Struct, frozen=True, rename="camel"):
    node_name: str = ""
    tolerations: list[_Toleration] = []


class _Condition(Struct):
    type: str = ""
    message: str = ""


class _Status(Struct, frozen=True):
    phase: str = ""
    conditions: list[_Condition] = []


class _Pod(Struct):
    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()
    status: _Status = _Status()


def read_pod(document: Mapping[str, object]) -> Pod:
    """Amounts that cannot be read are no error here, since a pod that runs is counted as far as it can be."""
    document = without_nulls(document)
    pod = shaped(document, _Pod, "a pod")
    spec, resources, fault = document.get("spec"), {}, None
    try:
        resources = pod_resources(spec if isinstance(spec, dict) else {})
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
    )


def _bandwidth(annotations: Mapping[str, object]) -> Amounts:
    amounts = {}
    for annotation, resource in _BANDWIDTH_ANNOTATIONS.items():
        with blaming("", f"the annotation {annotation}"):
            if units := parse_amount(resource, annotations.get(annotation, 0), "request"):
                amounts[resource] = units
    return amounts
