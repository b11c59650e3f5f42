"""What a template that runs something asks for: its pod's resources, its place, its time and retries."""

from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from app.formats.argo import schema
from app.formats.argo.manifests import overlaid
from app.formats.argo.parameters import PLACEHOLDER, Scope, known, whole_number
from app.formats.documents import read_yaml, shaped, without_nulls
from app.formats.pods import pod_resources
from app.graph.model import Retry
from app.ledger.amounts import CORE, CPU
from app.ledger.model import Demand, Toleration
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
    retry: schema.RetryStrategy


class LeafTemplate:
    """A template is called many times, mostly with parameters that change nothing that Berth reads."""

    def __init__(self, template: schema.Template, spec: schema.Spec, limits: Limits) -> None:
        self._text = msgspec.json.encode(_request(template, spec)).decode()
        self._names = list(dict.fromkeys(PLACEHOLDER.findall(self._text)))
        self._limits = limits
        self._leaves: dict[tuple[str, ...], Leaf] = {}

    def called_in(self, scope: Scope) -> Leaf:
        values = tuple(scope.value(name) for name in self._names)
        if values not in self._leaves:
            request = msgspec.convert(_filled(msgspec.json.decode(self._text), scope), _Request)
            self._leaves[values] = _leaf(request, self._limits)
        return self._leaves[values]


def _filled(value: object, scope: Scope) -> object:
    scope.budget.spend(8)
    if isinstance(value, dict):
        return {scope.fill(key): _filled(item, scope) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, scope) for item in value]
    return scope.fill(value) if isinstance(value, str) else value


def _request(own: schema.Template, spec: schema.Spec) -> _Request:
    template = overlaid(spec.template_defaults, own)
    annotations = (
        spec.template_defaults.metadata.annotations | template.annotations | own.metadata.annotations
    )
    deadline = template.active_deadline_seconds
    durations = (annotations.get(DURATION_ANNOTATION), own.suspend and own.suspend.duration, deadline)
    containers = _containers(own, spec.template_defaults)
    pod = schema.Pod(
        (containers or []) + template.sidecars,
        template.init_containers,
        template.pod_resources or spec.pod_resources,
        template.node_selector or spec.node_selector,
        template.tolerations or spec.tolerations,
    )
    return _Request(
        None if containers is None else pod,
        [patch for patch in (spec.pod_spec_patch, template.pod_spec_patch) if patch.strip()],
        next((duration for duration in durations if duration is not None), None),
        template.timeout if deadline is None else deadline,
        template.retry_strategy or spec.retry_strategy or schema.RetryStrategy(),
    )


def _containers(template: schema.Template, defaults: schema.Template) -> list[schema.Container] | None:
    """The main containers, or None for a template that starts no pod."""
    for main, default in ((template.container, defaults.container), (template.script, defaults.script)):
        if main is not None:
            resources = _merged(default.resources, main.resources) if default else main.resources
            return [schema.Container("main", resources)]
    if template.container_set is not None:
        return template.container_set.containers
    if template.resource is not None or template.data is not None:
        return [schema.Container("main")]
    if template.suspend is None and template.http is None and template.plugin is None:
        raise ValueError("its template has no container, script, dag, steps or other work")
    return None


def _leaf(request: _Request, limits: Limits) -> Leaf:
    demand = Demand()
    if pod := request.pod:
        for patch in request.patches:
            pod = _patched(
                pod, shaped(without_nulls(read_yaml(patch.encode(), limits)), schema.Pod, "a podSpecPatch")
            )
        demand = _demand(pod)
    retries = whole_number(request.retry.limit, "retryStrategy.limit")
    if not 0 <= retries < 2**31:
        raise ValueError(f"retryStrategy.limit cannot be {retries}")
    return Leaf(
        demand,
        _duration_ms(request.duration, "its duration"),
        _duration_ms(request.timeout, "its timeout") or None,
        Retry(retries, _duration_ms(request.retry.backoff.duration, "its backoff") or 0),
    )


def _duration_ms(value: object, what: str) -> int | None:
    return None if value is None else parse_duration(known(value, what))


def _demand(pod: schema.Pod) -> Demand:
    selector = {key: [known(value, "its nodeSelector")] for key, value in pod.node_selector.items()}
    tolerations = [
        Toleration(each.key, None if each.operator == "Exists" else known(each.value, "a toleration"))
        for each in pod.tolerations
        if each.key and each.effect != "PreferNoSchedule"
    ]
    return Demand.of(pod_resources(msgspec.to_builtins(pod)) or {CPU: CORE}, selector, tolerations)


def _patched(pod: schema.Pod, patch: schema.Pod) -> schema.Pod:
    """Kubernetes' strategic merge, for the fields that Berth reads."""
    return schema.Pod(
        _merged_by_name(pod.containers, patch.containers),
        _merged_by_name(pod.init_containers, patch.init_containers),
        _merged(pod.resources, patch.resources),
        pod.node_selector | patch.node_selector,
        patch.tolerations or pod.tolerations,
    )


def _merged_by_name(
    containers: list[schema.Container], patches: list[schema.Container]
) -> list[schema.Container]:
    unused = {patch.name: patch for patch in patches}
    merged = [
        replace(container, resources=_merged(container.resources, unused.pop(container.name).resources))
        if container.name in unused
        else container
        for container in containers
    ]
    return [*merged, *unused.values()]


def _merged(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merged(base.get(key), value) for key, value in over.items()}
    return over
