"""`berth series`."""

from typing import Annotated

import typer

from berth import units
from berth.cli import files, options, request_options, terminal
from berth.cli.connection import connected
from berth.cli.exits import bad_input
from berth.cli.options import Id, Json, option, stated
from berth.client import Client
from berth.models import Series
from berth.replies import Document

commands = typer.Typer(help="Book the same thing on many dates.", no_args_is_help=True)
_MOST_DATES = 50


@commands.command()
@connected
def create(
    client: Client,
    asked: request_options.Request,
    set_aside: request_options.SetAside,
    file: Annotated[
        str | None, option("FILE", "A series in YAML or JSON; - is stdin.", "--file", "-f")
    ] = None,
    first: Annotated[
        str | None, option("TIME", "When the rule begins, on the zone's clock: 2027-03-02T09:00.", "--first")
    ] = None,
    timezone: Annotated[
        str | None, option("ZONE", "Such as Europe/Berlin; or else UTC.", "--timezone")
    ] = None,
    rrule: Annotated[
        str | None, option("RULE", "Such as 'FREQ=WEEKLY;BYDAY=TU;COUNT=14'.", "--rrule")
    ] = None,
    left_out: Annotated[list[str] | None, option("DATE", "Leave this out. Repeatable.", "--except")] = None,
    skip: Annotated[
        bool, options.flag("Book the dates that fit, rather than all or none.", "--skip")
    ] = False,
    idempotency_key: options.IdempotencyKey = None,
    dry_run: options.DryRun = False,
    expect: options.Expect = None,
    quiet: options.Quiet = False,
    as_json: Json = False,
) -> None:
    """Book a reservation for each date of a rule. Options override what the file says."""
    reservation = asked | set_aside
    if file is None and not (
        first and rrule and "duration" in asked and request_options.asks_for_something(asked)
    ):
        raise bad_input("Give --first, --rrule, --duration and what to book, or a series with --file.")
    flags = stated(
        first=options.instant(first),
        timezone=timezone,
        rrule=rrule,
        except_=left_out,
        on_conflict=skip and "skip",
        reservation=reservation,
    )
    request = files.overlaid(files.read_mapping(file), flags)
    with terminal.progress("Booking"):
        series = client.series.create(
            request, idempotency_key=idempotency_key, dry_run=dry_run, expect=expect
        )
    terminal.show(series, as_json, terminal.say_id if quiet else _describe)
    if series.skipped and quiet:
        terminal.note(f"Skipped {units.count(len(series.skipped), 'date')}; `berth series show` says why.")
    if dry_run:
        terminal.note_preview(series)


@commands.command("list")
@connected
def list_series(
    client: Client,
    filters: options.Filters,
    everything: options.Everything = False,
    open_to: options.OpenFor = None,
    as_json: Json = False,
) -> None:
    """List the series that have dates to come."""
    newest_first = client.series.list(**filters, open_to=open_to, state=None if everything else "active")
    terminal.show_list(list(newest_first)[::-1], as_json, _row, "No series.")


@commands.command()
@connected
def show(client: Client, series_id: Id, as_json: Json = False) -> None:
    """Show a series, and each date as it now stands."""
    terminal.show(client.series.get(series_id), as_json, _describe)


@commands.command()
@connected
def release(
    client: Client,
    series_id: Id,
    dry_run: options.DryRun = False,
    expect: options.Expect = None,
    as_json: Json = False,
) -> None:
    """Release the occurrences that have not begun."""
    series = client.series.release(series_id, dry_run=dry_run, expect=expect)
    terminal.show_change(series, as_json, _describe, dry_run)


def _row(series: Document) -> terminal.Row:
    return {
        "ID": series["id"],
        "NAME": series["name"] or "",
        "STATE": terminal.state(series["state"]),
        "FROM": units.instant(series["start"]),
        "UNTIL": units.instant(series["end"]),
        "TENANT": units.owner(series),
        "RULE": series["rrule"],
    }


def _describe(series: Series) -> None:
    terminal.details(
        {
            "Series": series.id,
            "Name": series.name,
            "State": terminal.state(series.state),
            "Pool": series.pool,
            "Tenant": units.owner(series),
            "Open to": ", ".join(series.open_to or ()),
            "Rule": f"{series.rrule} from {series.first} in {series.timezone}",
            "Except": units.some(series["except"]),
            "Dates": f"{len(series.occurrences):,} booked, {len(series.skipped):,} skipped",
        }
    )
    booked: list[list[terminal.Piece]] = [
        [
            units.instant(each["start"]),
            units.instant(each["end"]),
            terminal.state(each.state or ""),
            each.id or "",
        ]
        for each in series.occurrences
    ]
    skipped = [[units.instant(each["start"]), each.problem.detail] for each in series.skipped]
    terminal.excerpt(("START", "END", "STATE", "RESERVATION"), booked, _MOST_DATES)
    terminal.excerpt(("SKIPPED", "WHY"), skipped, _MOST_DATES)
