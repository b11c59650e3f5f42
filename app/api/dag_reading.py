"""From a request's JSON, or from a file, to a DAG's options and graph."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from app.api.findings import Model, validated
from app.api.schemas.dag_requests import DagFileQuery, DagRequest, TaskDefaults, TaskInput, TasksRequest
from app.api.schemas.groups import CardFields, to_demand, to_near
from app.engine.caller import Caller
from app.errors import MOST_FINDINGS, Finding, InvalidRequestError, quoted
from app.formats import DAG_READERS
from app.formats.documents import read_json, read_yaml
from app.formats.recognition import dag_format, with_syntax_advice
from app.graph import identity, model
from app.graph.tags import apply_tags
from app.graph.validation import build_graph, check_size
from app.ledger.model import Demand
from app.records.dags import DEFAULT_IDLE_TIMEOUT_MS, DagOptions
from app.records.parents import Within
from app.service.dags.additions import Addition
from app.settings import Limits

_CARD_FIELDS = frozenset(CardFields.model_fields)
_NO_RETRY = model.Retry()


def _options(
    given: DagRequest | DagFileQuery, caller: Caller, labels: dict[str, str] | None = None
) -> DagOptions:
    if given.plan == "forecast" and given.deadline is not None:
        raise InvalidRequestError.at("deadline", "a forecast has none; leave it out, or ask for a `promise`")
    return DagOptions(
        given.pool,
        caller.acting_for(given.tenant),
        name=given.name,
        labels=labels or {},
        start_ms=given.start,
        deadline_ms=given.deadline,
        effort=given.effort,
        margin=float(given.margin),
        on_failure=given.on_failure,
        idle_timeout_ms=given.idle_timeout or DEFAULT_IDLE_TIMEOUT_MS,
        priority=given.priority,
        user=caller.user_for(given.user),
        when_full=given.when_full,
        open=given.open,
        ttl_ms=given.ttl,
        learn=given.learn,
        within=Within(given.within) if given.within else None,
        plan=given.plan,
        workflow=given.workflow,
    )


def read_dag(document: Any, caller: Caller, limits: Limits) -> tuple[DagOptions, model.Graph]:
    """Validate a request's JSON. For a large DAG this takes seconds, so call it off the event loop."""
    request = _counted_and_validated(DagRequest, document, limits)
    options, name, limit = _options(request, caller, request.labels), request.name, request.max_parallel
    if request.defaults is not None:
        options = replace(options, defaults=msgspec.json.encode(document["defaults"]).decode())
    if request.open and not request.tasks:
        return options, model.Graph((), identity.fingerprint((), limit), name, limit)
    if "tasks" not in request.model_fields_set:
        raise InvalidRequestError.at("tasks", "this field is required, unless the DAG is `open`")
    return options, build_graph(
        _tasks(request.tasks, request.defaults), limits, name=name, max_parallel=limit
    )


def read_dag_file(
    file_format: str,
    content: bytes,
    query: DagFileQuery,
    typed: Mapping[str, str],
    caller: Caller,
    limits: Limits,
) -> tuple[DagOptions, model.Graph]:
    """What the query gives, which is `typed`, comes before what the file says."""
    file_format = dag_format(content, limits) if file_format == "auto" else file_format
    if file_format != "berth":
        options, graph = (
            _options(query, caller),
            DAG_READERS[file_format](content, limits, query.default_duration),
        )
        is_to_continue = "on_failure" not in typed and not graph.fail_fast
        return replace(options, on_failure="continue") if is_to_continue else options, graph
    try:
        document = read_yaml(content, limits)
    except InvalidRequestError as refusal:
        raise with_syntax_advice(refusal, content) from None
    if not isinstance(document, dict):
        raise InvalidRequestError.at("", "the file must hold one YAML or JSON object")
    document |= {name: text for name, text in typed.items() if name in DagRequest.model_fields}
    document |= {name: getattr(query, name) for name in ("priority", "open", "learn") if name in typed}
    if "margin" in typed:
        document["margin"] = float(query.margin)
    if "default_duration" in typed and isinstance(defaults := document.get("defaults") or {}, dict):
        document["defaults"] = defaults | {"duration": typed["default_duration"]}
    return read_dag(document, caller, limits)


def read_addition(document: object, options: DagOptions, limits: Limits) -> Addition:
    """As `read_dag`, for tasks that join a DAG with these options."""
    request = _counted_and_validated(TasksRequest, document, limits)
    if not (request.tasks or any(request.needs.values())):
        raise InvalidRequestError.at("tasks", "give at least one task, or one need")
    if len(request.needs) > limits.max_batch_items:
        raise InvalidRequestError.at(
            "needs", f"at most {limits.max_batch_items:,} tasks gain needs at a time"
        )
    check_size(limits, edges=sum(map(len, request.needs.values())))
    stored = read_json(options.defaults.encode(), limits) if options.defaults else {}
    return Addition(
        _tasks(request.tasks, TaskDefaults.model_validate(stored), request.defaults), request.needs
    )


def _counted_and_validated(schema: type[Model], document: object, limits: Limits) -> Model:
    if isinstance(document, dict) and isinstance(listed := document.get("tasks"), list):
        needs = (task.get("needs") for task in listed if isinstance(task, dict))
        check_size(limits, tasks=len(listed))
        check_size(limits, edges=sum(len(some) for some in needs if isinstance(some, list)))
    return validated(schema, document)


def _tasks(given: list[TaskInput], *layers: TaskDefaults | None) -> list[model.Task]:
    defaults = {name: value for layer in layers for name, value in layer or () if value is not None}
    demands: dict[Demand, Demand] = {}
    tasks, findings = [], []
    for position, task in enumerate(given):
        own = task.model_fields_set
        task.__dict__.update({name: value for name, value in defaults.items() if getattr(task, name) is None})
        demand, tags = to_demand(task.resources, task.selector, task.tolerations), tuple(task.tags or ())
        try:
            demand = apply_tags(demand, tags)
        except ValueError as error:
            findings.append(Finding(f"tasks.{position}.tags", f"task {quoted(task.id)}: {error}"))
        # A default for the cards passes over the tasks that take none.
        if (ruled := task.with_card_rules(demand)) is not demand or not own.isdisjoint(_CARD_FIELDS):
            faults = (fault for fault in task.card_faults(demand) if ruled is not demand or fault[0] in own)
            findings += [
                Finding(f"tasks.{position}.{name}", f"task {quoted(task.id)}: {text}")
                for name, text in faults
            ]
            demand = ruled
        if task.same is not None and task.same == task.apart and (task.count or 1) > 1:
            message = f"the members of task {quoted(task.id)} cannot both agree and differ on one label"
            findings.append(Finding(f"tasks.{position}.apart", message))
        if task.duration is None:
            message = f"task {quoted(task.id)} has no duration; give it one, or put one in `defaults`"
            findings.append(Finding(f"tasks.{position}.duration", message))
        retry = model.Retry(task.retry.max_retries, task.retry.backoff or 0) if task.retry else _NO_RETRY
        demand = demands.setdefault(demand, demand)  # most tasks are alike, and can share one
        tasks.append(
            model.Task(
                task.id,
                task.duration or 0,
                demand,
                tuple(task.needs or ()),
                task.count or 1,
                task.timeout,
                retry,
                tags,
                kind=task.kind,
                allow_failure=bool(task.allow_failure),
                always_run=bool(task.always_run),
                same=task.same,
                apart=task.apart,
                near=to_near(task.near),
                guaranteed=bool(task.guaranteed),
            )
        )
    if findings:
        raise InvalidRequestError(findings[:MOST_FINDINGS])
    return tasks
