"""How much was used in a span of time, from the meters."""

from collections import defaultdict
from collections.abc import Collection
from itertools import pairwise
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from app.engine.caller import Caller
from app.engine.transaction import Transaction
from app.engine.writer import Writer
from app.errors import InvalidRequestError
from app.ledger.amounts import Amounts, add_to
from app.ledger.model import Window
from app.ledger.periods import periods_in
from app.ledger.times import DAY
from app.records.usage import Meter, Metered
from app.store import readings

Grouping = Literal["user", "project", "model"]
Interval = Literal["day", "month"]
Entry = tuple[Metered, Window, Amounts]
"""What a group used in an interval, in base units times milliseconds."""
GROUPINGS: tuple[Grouping, ...] = ("user", "project", "model")
_MOST_INTERVALS = 4_000
_MOST_ENTRIES = 500_000


class Query(NamedTuple):
    start_ms: int | None
    end_ms: int | None
    tenant: str | None
    pool: str | None
    by: Collection[Grouping]
    interval: Interval | None
    resources: Collection[str] = ()
    beneath: bool = False
    """Whether the tenants beneath `tenant` are listed too."""
    rollup: bool = False
    """Whether each tenant's entries count all beneath it."""


class Report(NamedTuple):
    span: Window
    """It ends now at the latest."""
    entries: list[Entry]
    """Each group and interval that used anything, in order."""
    deleted_tenants: list[str]


class _Reading(NamedTuple):
    now_ms: int
    totals: list[Meter]
    """Of the pools that the caller reaches. A meter counts only if its total is here."""
    meters: list[Meter]
    lineages: dict[str, tuple[str, ...]]
    """Each metered tenant, last, and those above it. A deleted one stays where it was."""
    deleted: list[str]


async def report(writer: Writer, caller: Caller, query: Query) -> Report:
    reading = await writer.read(lambda tx: _read(tx, with_details=bool(query.by)), caller)
    end_ms = reading.now_ms if query.end_ms is None else min(query.end_ms, reading.now_ms)
    span = Window(min(query.start_ms or 0, end_ms), end_ms)
    entries = await writer.query(lambda connection: _entries(connection, reading, span, caller, query))
    return Report(span, entries, list(filter(caller.sees, reading.deleted)))


def _read(tx: Transaction, *, with_details: bool) -> _Reading:
    state = tx.state
    totals: list[Meter] = [
        state.usage.total(tenant, pool, tx.now_ms)
        for tenant, pool in state.usage.totals
        if tx.caller.reaches(pool)
    ]
    lineages = {
        one.tenant: (*state.tenant_tree.path(one.payer), *([one.tenant] if one.heir else []))
        for one in totals
    }
    meters = list(state.meters.values()) if with_details else totals
    return _Reading(tx.now_ms, totals, meters, lineages, sorted(lineages.keys() - state.tenants.keys()))


def _listed_as(lineage: tuple[str, ...], caller: Caller, query: Query) -> list[str]:
    """The tenants in whose entries the use of the lineage's last counts."""
    return [
        name
        for depth, name in enumerate(lineage, 1)
        if (query.rollup or depth == len(lineage))
        and caller.sees(name)
        and (query.tenant in (None, name) or (query.beneath and query.tenant in lineage[:depth]))
    ]


def _entries(
    connection: Connection, reading: _Reading, span: Window, caller: Caller, query: Query
) -> list[Entry]:
    listed = {tenant: _listed_as(lineage, caller, query) for tenant, lineage in reading.lineages.items()}
    wanted_totals = {
        (one.tenant, one.pool): one
        for one in reading.totals
        if listed[one.tenant] and query.pool in (None, one.pool)
    }
    edges_ms = _edges(connection, list(wanted_totals.values()), span, query.interval)
    used: dict[tuple[Metered, Window], Amounts] = defaultdict(dict)
    for meter in reading.meters:
        is_idle = meter.at_ms <= span.start_ms and not meter.level
        if is_idle or (meter.tenant, meter.pool) not in wanted_totals:
            continue
        # A department's member learns how much its teams used, and not who or for what.
        details = {name: getattr(meter, name) for name in query.by if caller.sees(meter.tenant)}
        totals = readings.totals_by_day(connection, meter, edges_ms)
        for window, (before, after) in zip(pairwise(edges_ms), pairwise(totals), strict=True):
            wanted = (name for name in after if not query.resources or name in query.resources)
            if more := {name: n for name in wanted if (n := after[name] - before.get(name, 0))}:
                for tenant in listed[meter.tenant]:
                    add_to(used[Metered(tenant, meter.pool, **details), Window(*window)], more)
        if len(used) > _MOST_ENTRIES:
            raise InvalidRequestError.at("by", f"a report has at most {_MOST_ENTRIES:,} entries; narrow it")
    in_order = sorted(used, key=lambda key: ([(name is not None, name) for name in key[0]], key[1]))
    return [(*key, dict(sorted(used[key].items()))) for key in in_order]


def _edges(connection: Connection, totals: list[Meter], span: Window, interval: Interval | None) -> list[int]:
    """The span's ends, and between them the start of each interval since anything was first used."""
    first_ms = readings.first_ms(connection, totals) if interval else None
    if first_ms is None:
        return list(span)
    within = Window(max(span.start_ms, first_ms), span.end_ms)
    if interval == "day":
        starts_ms = list(range(within.start_ms // DAY * DAY, within.end_ms, DAY))
    else:
        starts_ms = [month.start_ms for month in periods_in("month", within)]
    if len(starts_ms) > _MOST_INTERVALS:
        raise InvalidRequestError.at(
            "start", f"a report has at most {_MOST_INTERVALS:,} intervals; narrow it"
        )
    return [max(start_ms, span.start_ms) for start_ms in starts_ms or [span.start_ms]] + [span.end_ms]
