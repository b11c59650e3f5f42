"""A pool's timeline, a few rows at a time: choose the nodes, copy out their holds, and shape them."""

import asyncio
import heapq
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from app.api.call import Call
from app.api.schemas.fields import Instant
from app.api.schemas.summaries import Timeline, TimelineRow, show_span
from app.engine.transaction import Transaction
from app.errors import InvalidRequestError
from app.ledger.gauges import Gauges
from app.ledger.ledger import Owner
from app.ledger.model import Hold, NodeSpec, Window
from app.ledger.times import DAY, format_instant
from app.records.dags import Dag, Task
from app.records.reservations import Reservation

_SPANS_A_ROW = 200
_POINTS_A_ROW = 96


class TimelineQuery(BaseModel):
    start: Instant | None = Field(None, description="Now by default.")
    end: Instant | None = Field(None, description="A day after the start by default.")
    search: str = Field(
        "",
        max_length=1024,
        description="Only nodes with this text in their name, or in a label as `key=value`.",
    )
    node: str | None = Field(None, description="Only this node.")
    tenant: str | None = Field(None, description="Only this tenant's holds, and the nodes that have some.")
    offset: int = Field(0, ge=0, lt=2**31, description="How many matching nodes to skip.")
    limit: int = Field(50, ge=1, le=200, description="The most nodes to return.")


class _Rows(NamedTuple):
    """Copies of the writer's dictionaries, whose values are immutable."""

    now_ms: int
    specs: list[NodeSpec]
    owners: list[list[Owner]]
    holds: dict[Owner, Hold]
    reservations: dict[str, Reservation]
    tasks: dict[str, Task]
    dags: dict[str, Dag]
    gauges: Gauges

    def booking(self, owner: Owner) -> tuple[Reservation | Task, str | None]:
        """What a hold belongs to, and its name."""
        kind, key = owner
        if kind == Task.KIND:
            return self.tasks[key], self.dags[self.tasks[key].dag].options.name
        return self.reservations[key], self.reservations[key].request.name or self.reservations[key].bank


async def read_timeline(call: Call, pool: str, query: TimelineQuery) -> Timeline:
    def survey(tx: Transaction) -> tuple[Window, list[NodeSpec], list[Hold]]:
        ledger = tx.ledger(pool)
        holds = list(ledger.holds.values()) if query.tenant and tx.caller.sees(query.tenant) else []
        return _window(tx, query), list(ledger.fleet.specs.values()), holds

    window, specs, holds = await call.run(survey)
    names = await asyncio.to_thread(_choose, specs, holds, window, query)
    rows = await call.run(lambda tx: _copy(tx, pool, names[query.offset :][: query.limit], window))
    items = await asyncio.to_thread(_shape, rows, window, call.caller.scope or query.tenant)
    return {"now": format_instant(rows.now_ms), "total": len(names), "items": items}


def _window(tx: Transaction, query: TimelineQuery) -> Window:
    start_ms = tx.now_ms if query.start is None else query.start
    if query.end is None:
        return Window.lasting(start_ms, DAY)
    if query.end <= start_ms:
        raise InvalidRequestError.at("end", "give an end after the start")
    return Window(start_ms, query.end)


def _choose(specs: list[NodeSpec], holds: list[Hold], window: Window, query: TimelineQuery) -> list[str]:
    if text := query.search.casefold():
        specs = [
            spec
            for spec in specs
            if text in spec.name.casefold()
            or any(text in f"{key}={value}".casefold() for key, value in spec.labels.items())
        ]
    names = {spec.name for spec in specs if query.node in (None, spec.name)}
    if query.tenant:
        names &= {
            placement.node
            for hold in holds
            if hold.tenant == query.tenant and hold.window.overlaps(window)
            for placement in hold.placements
        }
    return sorted(names)


def _copy(tx: Transaction, pool: str, names: list[str], window: Window) -> _Rows:
    ledger = tx.ledger(pool)
    columns = [ledger.fleet.columns[name] for name in names if name in ledger.fleet.columns]
    specs = [ledger.fleet.specs[column] for column in columns]
    start_ms = max(window.start_ms, tx.now_ms)
    return _Rows(
        tx.now_ms,
        specs,
        [list(ledger.owners_on(spec.name)) for spec in specs],
        ledger.holds.copy(),
        tx.state.reservations.copy(),
        tx.state.all(Task).copy(),
        tx.state.all(Dag).copy(),
        Gauges(ledger, np.array(columns, np.int64), Window(start_ms, max(window.end_ms, start_ms + 1))),
    )


def _shape(rows: _Rows, window: Window, tenant: str | None) -> list[TimelineRow]:
    items = []
    for spec, owners, peaks in zip(
        rows.specs, rows.owners, rows.gauges.node_peaks(_POINTS_A_ROW), strict=True
    ):
        seen = [
            (hold.window, owner)
            for owner in owners
            if (hold := rows.holds[owner]).window.overlaps(window) and (not tenant or hold.tenant == tenant)
        ]
        spans = [
            show_span(*rows.booking(owner), rows.holds[owner], spec)
            for _, owner in heapq.nsmallest(_SPANS_A_ROW, seen)
        ]
        omitted = len(seen) - len(spans)
        items.append(TimelineRow(node=spec.name, state=spec.state, spans=spans, omitted=omitted, peaks=peaks))
    return items
