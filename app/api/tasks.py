"""Routes that take reports on a DAG's tasks, and list what has been learned from them."""

from typing import Annotated

from fastapi import Path, Query

from app.api.call import Call, Json
from app.api.dags import Id
from app.api.paging import DEFAULT_LIMIT, Limit, page_by_key
from app.api.routing import READERS_OF_ALL, SCHEDULERS, Router
from app.api.schemas.dags import Task, show_task
from app.api.schemas.fields import Name
from app.api.schemas.problems import problem_of
from app.api.schemas.tasks import (
    ReportResult,
    ReportResults,
    ReportsRequest,
    TaskKindPage,
    TaskReport,
    show_kind,
)
from app.engine.transaction import Transaction
from app.errors import BerthError
from app.records import dags as records
from app.service.dags import intake, learning, reports, settling

router = Router("Dags")


@router.post("/dags/{id}/tasks/{task:path}/report", SCHEDULERS, lease="dag", conflicts=["invalid_state"])
async def report_task(
    call: Call, id: Id, task: Annotated[str, Path(description="The task's id.")], report: TaskReport
) -> Json[Task]:
    """Say what became of a task, so that the plan follows the run. A repeat changes nothing."""
    (outcome,) = await _take(call, id, [report.to_report(task)])
    if isinstance(outcome, BerthError):
        raise outcome
    return Json(show_task(outcome))


@router.post("/dags/{id}/reports", SCHEDULERS, lease="dag")
async def report_tasks(call: Call, id: Id, batch: ReportsRequest) -> Json[ReportResults]:
    """Take each report in order, as if it were sent alone."""
    given = [report.to_report(report.task) for report in batch.reports]
    results: list[ReportResult] = []
    for outcome in await _take(call, id, given):
        if isinstance(outcome, BerthError):
            problem = problem_of(outcome)
            results.append({"status": problem["status"], "problem": problem})
        else:
            results.append({"status": 200, "task": show_task(outcome)})
    return Json(ReportResults(results=results))


@router.get("/task-kinds", READERS_OF_ALL)
async def list_task_kinds(
    call: Call,
    tenant: Annotated[Name | None, Query(description="Only this tenant's.")] = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Annotated[
        str | None, Query(max_length=8_192, description="The `next` of the page before.")
    ] = None,
) -> Json[TaskKindPage]:
    """List how long each kind of task has run, and what a DAG that learns books it for."""
    known = await call.run(lambda tx: learning.kinds_of(tx, tenant))
    seen = {kind.key: kind for kind in known if call.caller.sees(kind.tenant)}
    return Json(page_by_key(seen, cursor, limit, lambda key: show_kind(seen[key])))


async def _take(call: Call, dag_id: str, given: list[reports.Report]) -> list[records.Task | BerthError]:
    """In turns. The answer waits until all the tasks that they cancel or make ready have been seen to."""
    outcomes: list[records.Task | BerthError] = []

    def take_turn(tx: Transaction) -> tuple[list[records.Task | BerthError], bool]:
        return reports.take(tx, dag_id, given[len(outcomes) :]), settling.has_backlog(tx, dag_id)

    while left := len(given) - len(outcomes):
        taken, has_backlog = await call.writer.run(take_turn, call.caller, left)
        outcomes += taken
        if has_backlog:
            await intake.resume(call.writer, dag_id)
    return outcomes
