"""DAGs and their tasks."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack
from urllib.parse import quote

from berth.api.base import BookingFilter, Mode, Noun, listing, operation
from berth.models import Dag, DagSummary, ReportResult, Task, TaskKind
from berth.times import Duration, Instant
from berth.transport import route

LIVE = ("scheduled", "running")
Status = Literal["started", "succeeded", "failed", "skipped"]


class DagOptions(TypedDict, total=False):
    """What both a DAG and an imported file take."""

    name: str | None
    pool: str
    within: str | None
    tenant: str | None
    user: str | None
    start: Instant | None
    deadline: Instant | None
    effort: Literal["fast", "thorough"]
    margin: float
    on_failure: Literal["fail", "continue"]
    idle_timeout: Duration | None
    learn: bool
    plan: Literal["promise", "forecast"]
    workflow: str | None
    priority: int
    when_full: Literal["later", "queue"]
    open: bool
    ttl: Duration | None


class DagRequest(DagOptions, total=False):
    tasks: Sequence[Mapping[str, Any]]
    defaults: Mapping[str, Any] | None
    labels: Mapping[str, str] | None
    max_parallel: int | None


class Dags(Noun[Mode]):
    @operation
    async def create(
        self,
        request: Mapping[str, Any] = {},
        /,
        *,
        idempotency_key: str | None = None,
        dry_run: bool = False,
        expect: str | None = None,
        **fields: Unpack[DagRequest],
    ) -> Dag:
        """Book every task, or none. The fields come as a mapping, as keywords, or both."""
        body = {**request, **fields}
        return Dag(await self._http.book("dags", body, idempotency_key, dry_run=dry_run, expect=expect))

    @operation
    async def import_file(
        self,
        file_format: str,
        content: bytes,
        *,
        default_duration: Duration | None = None,
        idempotency_key: str | None = None,
        dry_run: bool = False,
        expect: str | None = None,
        **options: Unpack[DagOptions],
    ) -> Dag:
        """Book a `berth`, `bijux`, `wfformat` or `argo` file. With `auto`, the service tells which."""
        query = {**options, "default_duration": default_duration, "dry_run": dry_run, "expect": expect}
        return Dag(
            await self._http.book(route("dags", "from", file_format), content, idempotency_key, **query)
        )

    @operation
    async def get(self, dag_id: str) -> Dag:
        return Dag(await self._http.get(route("dags", dag_id)))

    @operation
    async def add_tasks(
        self,
        dag_id: str,
        tasks: Sequence[Mapping[str, Any]],
        *,
        needs: Mapping[str, Sequence[str]] | None = None,
        defaults: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        dry_run: bool = False,
        expect: str | None = None,
    ) -> Dag:
        """Add tasks, and `needs` to tasks that have not started: all or nothing."""
        path = route("dags", dag_id, "tasks")
        body = {"tasks": tasks, "needs": needs or {}, "defaults": defaults}
        return Dag(await self._http.book(path, body, idempotency_key, dry_run=dry_run, expect=expect))

    @operation
    async def close(self, dag_id: str) -> DagSummary:
        """Say that no more tasks will come, so that an open DAG can succeed."""
        return DagSummary(await self._http.send("PATCH", route("dags", dag_id), {"open": False}))

    @operation
    async def renew(self, dag_id: str) -> DagSummary:
        return DagSummary(await self._http.send("POST", route("dags", dag_id, "renew")))

    @operation
    async def cancel(self, dag_id: str, *, dry_run: bool = False, expect: str | None = None) -> Dag:
        path = route("dags", dag_id)
        return Dag(await self._http.send("DELETE", path, dry_run=dry_run, expect=expect))

    @operation
    async def report(
        self,
        dag_id: str,
        task_id: str,
        status: Status,
        *,
        attempt: int = 0,
        retry_with: Mapping[str, Any] | None = None,
    ) -> Task:
        """With `failed`, `retry_with` gives the retry other `resources` or another `duration`."""
        step = quote(str(task_id), safe="").replace(".", "%2E")  # a task's id may hold slashes, or be ".."
        body = {"status": status, "attempt": attempt} | ({"retry_with": retry_with} if retry_with else {})
        return Task(await self._http.send("POST", f"{route('dags', dag_id)}/tasks/{step}/report", body))

    @operation
    async def report_many(self, dag_id: str, reports: Sequence[Mapping[str, Any]]) -> list[ReportResult]:
        """Each has `task`, `status` and `attempt`. A refusal is a result, and is not raised."""
        reply = await self._http.send("POST", route("dags", dag_id, "reports"), {"reports": reports})
        return [ReportResult(result) for result in reply["results"]]

    @listing
    def tasks(
        self, dag_id: str, *, state: str | Sequence[str] | None = None, wait: Duration | None = None
    ) -> AsyncIterator[Task]:
        """With `wait`, the first comes once one matches, the DAG ends or the time is up."""
        return self._pages(Task, route("dags", dag_id, "tasks"), state=state, wait=wait)

    @listing
    def task_kinds(self, *, tenant: str | None = None) -> AsyncIterator[TaskKind]:
        """What Berth has learned of the run times of each kind of task."""
        return self._pages(TaskKind, "task-kinds", tenant=tenant)

    @listing
    def list(
        self, *, limit: int | None = None, **filters: Unpack[BookingFilter]
    ) -> AsyncIterator[DagSummary]:
        return self._pages(DagSummary, "dags", limit, **filters)
