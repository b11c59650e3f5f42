"""A Job, and the patches by which Berth gates, resumes and suspends it."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from app.errors import InvalidRequestError
from app.formats.pods import Quantities, largest, read_object, read_quantities
from app.kubernetes.pod import (
    BOOKING,
    GANG_LABEL,
    GATE,
    JOB_UID,
    PINNED_NODE,
    POOL_LABEL,
    Metadata,
    Pod,
    job_key,
    read_pod,
)
from app.kubernetes.terms import read_bandwidth, read_terms
from app.ledger.amounts import Amounts, to_numbers

State = Literal["admitted", "queued", "paused"]
Patch = dict[str, Any]
_STATE = "berth/state"
"""Tells Berth's suspending of a Job from its owner's, who leaves this at `admitted`."""
_REQUESTS = "berth/pod-requests"
"""What its pods turned out to ask for, where a LimitRange or a webhook adds to the template."""
_AVOIDED = "berth/avoid-nodes"
"""The nodes to which its pods did not bind."""
_MOST_AVOIDED = 256
_LAST_CONDITIONS = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")


class Job(NamedTuple):
    uid: str
    namespace: str
    name: str
    version: int
    generation: int
    created: str
    template: Pod
    """One of its pods to be, with the Job's own pool and terms."""
    size: int
    """How many pods it wants at once from now on."""
    is_suspended: bool
    has_run: bool
    """Its template can no longer be changed."""
    has_gate: bool
    """Berth has put its gate in the template."""
    state: str | None
    booking: str | None
    """The reservation with which it was last resumed."""
    avoided_nodes: frozenset[str]

    @property
    def key(self) -> str:
        return job_key(self.namespace, self.uid)

    @property
    def path(self) -> str:
        return f"/apis/batch/v1/namespaces/{self.namespace}/jobs/{self.name}"

    def gated(self) -> Patch:
        """Its pods are made gated, so whoever resumes it, none runs without room."""
        if self.has_gate:
            return {}
        gates = [{"name": gate} for gate in dict.fromkeys((*self.template.gates, GATE))]
        template = {"metadata": {"annotations": {JOB_UID: self.uid}}, "spec": {"schedulingGates": gates}}
        copied = dict.fromkeys((BOOKING, _REQUESTS, _AVOIDED))  # from the Job that this one is a copy of
        return {"metadata": {"annotations": copied | {_STATE: "queued"}}, "spec": {"template": template}}

    def ungated(self) -> Patch:
        gates = [{"name": gate} for gate in self.template.gates if gate != GATE]
        template = {"metadata": {"annotations": {JOB_UID: None}}, "spec": {"schedulingGates": gates or None}}
        return {"metadata": {"annotations": {_STATE: None}}, "spec": {"template": template}}

    def resumed(self, booking: str) -> Patch:
        gate = self.gated() or {"metadata": {"annotations": {}}, "spec": {}}
        annotations = gate["metadata"]["annotations"] | {_STATE: "admitted", BOOKING: booking}
        return {"metadata": {"annotations": annotations}, "spec": gate["spec"] | {"suspend": False}}

    def suspended(self, state: State, requests: Amounts, avoid: Collection[str]) -> Patch:
        annotations: dict[str, str] = {_STATE: state}
        if requests != self.template.resources:
            annotations[_REQUESTS] = msgspec.json.encode(to_numbers(requests.items())).decode()
        if avoid:
            annotations[_AVOIDED] = ",".join(sorted(avoid)[:_MOST_AVOIDED])
        return {"metadata": {"annotations": annotations}, "spec": {"suspend": True}}

    def paused(self) -> Patch:
        return {"metadata": {"annotations": {_STATE: "paused"}}}


class JobReport(NamedTuple):
    """What the API server says of any Job. Few are Berth's, so the others are not read further."""

    key: str
    has_ended: bool = True
    """It has finished or was deleted, which is for good."""
    is_running: bool = False
    job: Job | None = None
    """None if it has ended, or is not Berth's."""

    @property
    def uid(self) -> str:
        return self.key.rpartition("/")[2]


class _TemplateSpec(Struct, frozen=True, rename="camel"):
    scheduling_gates: list[dict[str, str]] = []


class _Template(Struct, frozen=True):
    metadata: Metadata = Metadata()
    spec: _TemplateSpec = _TemplateSpec()


class _Spec(Struct, rename="camel"):
    suspend: bool = False
    parallelism: int = 1
    completions: int | None = None
    backoff_limit: int = 6
    active_deadline_seconds: int | None = None
    template: _Template = _Template()


class _Condition(Struct):
    type: str = ""
    status: str = ""


class _Status(Struct, frozen=True, rename="camel"):
    start_time: str = ""
    active: int = 0
    succeeded: int = 0
    failed_indexes: str = ""
    """Such as `1,3-5`: those past `backoffLimitPerIndex`, which get no more pods."""
    conditions: list[_Condition] = []


class _Job(Struct):
    metadata: Metadata
    spec: _Spec
    status: _Status = _Status()


def read_job(document: Mapping[str, Any]) -> JobReport:
    job = read_object(document, _Job, "a Job")
    metadata, spec, status = job.metadata, job.spec, job.status
    has_ended = bool(metadata.deletion_timestamp) or any(
        each.type in _LAST_CONDITIONS and each.status == "True" for each in status.conditions
    )
    report = JobReport(job_key(metadata.namespace, metadata.uid), has_ended, not (has_ended or spec.suspend))
    is_gated = {"name": GATE} in spec.template.spec.scheduling_gates
    has_gate = is_gated and spec.template.metadata.annotation(JOB_UID) == metadata.uid
    # A Job with no labels is given its template's, which may be meant for pods that are gated by hand.
    is_by_pods = is_gated and (GANG_LABEL in spec.template.metadata.labels or not spec.suspend)
    if has_ended or not (has_gate or (POOL_LABEL in metadata.labels and not is_by_pods)):
        return report
    written = metadata if has_gate else Metadata()
    return report._replace(
        job=Job(
            metadata.uid,
            metadata.namespace,
            metadata.name,
            metadata.version,
            metadata.generation,
            metadata.creation_timestamp,
            _template(job, document["spec"]["template"]["spec"], written),
            _size(spec, status),
            is_suspended=spec.suspend,
            has_run=bool(status.start_time),
            has_gate=has_gate,
            state=written.annotation(_STATE),
            booking=written.annotation(BOOKING),
            avoided_nodes=frozenset((written.annotation(_AVOIDED) or "").split(",")) - {""},
        )
    )


def _size(spec: _Spec, status: _Status) -> int:
    """Without `completions`, no pod is started once one has succeeded."""
    if spec.completions is None:
        left = status.active if status.succeeded else spec.parallelism
    else:
        runs = (run.split("-") for run in status.failed_indexes.split(",") if run)
        left = spec.completions - status.succeeded - sum(int(run[-1]) - int(run[0]) + 1 for run in runs)
    return min(spec.parallelism, max(left, 1))


def _template(job: _Job, pod_spec: Mapping[str, Any], written: Metadata) -> Pod:
    metadata, own = job.metadata, job.spec.template.metadata
    names = {"namespace": metadata.namespace, "name": metadata.name, "uid": metadata.uid}
    marks = {"labels": own.labels, "annotations": {PINNED_NODE: "", JOB_UID: metadata.uid}}
    pod = read_pod({"metadata": names | marks, "spec": pod_spec})._replace(
        pool=metadata.labels.get(POOL_LABEL)
    )
    annotations, deadline = own.annotations | metadata.annotations, job.spec.active_deadline_seconds
    try:
        terms, resources = read_terms(annotations, deadline), pod.resources | read_bandwidth(annotations)
    except InvalidRequestError as error:
        return pod._replace(fault=error.detail)
    if terms.length_ms is None and pod.terms.length_ms:  # each pod's deadline, for every wave and retry
        waves = -(-(job.spec.completions or 1) // max(job.spec.parallelism, 1))
        terms = terms._replace(
            length_ms=pod.terms.length_ms * (waves + job.spec.backoff_limit), has_deadline=True
        )
    # Its owner can write this too, and at worst it is learned again.
    with suppress(ValueError, msgspec.DecodeError):
        learned = msgspec.json.decode(written.annotation(_REQUESTS) or "{}", type=Quantities)
        resources = largest(resources, read_quantities(learned, "request"))
    return pod._replace(terms=terms, resources=resources)
