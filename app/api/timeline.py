"""A pool's timeline, a few rows at a time: the nodes that match, and the holds on each."""

import asyncio
import heapq

import numpy as np
from pydantic import BaseModel, Field

from app.api.call import Call
from app.api.schemas.fields import Instant
from app.api.schemas.summaries import Timeline, TimelineRow, show_span
from app.engine.caller import Caller
from app.errors import InvalidRequestError
from app.ledger.gauges import Gauges
from app.ledger.ledger import Ledger
from app.ledger.model import NodeSpec, Window
from app.ledger.names import natural_key
from app.ledger.times import DAY, format_instant
from app.service import pools, summaries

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
    ledger, live = await call.run(lambda tx: (pools.snapshot(tx, pool), summaries.bookings(tx)))
    return await asyncio.to_thread(_shape, ledger, live, query, call.caller)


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


def _choose(ledger: Ledger, window: Window, query: TimelineQuery) -> list[str]:
    specs = list(ledger.fleet.specs.values())
    if text := query.search.casefold():
        specs = [spec for spec in specs if _matches(spec, text)]
    names = {spec.name for spec in specs if query.node in (None, spec.name)}
    if query.tenant:
        names &= {
            placement.node
            for hold in ledger.holds.values()
            if hold.tenant == query.tenant and hold.window.overlaps(window)
            for placement in hold.placements
        }
    return sorted(names, key=natural_key)


def _shape(ledger: Ledger, live: summaries.Bookings, query: TimelineQuery, caller: Caller) -> Timeline:
    tenants = caller.visible(query.tenant or None)
    window = _window(ledger.now_ms, query)
    names = _choose(ledger, window, query) if caller.sees(query.tenant or caller.tenant) else []
    columns = [ledger.fleet.columns[name] for name in names[query.offset :][: query.limit]]
    start_ms = max(window.start_ms, ledger.now_ms)
    gauges = Gauges(ledger, np.array(columns, np.int64), Window(start_ms, max(window.end_ms, start_ms + 1)))
    items = []
    for column, peaks in zip(columns, gauges.node_peaks(_POINTS_A_ROW), strict=True):
        spec = ledger.fleet.specs[column]
        seen = [
            (hold.window, owner)
            for owner in ledger.owners_on(spec.name)
            if (hold := ledger.holds[owner]).window.overlaps(window)
            and (tenants is None or hold.tenant in tenants)
        ]
        spans = [
            show_span(*live.owning(owner), ledger.holds[owner], spec)
            for _, owner in heapq.nsmallest(_SPANS_A_ROW, seen)
        ]
        omitted = len(seen) - len(spans)
        items.append(TimelineRow(node=spec.name, state=spec.state, spans=spans, omitted=omitted, peaks=peaks))
    return {"now": format_instant(ledger.now_ms), "total": len(names), "items": items}
