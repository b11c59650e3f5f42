"""Requests to admit a DAG and to add tasks to it."""

from typing import Annotated

from pydantic import BaseModel, Field, StrictBool, StrictInt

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
from app.api.schemas.groups import CardFields, Near, Selector, Tolerations
from app.graph.search.effort import Effort
from app.ledger.model import DEFAULT_POOL
from app.records.dags import OnFailure, Plan, WhenFull

Margin = Annotated[float, Field(ge=0, le=10, allow_inf_nan=False)]
Workflow = Annotated[Text, Field(min_length=1)]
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
