"""Every field of Argo's that `schema` does not read: it has no bearing on a plan, or gets a warning."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from app.errors import quoted
from app.formats.argo import schema
from app.formats.argo.schema import Document

_PRIORITY = "Berth does not know Kubernetes' priorities"
_LOCKS = "the plan does not wait for locks"


class _Fields(NamedTuple):
    shape: type[schema.Part]
    no_bearing: str
    left_out: Mapping[str, str] = {}
    """With what that means for the plan."""


_OF_PODS = (
    "automountServiceAccountToken executor hostAliases metrics schedulerName securityContext "
    "serviceAccountName volumes"
)
_SPEC = _Fields(
    schema.Spec,
    f"{_OF_PODS} archiveLogs artifactGC artifactRepositoryRef dnsConfig dnsPolicy hostNetwork "
    "imagePullSecrets podDisruptionBudget podGC podMetadata ttlSecondsAfterFinished ttlStrategy "
    "volumeClaimGC volumeClaimTemplates workflowMetadata",
    {
        "activeDeadlineSeconds": "pass `deadline` to have a plan that ends too late refused",
        "priority": "Argo's priorities are not Berth's",
        "podPriority": _PRIORITY,
        "podPriorityClassName": _PRIORITY,
        "shutdown": "the whole workflow is booked",
        "suspend": "pass `start` to book it for when it will be resumed",
        "synchronization": _LOCKS,
    },
)
_TEMPLATE = _Fields(
    schema.Template,
    f"{_OF_PODS} archiveLocation arguments failFast outputs",
    {
        "memoize": "its tasks are booked as if nothing were cached",
        "priority": _PRIORITY,
        "priorityClassName": _PRIORITY,
        "synchronization": _LOCKS,
    },
)
_DAG = _Fields(schema.Dag, "")
_CALL = _Fields(schema.Call, "when")
_PATCH_LEFT_OUT = (
    "activeDeadlineSeconds",
    "priority",
    "priorityClassName",
    "resourceClaims",
    "runtimeClassName",
    "schedulingGates",
    "topologySpreadConstraints",
)


def spec_warnings(spec: Document) -> Iterator[str]:
    return _warnings(spec, _SPEC, "spec.")


def template_warnings(template: Document) -> Iterator[str]:
    """For a template that has been found to have the shape of one."""
    yield from _warnings(template, _TEMPLATE)
    dag = template.get("dag", {})
    yield from _warnings(dag, _DAG, "dag.")
    for group in (dag.get("tasks", ()), *template.get("steps", ())):
        for call in group:
            yield from _warnings(call, _CALL)


def patch_warnings(patch: Document) -> Iterator[str]:
    return (f"`{name}` in a `podSpecPatch` is left out" for name in _PATCH_LEFT_OUT if patch.get(name))


def _warnings(part: Document, fields: _Fields, prefix: str = "") -> Iterator[str]:
    for name, value in part.items():
        if not value or name in fields.shape.__struct_encode_fields__ or name in fields.no_bearing.split():
            continue
        if name in fields.left_out:
            yield f"`{prefix}{name}` is left out: {fields.left_out[name]}"
        else:
            yield f"{quoted(prefix + name)} is left out: Berth knows no such field there"
