"""What a template that runs something asks for: its pod's resources, its place, its time and retries."""

from typing import Any, NamedTuple

import msgspec

from app.formats.argo import schema
from app.formats.argo.parameters import PLACEHOLDER, Scope, UnknownShapeError, known, whole_number
from app.formats.argo.patches import patched
from app.formats.argo.scheduling import Warn, demand_of, inherited
from app.formats.pods import pod_resources
from app.formats.warnings import uncounted_gpus
from app.graph.model import Retry
from app.ledger.amounts import CORE, CPU
from app.ledger.model import Demand
from app.ledger.times import parse_duration
from app.settings import Limits

DURATION_ANNOTATION = "berth/duration"


class Leaf(NamedTuple):
    demand: Demand
    duration_ms: int | None
    timeout_ms: int | None
    retry: Retry


class _Request(msgspec.Struct):
    """A template after defaults and inheritance, with its placeholders still in it."""

    pod: schema.Pod | None
    patches: list[str]
    duration: Any
    timeout: schema.Scalar | None
    retry: schema.RetryStrategy | None


class LeafTemplate:
    """A template is called many times, mostly with parameters that change nothing that Berth reads."""

    def __init__(
        self,
        template: schema.Template,
        outer: schema.Scheduling,
        spec: schema.Spec,
        limits: Limits,
        warn: Warn,
    ) -> None:
        self._text = msgspec.json.encode(_request(template, outer, spec, warn)).decode()
        self._names = list(dict.fromkeys(PLACEHOLDER.findall(self._text)))
        self._limits = limits
        self._warn = warn
        self._leaves: dict[tuple[str, ...], Leaf] = {}

    def called_in(self, scope: Scope) -> Leaf:
        values = tuple(scope.value(name) for name in self._names)
        if values not in self._leaves:
            request = msgspec.convert(scope.fill_all(msgspec.json.decode(self._text)), _Request)
            self._leaves[values] = Leaf(
                self._demand(request),
                _duration_ms(request.duration, "its duration"),
                _duration_ms(request.timeout, "its timeout") or None,
                _retry(request.retry, self._warn) if request.retry else Retry(),
            )
        return self._leaves[values]

    def _demand(self, request: _Request) -> Demand:
        if (pod := request.pod) is None:
            return Demand()
        for patch in request.patches:
            if patch.strip():
                pod = patched(pod, patch, self._limits, self._warn)
        for stated in (pod.resources, *(each.resources for each in (*pod.containers, *pod.init_containers))):
            known([stated.get("requests"), stated.get("limits")], "a container's resources")
            if stated.get("claims"):
                self._warn("`resources.claims` is left out: devices that a pod claims are not booked")
        resources = pod_resources(msgspec.to_builtins(pod)) or {CPU: CORE}
        for warning in uncounted_gpus(resources):
            self._warn(warning)
        return demand_of(pod, resources, self._warn)


def _request(template: schema.Template, outer: schema.Scheduling, spec: schema.Spec, warn: Warn) -> _Request:
    if template.daemon:
        raise UnknownShapeError(
            "a daemon runs beside the tasks after it, which a plan cannot hold; "
            "make it a sidecar, or book it as a reservation and take it out of the file"
        )
    annotations = template.annotations | template.metadata.annotations
    deadline = template.active_deadline_seconds
    durations = (
        annotations.get(DURATION_ANNOTATION),
        template.suspend and template.suspend.duration,
        deadline,
    )
    containers = _containers(template, warn)
    pod = schema.Pod(
        **msgspec.structs.asdict(inherited(template, outer)),
        containers=(containers or []) + template.sidecars,
        init_containers=template.init_containers,
        resources=template.pod_resources or spec.pod_resources,
    )
    return _Request(
        None if containers is None else pod,
        [spec.pod_spec_patch, template.pod_spec_patch],
        next((duration for duration in durations if duration not in (None, "")), None),
        template.timeout or None if deadline is None else deadline,
        template.retry_strategy or spec.retry_strategy,
    )


def _containers(template: schema.Template, warn: Warn) -> list[schema.Container] | None:
    """The main containers, or None for a template that starts no pod."""
    if main := template.container or template.script:
        return [schema.Container("main", main.resources)]
    if template.container_set is not None:
        if template.container_set.retry_strategy:
            warn("A containerSet's `retryStrategy` is left out: its retries must fit in the task's timeout")
        return template.container_set.containers
    if template.resource is not None and template.resource.action not in ("get", "delete"):
        warn("What a `resource` template creates or changes is not booked, only the pod that does it")
    if template.resource is not None or template.data is not None:
        return [schema.Container("main")]
    if template.suspend is None and template.http is None and template.plugin is None:
        raise ValueError("its template has no container, script, dag, steps or other work")
    return None


def _retry(strategy: schema.RetryStrategy, warn: Warn) -> Retry:
    if strategy.limit is None:
        warn("A `retryStrategy` with no `limit` is left out: Argo retries without end, and Berth books none")
        return Retry()
    retries = whole_number(strategy.limit, "retryStrategy.limit")
    if not 0 <= retries < 2**31:
        raise ValueError(f"retryStrategy.limit cannot be {retries}")
    left_out = {
        "retryPolicy": strategy.retry_policy not in ("", "Always", "OnFailure"),
        "expression": strategy.expression,
        "affinity": strategy.affinity,
        "backoff.factor": strategy.backoff.factor not in (0, 1, "0", "1"),
        "backoff.maxDuration": strategy.backoff.max_duration,
    }
    for name, is_stated in left_out.items():
        if is_stated and retries:
            warn(f"`retryStrategy.{name}` is left out: every failure is retried, after the first backoff")
    return Retry(retries, _duration_ms(strategy.backoff.duration or 0, "its backoff") or 0)


def _duration_ms(value: object, what: str) -> int | None:
    return None if value is None else parse_duration(known(value, what))
