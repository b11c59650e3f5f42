"""The usage report, as JSON and as CSV."""

import csv
import io
import re
from typing import NotRequired, cast

from typing_extensions import TypedDict

from app.api.schemas.fields import InstantText, Numbers
from app.api.schemas.tenants import to_hours
from app.ledger.amounts import Amounts, to_number
from app.ledger.model import Window
from app.ledger.times import SECOND, format_instant
from app.records.usage import Metered
from app.service.usage import Grouping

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


def show_entry(
    group: Metered, groupings: list[Grouping], interval: Window | None, used: Amounts
) -> UsageEntry:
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


def to_csv(entries: list[UsageEntry], details: list[str], *, readable: bool) -> str:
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
