"""Requests to admit a DAG and to report on its tasks."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, ValidationError

from app.api.findings import findings_of
from app.api.schemas.bounds import IN_TURN
from app.api.schemas.fields import (
    Count,
    Duration,
    Input,
    Instant,
    Labels,
    Name,
    PositiveDuration,
    RequestAmounts,
    Text,
)
from app.api.schemas.groups import Selector, Tolerations, to_demand
from app.engine.caller import Caller
from app.errors import MOST_FINDINGS, Finding, InvalidRequestError, quoted
from app.graph import model
from app.graph.planner import Effort
from app.graph.tags import apply_tags
from app.graph.validation import build_graph, check_size
from app.ledger.model import DEFAULT_POOL, Demand
from app.records.dags import DEFAULT_IDLE_TIMEOUT_MS, DagOptions, OnFailure
from app.service.dags.reports import Status
from app.settings import Limits

Margin = Annotated[float, Field(ge=0, le=10, allow_inf_nan=False)]
_NO_RETRY = model.Retry()
_EXAMPLE: dict[str, Any] = {
    "name": "nightly",
    "defaults": {"resources": {"cpu": 1, "memory": "1Gi"}, "duration": "5m"},
    "tasks": [{"id": "extract"}, {"id": "load", "needs": ["extract"], "duration": "20m"}],
}


class RetryInput(Input):
    """What follows a failed attempt."""

    max_retries: Annotated[StrictInt, Field(ge=0, lt=2**31)] = 0
    """How many more attempts it gets."""
    backoff: Duration | None = None
    """How long after a failure the next attempt may start; at once by default."""


class TaskDefaults(Input):
    """Fields of a task. As a default, each replaces a missing field whole."""

    resources: RequestAmounts | None = None
    """What each member takes on its node. With none, the task holds nothing."""
    count: Count | None = None
    """How many members start together; 1 by default."""
    selector: Selector | None = None
    """Labels that a node must have: a value, or a list of values."""
    tolerations: Tolerations | None = None
    """The taints that it accepts."""
    duration: Duration | None = None
    """How long it is expected to run. Every task needs one; with zero it holds nothing."""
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

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    tasks: Annotated[list[TaskInput], IN_TURN]
    """In any order."""
    defaults: TaskDefaults | None = None
    """For the fields that a task leaves out."""
    name: Text | None = None
    """A name to find it by. It need not be unique."""
    pool: Name = DEFAULT_POOL
    """The pool to book in."""
    tenant: Name | None = None
    """Whom it is for; the token's own tenant by default."""
    labels: Labels | None = None
    """Labels to find it by."""
    start: Instant | None = None
    """No task starts before this; now by default."""
    deadline: Instant | None = None
    """It is refused unless its plan ends by then."""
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


class DagFileQuery(BaseModel):
    pool: Name = Field(DEFAULT_POOL, description="The pool to book in.")
    tenant: Name | None = Field(None, description="Whom it is for; the token's own tenant by default.")
    name: Text | None = Field(None, description="A name to find it by; the file's own by default.")
    start: Instant | None = Field(None, description="No task starts before this; now by default.")
    deadline: Instant | None = Field(None, description="It is refused unless its plan ends by then.")
    effort: Effort = Field("fast", description="`thorough` searches longer for a shorter plan.")
    default_duration: Duration | None = Field(None, description="The duration of a task that states none.")
    margin: Margin = Field(0, description="0.25 books each task a quarter longer than its duration.")
    on_failure: OnFailure = Field(
        "fail", description="`continue` cancels only a failed task's descendants. A file may ask for it."
    )
    idle_timeout: PositiveDuration | None = Field(
        None, description="How long its ready tasks may be ignored; 15 minutes by default."
    )
    dry_run: bool = Field(False, description="Answer 200 with what would be done, and change nothing.")


class TaskReport(Input):
    """What became of an attempt."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"status": "started", "attempt": 0}]})

    status: Status
    """`succeeded` and `failed` imply `started`. `skipped` frees the hold and satisfies the dependants."""
    attempt: Annotated[StrictInt, Field(ge=0, lt=2**31)] = 0
    """The task's `attempt`, so that a late report cannot be taken for one on a retry."""


def to_options(
    given: DagRequest | DagFileQuery, caller: Caller, labels: dict[str, str] | None = None
) -> DagOptions:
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
    )


def read_dag(document: object, caller: Caller, limits: Limits) -> tuple[DagOptions, model.Graph]:
    """Validate a request's JSON. For a large DAG this takes seconds, so call it off the event loop."""
    if isinstance(document, dict) and isinstance(listed := document.get("tasks"), list):
        needs = (task.get("needs") for task in listed if isinstance(task, dict))
        check_size(limits, tasks=len(listed))
        check_size(limits, edges=sum(len(some) for some in needs if isinstance(some, list)))
    try:
        request = DagRequest.model_validate(document)
    except ValidationError as error:
        faults = error.errors(include_url=False, include_input=False)
        raise InvalidRequestError(findings_of(faults, DagRequest)) from None
    options = to_options(request, caller, request.labels)
    return options, build_graph(_tasks(request), limits, name=request.name, max_parallel=request.max_parallel)


def _tasks(request: DagRequest) -> list[model.Task]:
    defaults = {name: value for name, value in request.defaults or () if value is not None}
    demands: dict[Demand, Demand] = {}
    tasks, findings = [], []
    for position, task in enumerate(request.tasks):
        task.__dict__.update({name: value for name, value in defaults.items() if getattr(task, name) is None})
        demand, tags = to_demand(task.resources, task.selector, task.tolerations), tuple(task.tags or ())
        try:
            demand = apply_tags(demand, tags)
        except ValueError as error:
            findings.append(Finding(f"tasks.{position}.tags", f"task {quoted(task.id)}: {error}"))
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
            )
        )
    if findings:
        raise InvalidRequestError(findings[:MOST_FINDINGS])
    return tasks
