"""`berth series`."""

from typing import Annotated

from berth import units
from berth.cli import files, options, request_options, terminal
from berth.cli.connection import ClientCommands
from berth.cli.exits import bad_input
from berth.cli.options import Id, Json, option, stated
from berth.cli.overlays import overlaid
from berth.cli.previews import NOT_BOOKED, Preview
from berth.client import Client
from berth.models import Series
from berth.replies import Document

commands = ClientCommands(help="Book the same thing on many dates.")
_MOST_DATES = 50


@commands.add()
def create(
    client: Client,
    asked: request_options.Request,
    scope: request_options.Scope,
    file: Annotated[
        str | None, option("FILE", "A series in YAML or JSON; - is stdin.", "--file", "-f")
    ] = None,
    first: Annotated[
        str | None, option("TIME", "When the rule begins, on the zone's clock: 2027-03-02T09:00.")
    ] = None,
    timezone: Annotated[str | None, option("ZONE", "Such as Europe/Berlin; or else UTC.")] = None,
    rrule: Annotated[str | None, option("RULE", "Such as 'FREQ=WEEKLY;BYDAY=TU;COUNT=14'.")] = None,
    left_out: Annotated[list[str] | None, option("DATE", "Leave this out. Repeatable.", "--except")] = None,
    skip: Annotated[
        bool, options.flag("Book the dates that fit, rather than all or none.", "--skip")
    ] = False,
    idempotency_key: options.IdempotencyKey = None,
    quiet: options.Quiet = False,
    *,
    preview: Preview,
) -> None:
    """Book a reservation for each date of a rule. Options override what the file says."""
    is_whole = first and rrule and "duration" in asked and request_options.asks_for_something(asked)
    if file is None and not is_whole:
        raise bad_input("Give --first, --rrule, --duration and what to book, or a series with --file.")
    flags = stated(
        first=options.instant(first),
        timezone=timezone,
        rrule=rrule,
        except_=left_out,
        on_conflict=skip and "skip",
        reservation=asked | scope,
    )
    request = overlaid(files.read_mapping(file), flags)
    with terminal.progress("Booking"):
        series = client.series.create(request, idempotency_key=idempotency_key, **preview.query)
    preview.show(series, terminal.say_id if quiet else _describe, NOT_BOOKED)
    if series.skipped and quiet:
        terminal.note(f"Skipped {units.count(len(series.skipped), 'date')}; `berth series show` says why.")


@commands.add("list")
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


@commands.add()
def show(client: Client, series_id: Id, as_json: Json = False) -> None:
    """Show a series, and each date as it now stands."""
    terminal.show(client.series.get(series_id), as_json, _describe)


@commands.add()
def release(client: Client, series_id: Id, preview: Preview) -> None:
    """Release the occurrences that have not begun."""
    preview.show(client.series.release(series_id, **preview.query), _describe)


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
