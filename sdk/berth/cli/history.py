"""`berth usage` and `berth events`."""

from itertools import islice
from typing import Annotated

from berth import units
from berth.cli import options, terminal
from berth.cli.exits import bad_input
from berth.cli.options import Json, option
from berth.client import Client
from berth.replies import Document

_LINES_AT_ONCE = 1000
_HOUR_SECONDS = 3600
_DATE_LENGTHS = {"day": len("2027-03-01"), "month": len("2027-03")}
_USAGE_FIELDS = ("tenant", "pool", "user", "project", "model", *_DATE_LENGTHS)


def usage(
    client: Client,
    start: Annotated[str | None, option("TIME", "From then, such as -7d.")] = None,
    end: Annotated[str | None, option("TIME", "Until then; now by default.")] = None,
    tenant: options.OfTenant = None,
    pool: options.InPool = None,
    by: Annotated[list[str] | None, option("FIELD", "Split by user, project or model. Repeatable.")] = None,
    interval: Annotated[str | None, option("UNIT", "Split by day or month, in UTC.")] = None,
    resource: Annotated[list[str] | None, option("NAME", "Only this resource. Repeatable.")] = None,
    beneath: Annotated[bool, options.flag("With --tenant, also list those beneath it.", "--beneath")] = False,
    rollup: Annotated[bool, options.flag("Count in each tenant all beneath it.", "--rollup")] = False,
    readable: Annotated[bool, options.flag("In CSV, give hours, and memory in GiB.", "--readable")] = False,
    as_csv: Annotated[bool, options.flag("Print CSV that is safe in a spreadsheet.", "--csv")] = False,
    as_json: Json = False,
) -> None:
    """Report the resource-hours that each tenant was granted."""
    if as_csv and as_json:
        raise bad_input("Give --csv or --json, not both.")
    fields = [field.strip() for some in by or () for field in some.split(",")]
    span = {"start": options.instant(start), "end": options.instant(end)}
    query = options.stated(**span, tenant=tenant, pool=pool, by=fields, interval=interval)
    query |= options.stated(resource=resource, beneath=beneath, rollup=rollup)
    if as_csv:
        terminal.write_csv(client.usage.csv(**query, readable=readable or None))
    else:
        terminal.show(client.usage.get(**query), as_json, lambda report: _tabulate_usage(report, interval))


def events(
    client: Client,
    follow: Annotated[bool, options.flag("Print events as they happen.", "--follow", "-f")] = False,
    kind: Annotated[str | None, option("TYPE", "Only this type, or noun, such as `node`.", "--type")] = None,
    subject: Annotated[str | None, option("ID", "Only about this id or name.")] = None,
    user: Annotated[str | None, option("NAME", "Only what this user did.")] = None,
    cursor: Annotated[
        str | None, option("CURSOR", "Start after it. By default 0, or `now` with --follow.", "--cursor")
    ] = None,
    as_json: Annotated[bool, options.flag("Print a line of JSON for each event.", "--json")] = False,
) -> None:
    """Print every change, in commit order."""
    query = options.stated(type=kind, subject=subject, user=user, cursor=cursor or None)
    read = client.events.follow(**query) if follow else client.events.list(**query)
    while batch := list(islice(read, 1 if follow else _LINES_AT_ONCE)):
        if as_json:
            for event in batch:
                terminal.write_json(event, indent=None)
        else:
            terminal.write(map(_line, batch))


def _tabulate_usage(report: Document, interval: str | None) -> None:
    entries = report["items"]
    if interval:
        entries = [entry | {interval: entry["start"][: _DATE_LENGTHS[interval]]} for entry in entries]
    fields = [field for field in _USAGE_FIELDS if entries and field in entries[0]]
    names = sorted({name for one in entries for name in one["resource_seconds"]}, key=units.resource_order)
    terminal.table(
        (*map(str.upper, fields), *(f"{name.upper()}-HOURS" for name in names)),
        (
            [entry[field] or "" for field in fields]
            + [_hours(name, entry["resource_seconds"].get(name)) for name in names]
            for entry in entries
        ),
        "Nothing was used.",
    )


def _hours(resource: str, seconds: float | None) -> str:
    return units.amount(resource, seconds / _HOUR_SECONDS) if seconds else ""


def _line(event: Document) -> list[terminal.Piece]:
    style = terminal.STATE_STYLES.get(event["type"].rpartition(".")[2], "")
    return [
        (f"{event['cursor']:>5}  {units.instant(event['time'])}  ", "dim"),
        (f"{event['type']:<21}  ", style),
        event["subject"],
        (f"  by {event['user'] or event['actor']}  {units.pairs(event['data'])}".rstrip(), "dim"),
    ]
