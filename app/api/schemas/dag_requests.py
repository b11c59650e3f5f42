"""Requests to admit a DAG and to add tasks to it."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec.structs import replace
from pydantic import BaseModel, Field, StrictBool, StrictInt, ValidationError

from app.api.findings import findings_of
from app.api.schemas.bounds import ITEM_BY_ITEM
from app.api.schemas.descriptions import example
from app.api.schemas.fields import (
    Count,
    Duration,
    Input,
    Instant,
    LabelKey,
    Labels,
    Name,
    PositiveDuration,
    Priority,
    RequestAmounts,
    Text,
    User,
)
from app.api.schemas.groups import CardFields, Near, Selector, Tolerations, to_demand, to_near
from app.engine.caller import Caller
from app.errors import MOST_FINDINGS, Finding, InvalidRequestError, quoted
from app.formats import DAG_READERS
from app.formats.documents import read_json, read_yaml
from app.formats.recognition import dag_format, with_syntax_advice
from app.graph import identity, model
from app.graph.search.effort import Effort
from app.graph.tags import apply_tags
from app.graph.validation import build_graph, check_size
from app.ledger.model import DEFAULT_POOL, Demand
from app.records.dags import DEFAULT_IDLE_TIMEOUT_MS, DagOptions, OnFailure, Plan, WhenFull
from app.records.parents import Within
from app.service.dags.additions import Addition
from app.settings import Limits

Margin = Annotated[float, Field(ge=0, le=10, allow_inf_nan=False)]
Workflow = Annotated[Text, Field(min_length=1)]
_Request = TypeVar("_Request", bound=BaseModel)
_CARD_FIELDS = frozenset(CardFields.model_fields)
_NO_RETRY = model.Retry()
_EXAMPLE = {
    "name": "nightly",
    "defaults": {"resources": {"cpu": 1, "memory": "1Gi"}, "duration": "5m"},
    "tasks": [{"id": "extract"}, {"id": "load", "needs": ["extract"], "duration": "20m"}],
}
_ADDITION = {
    "tasks": [{"id": "clean", "needs": ["extract"], "duration": "5m"}],
    "needs": {"load": ["clean"]},
}


class RetryInput(Input):
    """What follows a failed attempt."""

    max_retries: Annotated[StrictInt, Field(ge=0, lt=2**31)] = 0
    """How many more attempts it gets."""
    backoff: Duration | None = None
    """How long after a failure the next attempt may start; at once by default."""


class TaskDefaults(CardFields):
    """Fields of a task. As a default, each replaces a missing field whole."""

    resources: RequestAmounts | None = None
    """What each member takes on its node. With none, the task holds nothing."""
    count: Count | None = None
    """How many members start together; 1 by default."""
    selector: Selector | None = None
    """Labels that a node must have: a value, or a list of values."""
    tolerations: Tolerations | None = None
    """The taints that it accepts."""
    same: LabelKey | None = None
    """A label on which all members agree; `node` means the node itself."""
    apart: LabelKey | None = None
    """A label on which all members differ; `node` means the node itself."""
    near: Near | None = None
    """Labels from narrow to wide, by which its members keep close. It never delays the task."""
    duration: Duration | None = None
    """How long it is expected to run. Every task needs one; with zero it holds nothing."""
    guaranteed: StrictBool | None = None
    """The duration is no guess: it is booked with no margin, and nothing learned shortens it."""
    timeout: PositiveDuration | None = None
    """How long its hold may be extended to: by default three times its duration, ten minutes at least."""
    retry: RetryInput | None = None
    """No retries by default."""
    tags: Annotated[list[Text], Field(max_length=256)] | None = None
    """`gpu`, `gpu:2` and `accelerator:X` ask for GPUs and for a kind of node. Others are only kept."""
    kind: Annotated[Text, Field(min_length=1)] | None = None
    """The name of the rule or operator that it is a run of."""
    allow_failure: StrictBool | None = None
    """Its dependants run, and the DAG can succeed, although it failed for good."""
    always_run: StrictBool | None = None
    """It runs once its needs have ended in whatever state, and a failing DAG waits for it."""


class TaskInput(TaskDefaults):
    """One task of a DAG."""

    id: str
    """Its name, unique in the DAG."""
    needs: Annotated[list[str], Field(fail_fast=True)] | None = None
    """The ids of the tasks that must succeed, or be skipped, before it starts."""


class DagRequest(Input):
    """A graph of tasks, which is booked whole or not at all."""

    model_config = example(_EXAMPLE)

    tasks: Annotated[list[TaskInput], ITEM_BY_ITEM] = []
    """In any order. Only an open DAG may begin with none."""
    defaults: TaskDefaults | None = None
    """For the fields that a task leaves out, one that is added later too."""
    name: Text | None = None
    """A name to find it by. It need not be unique."""
    pool: Name = DEFAULT_POOL
    """The pool to book in."""
    within: Name | None = None
    """The id of a parent reservation to book inside, or of a series of them."""
    tenant: Name | None = None
    """Whom it is for; the token's own tenant by default."""
    user: User | None = None
    """The person whom it is for; the token's own user by default."""
    labels: Labels | None = None
    """Labels to find it by."""
    start: Instant | None = None
    """No task starts before this; now by default."""
    deadline: Instant | None = None
    """It is refused unless its plan ends by then."""
    plan: Plan = "promise"
    """The unstarted tasks of a `forecast` give way to any running task that overruns. It has no deadline."""
    effort: Effort = "fast"
    """`thorough` searches longer for a shorter plan."""
    margin: Annotated[Margin, Field(strict=True)] = 0
    """0.25 books each task a quarter longer than its duration."""
    max_parallel: Count | None = None
    """The most tasks that may run at once."""
    on_failure: OnFailure = "fail"
    """When a task has no retries left: `fail` ends the DAG, `continue` cancels only its descendants."""
    idle_timeout: PositiveDuration | None = None
    """It expires after this long with a task ready, none running and no report; 15 minutes by default."""
    priority: Priority | None = None
    """As for a reservation: the queue's claims bind it only from this priority up. 0 by default."""
    when_full: WhenFull = "later"
    """With `queue`, tasks that open-ended bookings or absent nodes block wait, and the answer is 202."""
    open: StrictBool = False
    """More tasks will come. It does not succeed until it is closed."""
    ttl: PositiveDuration | None = None
    """It expires unless a report or a renewal comes within this time."""
    learn: StrictBool = False
    """Book each task for as long as its `kind` has taken before."""
    workflow: Workflow | None = None
    """Run times are counted and learned only among the tenant's DAGs that give the same text."""


class TasksRequest(Input):
    """Tasks and needs to add to a DAG, all or none."""

    model_config = example(_ADDITION)

    tasks: Annotated[list[TaskInput], ITEM_BY_ITEM] = []
    """They may need each other, and tasks that the DAG has, finished ones too."""
    needs: dict[str, Annotated[list[str], Field(fail_fast=True, description="Ids of tasks.")]] = Field(
        default_factory=dict
    )
    """By the id of a task that has not started, the needs that it gains."""
    defaults: TaskDefaults | None = None
    """For the fields that these tasks leave out, ahead of the DAG's own defaults."""


class DagChange(Input):
    """What can be changed in a DAG as a whole."""

    model_config = example({"open": False})

    open: StrictBool
    """False says that no more tasks will come, so that it can succeed."""


class DagFileQuery(BaseModel):
    pool: Name = Field(DEFAULT_POOL, description="The pool to book in.")
    within: Name | None = Field(None, description="A parent reservation, or a series, to book inside.")
    tenant: Name | None = Field(None, description="Whom it is for; the token's own tenant by default.")
    user: User | None = Field(None, description="The person whom it is for; the token's own user by default.")
    name: Text | None = Field(None, description="A name to find it by; the file's own by default.")
    start: Instant | None = Field(None, description="No task starts before this; now by default.")
    deadline: Instant | None = Field(None, description="It is refused unless its plan ends by then.")
    plan: Plan = Field("promise", description="A `forecast` gives way to running tasks that overrun.")
    effort: Effort = Field("fast", description="`thorough` searches longer for a shorter plan.")
    default_duration: Duration | None = Field(None, description="The duration of a task that states none.")
    margin: Margin = Field(0, description="0.25 books each task a quarter longer than its duration.")
    on_failure: OnFailure = Field(
        "fail", description="`continue` cancels only a failed task's descendants. A file may ask for it."
    )
    idle_timeout: PositiveDuration | None = Field(
        None, description="How long its ready tasks may be ignored; 15 minutes by default."
    )
    priority: int | None = Field(
        None, ge=-(2**31), lt=2**31, description="As for a reservation; 0 by default."
    )
    when_full: WhenFull = Field("later", description="With `queue`, tasks that are blocked wait for room.")
    open: bool = Field(False, description="More tasks will come. It does not succeed until it is closed.")
    ttl: PositiveDuration | None = Field(None, description="It expires unless a report or a renewal comes.")
    learn: bool = Field(False, description="Book each task for as long as its kind has taken before.")
    workflow: Workflow | None = Field(None, description="Learn only among the DAGs that give this text.")
    dry_run: bool = Field(False, description="Answer 200 with what would be done, and change nothing.")
    expect: str | None = Field(
        None, description="A dry run's `preview`: book it only if it comes out the same."
    )


def to_options(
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
    request = _validated(DagRequest, document, limits)
    options, name, limit = to_options(request, caller, request.labels), request.name, request.max_parallel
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
            to_options(query, caller),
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
    request = _validated(TasksRequest, document, limits)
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


def _validated(schema: type[_Request], document: object, limits: Limits) -> _Request:
    if isinstance(document, dict) and isinstance(listed := document.get("tasks"), list):
        needs = (task.get("needs") for task in listed if isinstance(task, dict))
        check_size(limits, tasks=len(listed))
        check_size(limits, edges=sum(len(some) for some in needs if isinstance(some, list)))
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        faults = error.errors(include_url=False, include_input=False)
        raise InvalidRequestError(findings_of(faults, schema)) from None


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
