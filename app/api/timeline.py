"""A pool's timeline, a few rows at a time: the nodes that match, and the holds on each."""

import asyncio
import heapq
from collections.abc import Callable

import numpy as np
from pydantic import BaseModel, Field

from app.api.call import Call
from app.api.schemas.fields import Instant
from app.api.schemas.summaries import Timeline, TimelineRow, show_span
from app.engine.transaction import Transaction
from app.errors import InvalidRequestError
from app.ledger.gauges import Gauges
from app.ledger.ledger import Ledger
from app.ledger.model import NodeSpec, Window
from app.ledger.times import DAY, format_instant
from app.service import summaries

_SPANS_A_ROW = 200
_POINTS_A_ROW = 96


class TimelineQuery(BaseModel):
    start: Instant | None = Field(None, description="Now by default.")
    end: Instant | None = Field(None, description="A day after the start by default.")
    search: str = Field(
        "",
        max_length=1024,
        description="Only nodes with this label as `key=value`, or with this in their name or a label.",
    )
    node: str | None = Field(None, description="Only this node.")
    tenant: str | None = Field(None, description="Only this tenant's holds, and the nodes that have some.")
    offset: int = Field(0, ge=0, lt=2**31, description="How many matching nodes to skip.")
    limit: int = Field(50, ge=1, le=200, description="The most nodes to return.")


async def read_timeline(call: Call, pool: str, query: TimelineQuery) -> Timeline:
    return await asyncio.to_thread(await call.run(lambda tx: _look(tx, tx.ledger(pool), query)))


def _window(now_ms: int, query: TimelineQuery) -> Window:
    start_ms = now_ms if query.start is None else query.start
    if query.end is None:
        return Window.lasting(start_ms, DAY)
    if query.end <= start_ms:
        raise InvalidRequestError.at("end", "give an end after the start")
    return Window(start_ms, query.end)


def _matches(spec: NodeSpec, text: str) -> bool:
    labels = [f"{key}={value}".casefold() for key, value in spec.labels.items()]
    if "=" in text[1:-1]:
        return text in labels
    return any(text in one for one in (spec.name.casefold(), *labels))


def _choose(ledger: Ledger, window: Window, query: TimelineQuery) -> list[int]:
    fleet, columns = ledger.fleet, ledger.fleet.index.natural_order
    if query.node is not None:
        columns = [fleet.columns[query.node]] if query.node in fleet.columns else []
    if text := query.search.casefold():
        columns = [column for column in columns if _matches(fleet.specs[column], text)]

    def has_tenant(column: int) -> bool:
        holds = map(ledger.holds.__getitem__, ledger.owners_on(fleet.specs[column].name))
        return any(hold.tenant == query.tenant and hold.window.overlaps(window) for hold in holds)

    return list(filter(has_tenant, columns)) if query.tenant else columns


def _look(tx: Transaction, ledger: Ledger, query: TimelineQuery) -> Callable[[], Timeline]:
    """Copies what the page's rows need. The result draws them, on any thread."""
    tenants, now_ms, name_of = tx.caller.visible(query.tenant or None), tx.now_ms, summaries.namer(tx)
    window = _window(now_ms, query)
    chosen = _choose(ledger, window, query) if tx.caller.sees(query.tenant or tx.caller.tenant) else []
    columns, start_ms = chosen[query.offset : query.offset + query.limit], max(window.start_ms, now_ms)
    gauges = Gauges(ledger, np.array(columns, np.int64), Window(start_ms, max(window.end_ms, start_ms + 1)))
    rows = [
        (spec := ledger.fleet.specs[column], summaries.holds_on(tx, ledger, spec.name), peaks)
        for column, peaks in zip(columns, gauges.node_peaks(_POINTS_A_ROW), strict=True)
    ]

    def shape() -> Timeline:
        items = []
        for spec, holds, peaks in rows:
            seen = [
                (hold, holder)
                for hold, holder in holds
                if hold.window.overlaps(window) and (tenants is None or hold.tenant in tenants)
            ]
            earliest = heapq.nsmallest(_SPANS_A_ROW, seen, lambda one: (one[0].window, one[1].owner))
            spans = [show_span(holder, name_of(holder), hold, spec) for hold, holder in earliest]
            omitted = len(seen) - len(spans)
            items.append(
                TimelineRow(node=spec.name, state=spec.state, spans=spans, omitted=omitted, peaks=peaks)
            )
        return {"now": format_instant(now_ms), "total": len(chosen), "items": items}

    return shape
