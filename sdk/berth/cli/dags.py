"""`berth dag`."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Literal

import typer
from rich.console import Console

from berth.api.dags import LIVE
from berth.cli import files, gantt, options, terminal, units
from berth.cli.connection import connected
from berth.cli.exits import CommandError, Exit
from berth.cli.options import Id, Json, option, stated
from berth.client import Client
from berth.replies import Document
from berth.transport import OUTAGE_SECONDS

commands = typer.Typer(help="Plan, book and follow graphs of tasks.", no_args_is_help=True)

Rows = Annotated[int, typer.Option(min=0, metavar="N", help="The most rows in the chart; 0 leaves it out.")]
_ROWS = 30
_POLL_SECONDS = 1.0
_LINES_AROUND_THE_CHART = 16


def _planning(*, dry_run: bool) -> Callable[..., None]:
    """`submit` and `check`, which differ only in whether they book."""

    @connected
    def plan(
        client: Client,
        file: options.File,
        file_format: Annotated[
            Literal["berth", "bijux", "wfformat", "argo"] | None,
            option("FORMAT", "berth, bijux, wfformat or argo; by default its keys tell.", "--format"),
        ] = None,
        pool: options.Pool = None,
        tenant: options.Tenant = None,
        name: options.BookingName = None,
        start: options.Start = None,
        deadline: options.Deadline = None,
        effort: Annotated[str | None, option("EFFORT", "fast (the default) or thorough.", "--effort")] = None,
        default_duration: Annotated[
            str | None, option("DURATION", "For the tasks that state none.", "--default-duration")
        ] = None,
        margin: Annotated[
            float | None, option("SHARE", "0.25 books each task a quarter longer.", "--margin")
        ] = None,
        idempotency_key: options.IdempotencyKey = None,
        rows: Rows = _ROWS,
        quiet: options.Quiet = False,
        as_json: Json = False,
    ) -> None:
        content = files.read_bytes(file)
        start, deadline = options.instant(start), options.instant(deadline)
        given = stated(
            pool=pool,
            tenant=tenant,
            name=name,
            start=start,
            deadline=deadline,
            effort=effort,
            margin=options.finite("--margin", margin),
        )
        with terminal.progress("Reading the graph") as update:
            documents = files.parse(file, content) if file_format in (None, "berth") else []
            source = file_format or files.dag_format(documents)
            update("Planning")
            if source == "berth":
                given |= stated(defaults=stated(duration=default_duration))
                graph = files.overlaid(files.only_mapping(file, documents), given)
                dag = client.dags.create(graph, idempotency_key=idempotency_key, dry_run=dry_run)
            else:
                given |= stated(default_duration=default_duration, dry_run=dry_run)
                dag = client.dags.import_file(source, content, idempotency_key=idempotency_key, **given)
        terminal.show(dag, as_json, terminal.say_id if quiet else partial(_describe, rows=rows))
        if dry_run:
            terminal.note("It fits. Nothing was booked.")

    return plan


commands.command("submit", help="Book every task of a graph, or none, and draw the plan.")(
    _planning(dry_run=False)
)
commands.command("check", help="Validate a graph and draw its plan, but book nothing.")(
    _planning(dry_run=True)
)


@commands.command()
@connected
def watch(client: Client, dag_id: Id, as_json: Json = False) -> None:
    """Follow a DAG until it ends. The exit code is 0 if it succeeded, and 1 if not."""
    dag, last_progress = client.dags.get(dag_id), None
    with terminal.screen(enabled=not as_json) as redraw:
        while dag["state"] in LIVE:
            if redraw:
                redraw(_picture(dag, max(Console().height - _LINES_AROUND_THE_CHART, 1)))
            elif (progress := f"{dag['state']}: {_tally(dag)}") != last_progress:
                terminal.note(progress)
                last_progress = progress
            # A large graph is read less often, so that watching it costs the service little.
            time.sleep(_POLL_SECONDS * max(1, len(dag["tasks"]) / 1000))
            dag = client.with_options(retry_for=OUTAGE_SECONDS, timeout=60).dags.get(dag_id)
    terminal.show(dag, as_json, partial(_describe, rows=_ROWS))
    if dag["state"] != "succeeded":
        raise CommandError(Exit.FAILED, f"The DAG ended as {dag['state']}.")


@commands.command("list")
@connected
def list_dags(
    client: Client,
    everything: options.Everything = False,
    state: options.InStates = None,
    pool: options.InPool = None,
    tenant: options.OfTenant = None,
    node: options.OnNode = None,
    name: options.OfName = None,
    label: options.Labels = None,
    limit: options.Limit = None,
    as_json: Json = False,
) -> None:
    """List the DAGs that are scheduled or running."""
    states = state or (None if everything else LIVE)
    query = stated(state=states, pool=pool, tenant=tenant, node=node, name=name, label=label)
    terminal.show(list(client.dags.list(limit=limit, **query, order="newest"))[::-1], as_json, _tabulate)


@commands.command()
@connected
def show(
    client: Client,
    dag_id: Id,
    tasks: Annotated[bool, options.flag("List the tasks in place of the chart.", "--tasks")] = False,
    rows: Rows = _ROWS,
    as_json: Json = False,
) -> None:
    """Show a DAG, and draw its plan as it now stands."""
    dag = client.dags.get(dag_id)
    terminal.show(dag, as_json, _tabulate_tasks if tasks else partial(_describe, rows=rows))


@commands.command()
@connected
def cancel(client: Client, dag_id: Id, as_json: Json = False) -> None:
    """Cancel a DAG, and free all that it holds."""
    dag = client.dags.cancel(dag_id)
    terminal.show(dag, as_json, lambda _: terminal.say(f"{dag['id']} is ", _state(dag), "."))


def _state(dag: Document) -> terminal.Piece:
    return terminal.state(dag["state"], late=dag["late"], degraded=dag["degraded"])


def _tally(dag: Document) -> str:
    return ", ".join(f"{tasks:,} {state}" for state, tasks in dag["counts"].items() if tasks)


def _describe(dag: Document, rows: int) -> None:
    terminal.write(_picture(dag, rows))


def _picture(dag: Document, rows: int) -> list[list[terminal.Piece]]:
    # Once tasks run, they may take less than the durations from which the bound was worked out.
    bound = f" (lower bound {units.duration(dag['lower_bound'])})" if dag["state"] == "scheduled" else ""
    lines = terminal.lay_out_details(
        {
            "DAG": dag["id"],
            "Name": dag["name"],
            "State": _state(dag) if dag["id"] else None,
            "Reason": dag["reason"],
            "Tasks": _tally(dag) if dag["id"] else f"{len(dag['tasks']):,}",
            "Start": units.instant(dag["start"]),
            "End": units.instant(dag["end"]),
            "Makespan": units.duration(dag["makespan"]) + bound,
            "Peak": units.amounts(dag["peak"]),
        }
    )
    console = Console()
    shades = gantt.ASCII if console.options.ascii_only else gantt.BLOCKS
    chart = gantt.chart(dag["tasks"], dag["critical_path"], console.width, rows, shades) if rows else []
    return [*lines, [], *chart] if chart else lines


def _tabulate(dags: Sequence[Document]) -> None:
    terminal.table(
        ("ID", "NAME", "STATE", "START", "MAKESPAN", "TENANT", "TASKS"),
        (
            [
                dag["id"],
                dag["name"] or "",
                _state(dag),
                units.instant(dag["start"]),
                units.duration(dag["makespan"]),
                dag["tenant"],
                _tally(dag),
            ]
            for dag in dags
        ),
        "No DAGs.",
    )


def _tabulate_tasks(dag: Document) -> None:
    terminal.table(
        ("TASK", "STATE", "ATTEMPT", "START", "END", "NODES"),
        (
            [
                task["id"],
                terminal.state(task["state"], overdue=task["overdue"]),
                str(task["attempt"]),
                units.instant(task["start"]),
                units.instant(task["end"]),
                units.some(sorted({placement["node"] for placement in task["placements"]})),
            ]
            for task in dag["tasks"]
        ),
    )
