"""`berth dag`."""

import time
from functools import partial
from typing import Annotated, Literal

import typer
from rich.console import Console

from berth import units
from berth.api.dags import LIVE, Status
from berth.cli import dag_options, dag_run, dag_views, files, options, terminal
from berth.cli.connection import ClientCommands
from berth.cli.exits import CommandError, Exit, bad_input
from berth.cli.options import Id, Json, option, stated
from berth.cli.previews import Expect, Preview, PreviewOptions
from berth.client import Client
from berth.transport import OUTAGE_SECONDS

commands = ClientCommands(help="Plan, book, run and follow graphs of tasks.")

Rows = Annotated[int, typer.Option(min=0, metavar="N", help="The most rows in the chart; 0 leaves it out.")]
_ROWS = 30
_POLL_SECONDS = 1.0
_LINES_AROUND_THE_CHART = 16


def _add_booking_command(verb: str, summary: str, *, dry_run: bool) -> None:
    @commands.add(verb, help=summary)
    def book(
        client: Client,
        file: options.File,
        planning: dag_options.Planning,
        file_format: Annotated[
            Literal["berth", "bijux", "wfformat", "argo"] | None,
            option("FORMAT", "berth, bijux, wfformat or argo; by default its keys tell.", "--format"),
        ] = None,
        is_open: Annotated[bool, options.flag("More tasks will come, until `dag close`.", "--open")] = False,
        ttl: options.Ttl = None,
        idempotency_key: options.IdempotencyKey = None,
        expect: Expect = None,
        rows: Rows = _ROWS,
        quiet: options.Quiet = False,
        as_json: Json = False,
    ) -> None:
        content, preview = files.read_bytes(file), PreviewOptions(dry_run, expect, as_json)
        given = planning | stated(open=is_open, ttl=ttl, idempotency_key=idempotency_key, **preview.query)
        with terminal.progress("Planning"):
            dag = client.dags.import_file(file_format or "auto", content, **given)
        render = terminal.say_id if quiet else partial(dag_views.describe, rows=rows)
        preview.show(dag, render, "It fits. Nothing was booked.")


_add_booking_command("submit", "Book every task of a graph, or none, and draw the plan.", dry_run=False)
_add_booking_command("check", "Validate a graph and draw its plan, but book nothing.", dry_run=True)
commands.add()(dag_run.run)


@commands.add()
def watch(client: Client, dag_id: Id, as_json: Json = False) -> None:
    """Follow a DAG until it ends. The exit code is 0 if it succeeded, and 1 if not."""
    dag, last_progress = client.dags.get(dag_id), None
    with terminal.screen(enabled=not as_json) as redraw:
        while dag["state"] in LIVE:
            if redraw:
                redraw(dag_views.lay_out(dag, max(Console().height - _LINES_AROUND_THE_CHART, 1)))
            elif (progress := f"{dag['state']}: {dag_views.tally(dag)}") != last_progress:
                terminal.note(progress)
                last_progress = progress
            # A large graph is read less often, so that watching it costs the service little.
            time.sleep(_POLL_SECONDS * max(1, len(dag["tasks"]) / 1000))
            dag = client.with_options(retry_for=OUTAGE_SECONDS, timeout=60).dags.get(dag_id)
    terminal.show(dag, as_json, partial(dag_views.describe, rows=_ROWS))
    if dag["state"] != "succeeded":
        raise CommandError(Exit.FAILED, f"The DAG ended as {dag['state']}.")


@commands.add("list")
def list_dags(
    client: Client,
    filters: options.Filters,
    where: options.BookingFilters,
    everything: options.Everything = False,
    as_json: Json = False,
) -> None:
    """List the DAGs that are scheduled or running."""
    query = stated(state=None if everything else LIVE) | filters | where
    terminal.show_list(list(client.dags.list(**query))[::-1], as_json, dag_views.row, "No DAGs.")


@commands.add()
def show(
    client: Client,
    dag_id: Id,
    tasks: Annotated[bool, options.flag("List the tasks in place of the chart.", "--tasks")] = False,
    rows: Rows = _ROWS,
    as_json: Json = False,
) -> None:
    """Show a DAG, and draw its plan as it now stands."""
    dag = client.dags.get(dag_id)
    terminal.show(dag, as_json, dag_views.tabulate_tasks if tasks else partial(dag_views.describe, rows=rows))


@commands.add()
def add(
    client: Client,
    dag_id: Id,
    file: options.File,
    idempotency_key: options.IdempotencyKey = None,
    rows: Rows = _ROWS,
    *,
    preview: Preview,
) -> None:
    """Add a file's `tasks` to a DAG, and its `needs` to tasks that have not started: all or none."""
    change = files.read_mapping(file)
    if others := [name for name in change if name not in ("tasks", "needs", "defaults")]:
        raise bad_input(f"The file may hold only `tasks`, `needs` and `defaults`, not {units.some(others)}.")
    tasks = change.pop("tasks", [])
    dag = client.dags.add_tasks(dag_id, tasks, **change, idempotency_key=idempotency_key, **preview.query)
    preview.show(dag, partial(dag_views.describe, rows=rows))


@commands.add()
def report(
    client: Client,
    dag_id: Id,
    task_id: Annotated[str, typer.Argument(metavar="TASK")],
    status: Annotated[
        Status, typer.Argument(metavar="STATUS", help="started, succeeded, failed or skipped.")
    ],
    attempt: Annotated[int, option("N", "The task's attempt, from 0.")] = 0,
    retry_resource: Annotated[
        list[str] | None, option("NAME=AMOUNT", "All that the retry needs. Repeatable.")
    ] = None,
    retry_duration: Annotated[str | None, option("DURATION", "The retry's duration.")] = None,
    as_json: Json = False,
) -> None:
    """Say what became of a task."""
    retry_with = stated(resources=options.pairs(retry_resource), duration=retry_duration)
    task = client.dags.report(dag_id, task_id, status, attempt=attempt, retry_with=retry_with)
    words = f"{task.id} is ", terminal.state(task.state), f". {task.reason or ''}".rstrip()
    terminal.show(task, as_json, lambda _: terminal.say(*words))


@commands.add()
def renew(client: Client, dag_id: Id, as_json: Json = False) -> None:
    """Restart a DAG's ttl."""
    terminal.show(client.dags.renew(dag_id), as_json, dag_views.say_state)


@commands.add()
def close(client: Client, dag_id: Id, as_json: Json = False) -> None:
    """Say that no more tasks will come, so that an open DAG can succeed."""
    terminal.show(client.dags.close(dag_id), as_json, dag_views.say_state)


@commands.add()
def kinds(client: Client, tenant: options.OfTenant = None, as_json: Json = False) -> None:
    """List the kinds of task whose run times Berth knows."""
    known = list(client.dags.task_kinds(tenant=tenant))
    terminal.show_list(known, as_json, dag_views.kind_row, "No run times are known yet.")


@commands.add()
def cancel(client: Client, dag_id: Id, preview: Preview) -> None:
    """Cancel a DAG, and free all that it holds."""
    preview.show(client.dags.cancel(dag_id, **preview.query), dag_views.say_state)
