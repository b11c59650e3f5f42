"""Routes that sum up a pool. What reads all of one does so on a snapshot, off the writer."""

import asyncio
from itertools import islice
from operator import attrgetter
from typing import Annotated

import numpy as np
from fastapi import Query

from app.api.attention import read_attention
from app.api.call import Call, Json
from app.api.paging import DEFAULT_LIMIT, Cursor, Limit, cut
from app.api.pools import PoolName
from app.api.routing import READERS, Router
from app.api.schemas.fields import PositiveDuration
from app.api.schemas.reservations import show_reservation
from app.api.schemas.summaries import Attention, NodeSummary, NodeSummaryPage, PoolLoad, QueueFront, Timeline
from app.api.timeline import TimelineQuery, read_timeline
from app.engine.transaction import Transaction
from app.ledger.amounts import to_numbers
from app.ledger.gauges import Gauges, overcommitted
from app.ledger.ledger import Ledger
from app.ledger.model import Window
from app.ledger.times import DAY, format_instant
from app.service.queue_status import QueueReport

router = Router("Summaries")


@router.get("/summaries/attention", READERS)
async def get_attention(call: Call, limit: Limit = DEFAULT_LIMIT) -> Json[Attention]:
    """Count what is under way, and list what is down, overcommitted, degraded, overdue, late or draining."""

    return Json(await read_attention(call, limit))


@router.get("/summaries/pools/{name}/load", READERS)
async def get_pool_load(
    call: Call,
    name: PoolName,
    duration: Annotated[
        PositiveDuration | None, Query(description="How far ahead; 3 days by default.")
    ] = None,
    points: Annotated[int, Query(ge=1, le=1000, description="Into how many parts to cut that time.")] = 144,
) -> Json[PoolLoad]:
    """Read how full the pool is now, and at most in each part of the time ahead."""

    def copy(tx: Transaction) -> Ledger:
        tx.check_horizon("duration", tx.now_ms + (duration or 0))
        return tx.ledger(name).snapshot()

    def shape(ledger: Ledger) -> PoolLoad:
        gauges = Gauges(ledger, ledger.fleet.index.order, Window.lasting(ledger.now_ms, duration or 3 * DAY))
        held, offline = gauges.total_shares()
        start, end = map(format_instant, gauges.window)
        return {
            "start": start,
            "end": end,
            "held": held,
            "offline": offline,
            "peaks": gauges.total_peaks(points),
            "highest": {
                resource: {"share": share, "at": format_instant(at_ms)}
                for resource, (at_ms, share) in gauges.highest().items()
            },
        }

    return Json(await asyncio.to_thread(shape, await call.run(copy)))


@router.get("/summaries/pools/{name}/nodes", READERS)
async def list_node_summaries(
    call: Call, name: PoolName, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Json[NodeSummaryPage]:
    """List the pool's nodes, with how full each of them and each GPU card is now."""

    def show(tx: Transaction) -> NodeSummaryPage:
        ledger = tx.ledger(name)
        specs, following = cut(
            list(islice(ledger.fleet.index.after(cursor), limit + 1)), limit, attrgetter("name")
        )
        columns = np.array([ledger.fleet.columns[spec.name] for spec in specs], np.int64)
        gauges = Gauges(ledger, columns, Window.lasting(ledger.now_ms, 1))
        short = set(overcommitted(ledger, columns))
        items = [
            NodeSummary(
                name=spec.name,
                state=spec.state,
                overcommitted=spec.name in short,
                labels=spec.labels,
                capacity=to_numbers(spec.capacity.items()),
                held=held,
                cards=cards,
                unusable_cards=[index for index, card in enumerate(spec.cards or ()) if not card.usable],
            )
            for spec, held, cards in zip(specs, gauges.node_shares(), gauges.card_shares(), strict=True)
        ]
        return {"items": items, "next": following}

    return await call.reply(show)


@router.get("/summaries/pools/{name}/queue", READERS)
async def get_queue_front(
    call: Call,
    name: PoolName,
    limit: Annotated[int, Query(ge=1, le=100, description="The most to return.")] = 10,
) -> Json[QueueFront]:
    """List the caller's queued reservations that are nearest to the front."""

    def show(tx: Transaction) -> QueueFront:
        report = QueueReport(tx)
        seen = (waiting for waiting in report.in_order(name) if tx.caller.sees(waiting.tenant))
        return {"items": [show_reservation(tx, waiting, report) for waiting in islice(seen, limit)]}

    return await call.reply(show)


@router.get("/summaries/pools/{name}/timeline", READERS)
async def get_timeline(
    call: Call, name: PoolName, query: Annotated[TimelineQuery, Query()]
) -> Json[Timeline]:
    """Read nodes against time: the reservations and DAG tasks that each holds, and how full it is."""
    return Json(await read_timeline(call, name, query))
