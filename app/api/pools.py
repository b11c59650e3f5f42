"""Routes for pools."""

import asyncio
import time
from functools import partial
from typing import Annotated

from fastapi import Path, Query

from app.api import preconditions
from app.api.call import Call, Json
from app.api.paging import DEFAULT_LIMIT, Cursor, Limit, page_by_key
from app.api.preconditions import IfMatch, IfNoneMatch, tagged
from app.api.routing import READERS, Router
from app.api.schemas.etags import etag_of
from app.api.schemas.fields import Instant, Name
from app.api.schemas.pools import Availability, AvailabilityStep, Pool, PoolInput, PoolPage, show_pool
from app.engine.transaction import Transaction
from app.errors import InvalidRequestError
from app.ledger.amounts import Amounts, to_numbers
from app.ledger.model import Window
from app.ledger.readings import availability
from app.ledger.times import FOREVER, format_instant, instant_or_none
from app.service import pools

_BUSY_MS = 100
_PAUSE_FACTOR = 6
"""While others commit, a page is held back in proportion to its work, so its reader cannot crowd them."""

router = Router("Pools")
PoolName = Annotated[Name, Path(description="The pool's name.")]


@router.put("/pools/{name}", also={201: "Created."}, conflicts=["in_use"])
async def put_pool(
    call: Call, name: PoolName, pool: PoolInput, if_match: IfMatch = None, if_none_match: IfNoneMatch = None
) -> Json[Pool]:
    """Create a pool or replace its policy. A changed quantum applies to new bookings."""

    def decide(tx: Transaction) -> tuple[bool, Pool]:
        old = pools.policies(tx).get(name)
        preconditions.check(call, etag_of(old) if old else None)
        return pools.put(tx, name, pool.to_policy(old)), show_pool(tx, name)

    is_new, reply = await call.run(decide)
    return tagged(reply, 201 if is_new else 200)


@router.get("/pools", READERS)
async def list_pools(call: Call, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None) -> Json[PoolPage]:
    """List the pools."""

    return await call.reply(lambda tx: page_by_key(pools.policies(tx), cursor, limit, partial(show_pool, tx)))


@router.get("/pools/{name}", READERS)
async def get_pool(call: Call, name: PoolName) -> Json[Pool]:
    """Read a pool, with its capacity and what is free now."""
    return tagged(await call.run(lambda tx: show_pool(tx, name)))


@router.delete("/pools/{name}", conflicts=["in_use"])
async def delete_pool(call: Call, name: PoolName, if_match: IfMatch = None) -> Json[Pool]:
    """Delete a pool that has no nodes and no bookings."""

    def decide(tx: Transaction) -> Pool:
        reply = show_pool(tx, name)
        preconditions.check(call, reply["etag"])
        pools.delete(tx, name)
        return reply

    return await call.reply(decide)


@router.get("/pools/{name}/availability", READERS)
async def get_availability(
    call: Call,
    name: PoolName,
    start: Annotated[Instant | None, Query(description="Now by default, and at the earliest.")] = None,
    end: Annotated[Instant | None, Query(description="Open-ended by default.")] = None,
    limit: Limit = 1000,
    cursor: Annotated[Instant | None, Query(description="The `next` of the page before.")] = None,
) -> Json[Availability]:
    """Read what the pool has free, as steps over time."""

    def look(tx: Transaction) -> tuple[list[tuple[int, Amounts]], float]:
        window = Window(max(cursor or start or 0, tx.now_ms), FOREVER if end is None else end)
        if window.end_ms <= window.start_ms:
            raise InvalidRequestError.at("end", "give an end after the start, and after now")
        began = time.thread_time()
        steps = availability(tx.ledger(name), window, limit + 1)
        is_busy = tx.now_ms - tx.state.head.time_ms < _BUSY_MS
        return steps, (time.thread_time() - began) * _PAUSE_FACTOR * is_busy

    steps, pause_seconds = await call.run(look)
    await asyncio.sleep(pause_seconds)
    starts = [format_instant(start_ms) for start_ms, _ in steps]
    items = [
        AvailabilityStep(start=begins, end=ends, free=to_numbers(free.items()))
        for (_, free), begins, ends in zip(
            steps[:limit], starts, [*starts[1:], instant_or_none(end)], strict=False
        )
    ]
    return Json(Availability(items=items, next=starts[limit] if len(steps) > limit else None))
