"""The usage report, as JSON and as CSV."""

import csv
import io
import re
from typing import Annotated, Literal

from fastapi import Query, Response
from sqlalchemy import Connection
from typing_extensions import TypedDict

from app.api.call import Call, Json
from app.api.guard import READERS, guarded_router
from app.api.schemas.descriptions import documented
from app.api.schemas.fields import Instant, InstantText, Numbers
from app.errors import InvalidRequestError
from app.ledger.amounts import to_number
from app.ledger.times import SECOND, format_instant
from app.service import usage

router = guarded_router("Tenants and access")
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+@-])")


@documented
class UsageEntry(TypedDict):
    """What one tenant used of one pool."""

    tenant: str
    """The tenant's name."""
    pool: str
    """The pool's name."""
    resource_seconds: Numbers
    """What was granted, in the unit of a bare number, times the seconds for which it was active."""


@documented
class Usage(TypedDict):
    """Usage in a span of time."""

    start: InstantText
    """The span's start."""
    end: InstantText
    """The span's end, which is now at the latest."""
    items: list[UsageEntry]
    """By tenant and pool."""
    next: None
    """The report is never paged."""


@router.get(
    "/usage",
    response_model=Usage,
    responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}},
    openapi_extra=READERS,
)
async def get_usage(
    call: Call,
    start: Annotated[Instant | None, Query(description="From the beginning by default.")] = None,
    end: Annotated[Instant | None, Query(description="Now by default, and at the latest.")] = None,
    tenant: Annotated[str | None, Query(description="Only this tenant's.")] = None,
    pool: Annotated[str | None, Query(description="Only in this pool.")] = None,
    format: Annotated[
        Literal["json", "csv"] | None, Query(description="By the Accept header by default.")
    ] = None,
) -> Response:
    """Report resource-seconds for each tenant and pool that the caller may see."""
    if start is not None and end is not None and end < start:
        raise InvalidRequestError.at("end", "give an end after the start")
    now_ms, meters = await call.run(lambda tx: (tx.now_ms, sorted(tx.state.meters.items())))
    end_ms = now_ms if end is None else min(end, now_ms)
    start_ms = min(start or 0, end_ms)

    def measure(connection: Connection) -> list[UsageEntry]:
        return [
            {
                "tenant": m.tenant,
                "pool": m.pool,
                "resource_seconds": {r: to_number(r, n) / SECOND for r, n in used.items()},
            }
            for _, m in meters
            if call.caller.sees(m.tenant) and tenant in (None, m.tenant) and pool in (None, m.pool)
            if (used := usage.used_between(connection, m, start_ms, end_ms))
        ]

    entries = await call.writer.query(measure)
    if format == "csv" or (format is None and "text/csv" in call.headers.get("accept", "")):
        headers = {"Content-Disposition": 'attachment; filename="usage.csv"'}
        return Response(_as_csv(entries), media_type="text/csv", headers=headers)
    return Json(Usage(start=format_instant(start_ms), end=format_instant(end_ms), items=entries, next=None))


def _as_csv(entries: list[UsageEntry]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(("tenant", "pool", "resource", "resource_seconds"))
    for entry in entries:
        for resource, seconds in entry["resource_seconds"].items():
            writer.writerow((*map(_as_text, (entry["tenant"], entry["pool"], resource)), f"{seconds:.3f}"))
    return text.getvalue()


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from reading a name as a formula, even one that splits cells at semicolons."""
    return _FORMULA.sub(r"\1'", cell)
