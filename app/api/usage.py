"""The usage report, as JSON and as CSV."""

import asyncio
import csv
import io
import re
from typing import Annotated, Literal, NotRequired, cast

from fastapi import Query, Response
from typing_extensions import TypedDict

from app.api.call import Call, Json
from app.api.routing import READERS, Router
from app.api.schemas.fields import Instant, InstantText, Numbers
from app.api.schemas.tenants import to_hours
from app.errors import InvalidRequestError
from app.ledger.amounts import Amounts, to_number
from app.ledger.model import Window
from app.ledger.times import SECOND, format_instant
from app.records.usage import Metered
from app.service import usage
from app.service.usage import GROUPINGS, Grouping, Interval

router = Router("Tenants and access")
_UNITS = dict.fromkeys(("memory", "gpu_memory"), (2**30, "GiB h"))
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+@-])")


class UsageEntry(TypedDict):
    """What one tenant used of one pool, or one part of that. Only with `rollup` do its children count."""

    tenant: str
    """The tenant's name."""
    pool: str
    """The pool's name."""
    user: NotRequired[str | None]
    """With `by=user`. Null for work that had none."""
    project: NotRequired[str | None]
    """With `by=project`: the booking's label `project`."""
    model: NotRequired[str | None]
    """With `by=model`: the card's `model`, or else the node's label of that name."""
    start: NotRequired[InstantText]
    """With `interval`: where the day or month begins, or the span if that is later."""
    end: NotRequired[InstantText]
    """With `interval`: where it ends, or the span if that is sooner."""
    resource_seconds: Numbers
    """What was granted, in the unit of a bare number, times the seconds for which it was active."""
    resource_hours: Numbers
    """The same in hours, as budgets are."""


class Usage(TypedDict):
    """Usage in a span of time."""

    start: InstantText
    """The span's start."""
    end: InstantText
    """The span's end, which is now at the latest."""
    items: list[UsageEntry]
    """By tenant, pool, user, project, model and time."""
    next: None
    """The report is never paged."""
    deleted_tenants: list[str]
    """The tenants that have ever used anything, and no longer exist."""


@router.get(
    "/usage",
    READERS,
    response_model=Usage,
    responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}},
)
async def get_usage(
    call: Call,
    start: Annotated[Instant | None, Query(description="From the beginning by default.")] = None,
    end: Annotated[Instant | None, Query(description="Now by default, and at the latest.")] = None,
    tenant: Annotated[str | None, Query(description="Only this tenant's.")] = None,
    pool: Annotated[str | None, Query(description="Only in this pool.")] = None,
    by: Annotated[list[Grouping] | None, Query(description="Split entries by this. Repeatable.")] = None,
    interval: Annotated[Interval | None, Query(description="Split entries by time, in UTC.")] = None,
    resource: Annotated[list[str] | None, Query(description="Only this resource. Repeatable.")] = None,
    beneath: Annotated[bool, Query(description="With `tenant`: also list those beneath it.")] = False,
    rollup: Annotated[
        bool, Query(description="Count in each tenant's entries all beneath it, so that they overlap.")
    ] = False,
    readable: Annotated[
        bool, Query(description="In CSV, give `hours` and their `unit`, with memory in GiB, for seconds.")
    ] = False,
    format: Annotated[
        Literal["json", "csv"] | None, Query(description="By the Accept header by default.")
    ] = None,
) -> Response:
    """Report what each tenant that the caller may see has used of each pool."""
    if start is not None and end is not None and end < start:
        raise InvalidRequestError.at("end", "give an end after the start")
    groupings = [grouping for grouping in GROUPINGS if grouping in (by or ())]
    as_csv = format == "csv" or (format is None and "text/csv" in call.headers.get("accept", ""))
    wanted = usage.Query(start, end, tenant, pool, groupings, interval, resource or (), beneath, rollup)
    span, rows, deleted = await usage.report(call.writer, call.caller, wanted)

    def shape() -> Response:
        entries = [
            _entry(group, groupings, window if interval else None, used) for group, window, used in rows
        ]
        if as_csv:
            text = _as_csv(entries, [*groupings, *(("start", "end") if interval else ())], readable=readable)
            headers = {"Content-Disposition": 'attachment; filename="usage.csv"'}
            return Response(text, media_type="text/csv", headers=headers)
        since, until = map(format_instant, span)
        return Json(Usage(start=since, end=until, items=entries, next=None, deleted_tenants=deleted))

    return await asyncio.to_thread(shape)


def _entry(group: Metered, groupings: list[Grouping], interval: Window | None, used: Amounts) -> UsageEntry:
    details: dict[str, str | None] = {grouping: getattr(group, grouping) for grouping in groupings}
    if interval is not None:
        details |= {"start": format_instant(interval.start_ms), "end": format_instant(interval.end_ms)}
    entry = {
        "tenant": group.tenant,
        "pool": group.pool,
        **details,
        "resource_seconds": {name: to_number(name, amount) / SECOND for name, amount in used.items()},
        "resource_hours": {name: to_hours(name, amount) for name, amount in used.items()},
    }
    return cast(UsageEntry, entry)


def _as_csv(entries: list[UsageEntry], details: list[str], *, readable: bool) -> str:
    """With no details it has four columns, which programs read by position."""
    text, names = io.StringIO(), ("tenant", "pool", *details)
    writer = csv.writer(text)
    figures = ("hours", "unit") if readable else ("resource_seconds", "resource_hours")[: 2 if details else 1]
    writer.writerow((*names, "resource", *figures))
    for entry in entries:
        cells = [_as_text(str(entry.get(name) or "")) for name in names]
        for resource, seconds in entry["resource_seconds"].items():
            hours, (size, unit) = entry["resource_hours"][resource], _UNITS.get(resource, (1, "h"))
            values = (f"{hours / size:.6f}", unit) if readable else (f"{seconds:.3f}", f"{hours:.6f}")
            writer.writerow((*cells, _as_text(resource), *values[: len(figures)]))
    return text.getvalue()


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from reading a name as a formula, even one that splits cells at semicolons."""
    return _FORMULA.sub(r"\1'", cell)
