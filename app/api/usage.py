"""The route that reports usage."""

import asyncio
from typing import Annotated, Literal

from fastapi import Query, Response

from app.api.call import Call, Json
from app.api.paging import OfPool, OfTenant
from app.api.routing import READERS, Router
from app.api.schemas.fields import Instant
from app.api.schemas.usage import Usage, show_entry, to_csv
from app.errors import InvalidRequestError
from app.ledger.times import format_instant
from app.service import usage
from app.service.usage import GROUPINGS, Grouping, Interval

router = Router("Tenants and access")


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
    tenant: OfTenant = None,
    pool: OfPool = None,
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
            show_entry(group, groupings, window if interval else None, used) for group, window, used in rows
        ]
        if as_csv:
            text = to_csv(entries, [*groupings, *(("start", "end") if interval else ())], readable=readable)
            headers = {"Content-Disposition": 'attachment; filename="usage.csv"'}
            return Response(text, media_type="text/csv", headers=headers)
        since, until = map(format_instant, span)
        return Json(Usage(start=since, end=until, items=entries, next=None, deleted_tenants=deleted))

    return await asyncio.to_thread(shape)
