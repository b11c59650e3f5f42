"""Routes that admit a DAG, follow it, add to it and end it."""

import asyncio
from collections.abc import Callable, Container, Sequence
from typing import Annotated, Literal, get_args

from fastapi import Body, Path, Query
from pydantic import SkipValidation

from app.api import previews
from app.api.bookings import NO_ROOM, BookingQuery, Wait, find_page, read_states, wait_seconds
from app.api.call import OUTCOMES, REPLAYED, Call, IdempotencyKey, Json
from app.api.dag_reading import read_addition, read_dag, read_dag_file
from app.api.leases import After, renew_and_wait, with_token
from app.api.paging import DEFAULT_LIMIT, Limit, cut
from app.api.previews import DryRun, Expect, Expectation
from app.api.routing import READERS, SCHEDULERS, Router
from app.api.schemas.dag_requests import DagChange, DagFileQuery, DagRequest, TasksRequest
from app.api.schemas.dags import (
    Dag,
    DagPage,
    DagSummary,
    TaskPage,
    show_as_cancelled,
    show_dag,
    show_summary,
    show_task,
)
from app.engine.transaction import Transaction
from app.graph.model import Graph
from app.records import dags as records
from app.service.conflicts import Conflict
from app.service.conflicts import show as show_conflicts
from app.service.dags import intake, reports, run, views
from app.service.dags.intake import Admitted
from app.service.staging import Admission, Replay

router = Router("Dags")
Id = Annotated[str, Path(description="The DAG's id.")]
_ADMITTED = {200: "What a dry run would book.", 202: "Accepted, with some tasks waiting for room."}


@router.post("/dags", SCHEDULERS, status_code=201, also=_ADMITTED, conflicts=NO_ROOM)
async def create_dag(
    call: Call,
    request: Annotated[DagRequest, SkipValidation(), Body(title="DagRequest")],
    dry_run: DryRun = False,
    expect: Expect = None,
    idempotency_key: IdempotencyKey = None,
) -> Json[Dag]:
    """Book every task on real nodes for its own window, around all that is booked, or book nothing."""
    return await _admit(
        call, lambda: read_dag(request, call.caller, call.settings), dry_run, expect, idempotency_key
    )


@router.post(
    "/dags/from/{format}",
    SCHEDULERS,
    file="The workflow, as its own tool reads it.",
    status_code=201,
    also=_ADMITTED,
    conflicts=NO_ROOM,
)
async def import_dag(
    call: Call,
    format: Annotated[
        Literal["auto", "berth", "bijux", "wfformat", "argo"],
        Path(description="The workflow's format. With `auto`, the keys at the top of the file tell."),
    ],
    query: Annotated[DagFileQuery, Query()],
    idempotency_key: IdempotencyKey = None,
) -> Json[Dag]:
    """Admit a DAG from a file: Berth's own in JSON or YAML, a bijux graph, WfFormat or an Argo Workflow."""

    def read() -> tuple[records.DagOptions, Graph]:
        return read_dag_file(format, call.content, query, call.query_params, call.caller, call.settings)

    return await _admit(call, read, query.dry_run, query.expect, idempotency_key)


@router.get("/dags", READERS)
async def list_dags(call: Call, query: Annotated[BookingQuery, Query()]) -> Json[DagPage]:
    """List DAGs without their tasks, finished ones too until their retention ends."""
    found, cursor = await find_page(call, records.Dag, query, get_args(records.DagState))
    now_ms = call.writer.engine.clock()
    return Json(DagPage(items=[show_summary(dag, now_ms) for dag in found], next=cursor))


@router.get("/dags/{id}", READERS, lease="dag")
async def get_dag(call: Call, id: Id) -> Json[Dag]:
    """Read a DAG with all its tasks, as its plan now stands."""
    return await _show_current(call, id)


@router.get("/dags/{id}/tasks", READERS, lease="dag")
async def list_tasks(
    call: Call,
    id: Id,
    state: Annotated[
        list[str] | None, Query(max_length=16, description="Only in these states; repeat it, or use commas.")
    ] = None,
    wait: Wait = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Annotated[
        str | None, Query(pattern="^[0-9]{1,9}$", description="The `next` of the page before.")
    ] = None,
) -> Json[TaskPage]:
    """List a DAG's tasks. With `wait`, answer once one matches, the DAG ends or the time is up."""
    states = read_states(state or (), get_args(records.TaskState))
    dag = await call.writer.poll(
        id,
        wait_seconds(wait),
        lambda tx: run.get(tx, id),
        lambda seen: seen.has_ended or not states or not seen.counts.keys().isdisjoint(states),
        call.caller,
    )

    def show(stored: records.Dag, found: list[records.Task]) -> Json[TaskPage]:
        tasks, following = cut(found, limit, lambda task: str(task.ordinal))
        return Json(
            TaskPage(items=[show_task(task) for task in tasks], next=following, dag_state=stored.state)
        )

    return await views.read(call.writer, dag, show, states, int(cursor or -1), limit + 1)


@router.post("/dags/{id}/tasks", SCHEDULERS, conflicts=[*NO_ROOM, "invalid_state"])
async def add_tasks(
    call: Call,
    id: Id,
    request: Annotated[TasksRequest, SkipValidation(), Body(title="TasksRequest")],
    show: Annotated[
        Literal["all", "changed"],
        Query(
            description="`changed` lists only the added tasks and those that gained needs, which is quicker."
        ),
    ] = "all",
    dry_run: DryRun = False,
    expect: Expect = None,
    idempotency_key: IdempotencyKey = None,
) -> Json[Dag]:
    """Add tasks, and add needs to tasks that have not started: all of it, or nothing."""
    expectation = Expectation(expect, dry_run)

    def check(added: Admitted, now_ms: int) -> None:
        expectation.check(previews.of_dag(added.dag, added.evicts, now_ms, is_new=False))

    dag = await call.run(lambda tx: run.owned(tx, id))
    async with call.planners.slot(id):
        addition = await asyncio.to_thread(read_addition, request, dag.options, call.settings)
        key = None if dry_run else await asyncio.to_thread(call.idempotency_key, idempotency_key)
        steps = Admission(call.writer, call.caller, records.Dag, dag.tenant, key)
        outcome = await steps.run(lambda: intake.add(steps, dag, addition, None if dry_run else check))
    if isinstance(outcome, Replay):
        only = {task.id for task in addition.tasks}.union(addition.needs) if show == "changed" else None
        return await _show_current(call, id, headers=REPLAYED, only=only)
    evicts = show_conflicts(call.caller, outcome.evicts)
    if show == "all" and not dry_run:
        return await _show_current(call, id, evicts=evicts)
    dag, changed, now_ms = outcome.dag, outcome.tasks, call.writer.engine.clock()
    previewed = previews.of_dag(dag, outcome.evicts, now_ms, is_new=False)

    def show_merged(_: records.Dag, older: list[records.Task]) -> Json[Dag]:
        tasks = {task.ordinal: task for task in [*older, *changed]}
        shown = show_dag(dag, list(tasks.values()), now_ms, evicts=evicts)
        return Json(expectation.settle(shown, previewed) if dry_run else shown)

    if show == "all":
        return await views.read(call.writer, dag, show_merged)
    return await asyncio.to_thread(show_merged, dag, [])


@router.patch("/dags/{id}", SCHEDULERS, conflicts=["invalid_state"])
async def change_dag(call: Call, id: Id, change: DagChange) -> Json[Dag]:
    """Close an open DAG, so that it can succeed, or open one that has not ended."""
    await call.run(lambda tx: reports.set_open(tx, id, change.open))
    return await _show_current(call, id)


@router.post("/dags/{id}/renew", SCHEDULERS, lease="dag", conflicts=["invalid_state"])
async def renew_dag(call: Call, id: Id, after: After = None, wait: Wait = None) -> Json[DagSummary]:
    """Restart its ttl, and perhaps wait for a change. `invalid_state` means that it has ended.

    A change to a task counts. With `after`, a failed DAG can be followed until its last running task ends.
    """
    return await renew_and_wait(
        call,
        lambda tx: run.owned(tx, id),
        lambda tx, dag: dag if dag.has_ended and after is not None else reports.renew(tx, id),
        lambda tx, dag: show_summary(dag, tx.now_ms),
        after,
        wait,
    )


@router.delete("/dags/{id}", SCHEDULERS, lease="dag")
async def cancel_dag(call: Call, id: Id, dry_run: DryRun = False, expect: Expect = None) -> Json[Dag]:
    """Free all that it holds, for running tasks too. A DAG that has ended stays as it ended."""
    expectation = Expectation(expect, dry_run)

    def begin(tx: Transaction) -> records.Dag:
        dag = run.owned(tx, id)
        expectation.check(previews.exactly(id, dag.state))
        return dag if dry_run else reports.cancel(tx, id)

    def preview(dag: records.Dag, tasks: list[records.Task]) -> Json[Dag]:
        shown = show_as_cancelled(dag, tasks, call.writer.engine.clock())
        return Json(expectation.settle(shown, previews.exactly(id, dag.state)))

    dag = await call.run(begin)
    if dry_run:
        return await views.read(call.writer, dag, preview)
    while dag.finished_ms is None:
        dag = await call.run(lambda tx: reports.cancel(tx, id))
    return await _show_current(call, id)


async def _admit(
    call: Call,
    read: Callable[[], tuple[records.DagOptions, Graph]],
    dry_run: bool,
    expect: str | None,
    key_header: str | None,
) -> Json[Dag]:
    expectation = Expectation(expect, dry_run)

    def check(admitted: Admitted, now_ms: int) -> None:
        expectation.check(previews.of_dag(admitted.dag, admitted.evicts, now_ms, is_new=True))

    async with call.planners.slot():
        options, graph = await asyncio.to_thread(read)
        key = None if dry_run else await asyncio.to_thread(call.idempotency_key, key_header)
        steps = Admission(call.writer, call.caller, records.Dag, options.tenant, key)
        with call.counting_refusals("dag"):
            outcome = await steps.run(lambda: intake.admit(steps, options, graph, None if dry_run else check))
        if isinstance(outcome, Replay):
            call.count_decision("dag", "replayed")
            return await _show_current(call, outcome.id, _status_of, REPLAYED, graph.warnings, creates=True)
        dag, tasks, status = outcome.dag, outcome.tasks, 200 if dry_run else _status_of(outcome.dag)
        call.count_decision("dag", OUTCOMES[status])
        evicts = show_conflicts(call.caller, outcome.evicts)
        previewed = previews.of_dag(dag, outcome.evicts, dag.created_ms, is_new=True)

        def show() -> Json[Dag]:
            shown = with_token(call, show_dag(dag, tasks, dag.created_ms, graph.warnings, evicts), "dag")
            return Json(expectation.settle(shown, previewed) if dry_run else shown, status)

        return await asyncio.to_thread(show)


def _status_of(dag: records.Dag) -> int:
    return 202 if dag.queued else 201


async def _show_current(
    call: Call,
    dag_id: str,
    status: Callable[[records.Dag], int] = lambda _: 200,
    headers: dict[str, str] | None = None,
    warnings: Sequence[str] = (),
    only: Container[str] | None = None,
    evicts: Sequence[Conflict] = (),
    creates: bool = False,
) -> Json[Dag]:
    seen, now_ms = await call.run(lambda tx: (run.get(tx, dag_id), tx.now_ms))

    def show(dag: records.Dag, found: list[records.Task]) -> Json[Dag]:
        tasks = found if only is None else [task for task in found if task.spec.id in only]
        reply = show_dag(dag, tasks, now_ms, warnings, evicts)
        return Json(with_token(call, reply, "dag") if creates else reply, status(dag), headers)

    return await views.read(call.writer, seen, show)
