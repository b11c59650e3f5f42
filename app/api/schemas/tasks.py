"""Reports on tasks, and what Berth has learned from them."""

from typing import Annotated, ClassVar, NotRequired, Self

from pydantic import Field, StrictInt, model_validator
from typing_extensions import TypedDict

from app.api.schemas.bounds import ITEM_BY_ITEM
from app.api.schemas.dags import Task
from app.api.schemas.descriptions import example
from app.api.schemas.fields import Duration, Figure, Input, InstantText, Page, RequestAmounts
from app.api.schemas.problems import Problem
from app.ledger.times import format_instant, seconds_or_none, to_seconds
from app.records import dags as records
from app.service.dags import failures, learning
from app.service.dags.reports import Report, Status

_EXAMPLE = {"reports": [{"task": "extract", "status": "succeeded", "attempt": 0}]}


class RetryWith(Input):
    """Other figures for the next attempt."""

    resources: RequestAmounts | None = None
    """What each member takes, in place of all that it asked for before."""
    duration: Duration | None = None
    """How long it is expected to run."""


class TaskReport(Input):
    """What became of an attempt."""

    model_config = example({"status": "started", "attempt": 0})

    status: Status
    """`succeeded` and `failed` imply `started`. `skipped` frees the hold and satisfies the dependants."""
    attempt: Annotated[StrictInt, Field(ge=0, lt=2**31)] = 0
    """The task's `attempt`, so that a late report cannot be taken for one on a retry."""
    retry_with: RetryWith | None = None
    """With `failed`. If these figures could never be admitted, the retry keeps the old ones."""

    @model_validator(mode="after")
    def _only_a_failure_is_retried(self) -> Self:
        if self.retry_with is not None and self.status != "failed":
            raise ValueError("`retry_with` goes only with the status `failed`")
        return self

    def to_report(self, task: str) -> Report:
        given = self.retry_with
        wanted = None if given is None else failures.RetryWith(given.resources, given.duration)
        return Report(task, self.status, self.attempt, wanted)


class NamedTaskReport(TaskReport):
    """What became of an attempt of one of the DAG's tasks."""

    model_config = example(_EXAMPLE["reports"][0])

    task: Annotated[str, Field(max_length=1_024)]
    """The task's id."""


class ReportsRequest(Input):
    """Reports on one DAG's tasks."""

    COUNTED: ClassVar[dict[str, str]] = {"reports": "max_batch_items"}
    model_config = example(_EXAMPLE)

    reports: Annotated[list[NamedTaskReport], Field(min_length=1), ITEM_BY_ITEM]
    """In the order in which they are to be taken."""


class ReportResult(TypedDict):
    """What one report would have been answered alone."""

    status: int
    """Its HTTP status."""
    task: NotRequired[Task]
    """With 200."""
    problem: NotRequired[Problem]
    """With any other status."""


class ReportResults(TypedDict):
    """The answers to a batch of reports."""

    results: list[ReportResult]
    """In the order of the reports."""


class TaskKind(TypedDict):
    """How long one tenant's tasks of one kind have run, from `started` to `succeeded`."""

    tenant: str
    """Whose tasks they were."""
    kind: str
    """The tasks' `kind`."""
    workflow: str | None
    """The `workflow` of their DAGs."""
    runs: int
    """How many runs have been counted in all. The other figures are of the last 64."""
    duration: Figure | None
    """The seconds for which a DAG that learns books such a task; null before its third run."""
    median: Figure
    """In seconds."""
    longest: Figure
    """In seconds."""
    last_run_at: InstantText
    """When the last run ended."""


class TaskKindPage(Page):
    """A page of task kinds."""

    items: list[TaskKind]
    """By tenant and kind."""


def show_kind(kind: records.TaskKind) -> TaskKind:
    return {
        "tenant": kind.tenant,
        "kind": kind.name,
        "runs": kind.runs,
        "duration": seconds_or_none(kind.learned_ms),
        "median": to_seconds(learning.percentile(kind.recent_ms, 50)),
        "longest": to_seconds(max(kind.recent_ms)),
        "last_run_at": format_instant(kind.last_run_ms),
        "workflow": kind.workflow,
    }
