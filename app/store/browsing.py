"""Searching, counting and sorting bookings, and reading the history of one subject, for people to browse."""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, func, or_, select

from app.ledger.names import natural_key
from app.records.base import Event
from app.store import journal, queries, tables
from app.store.mappings import MAPPINGS, R, words

SortKey = Literal["name", "state", "tenant", "start", "end"]
MOST_SORTED = 200_000
"""Sorting reads every match, so it looks no further back than this many."""
_EVENTS_OF_A_CHANGE = 20_000
"""What a change to nodes did is looked for among this many events after it."""


class Search(NamedTuple):
    wanted: queries.BookingFilter
    text: str = ""
    """A part of the name, the user or the id, or the start of a label's value, in any letter case."""
    degraded: bool = False
    sort: SortKey | None = None
    """Newest first without one."""
    descending: bool = False


def bookings(
    connection: Connection, record_type: type[R], search: Search, offset: int, limit: int
) -> tuple[list[R], int]:
    """One page of the reservations or DAGs that match, and how many match."""
    table = MAPPINGS[record_type.KIND].table
    conditions = _conditions(connection, table, search)
    total = connection.scalar(select(func.count()).select_from(table).where(*conditions)) or 0
    newest = select(table.c.key).where(*conditions).order_by(table.c.key.desc())
    if search.sort is None:
        keys = list(connection.scalars(newest.offset(offset).limit(limit)))
    elif search.sort == "name":
        rows = connection.execute(newest.add_columns(table.c.name).limit(MOST_SORTED)).all()
        ordered = sorted(rows, key=lambda row: natural_key(row[1] or row[0]), reverse=search.descending)
        keys = [row[0] for row in ordered[offset : offset + limit]]
    else:
        value = _sort_value(connection, table, search.sort).label("value")
        recent = newest.add_columns(value).limit(MOST_SORTED).subquery()
        order = recent.c.value.desc() if search.descending else recent.c.value.asc()
        page = select(recent.c.key).order_by(order.nulls_last(), recent.c.key.desc())
        keys = list(connection.scalars(page.offset(offset).limit(limit)))
    found = journal.read(connection, record_type, keys)
    return [found[key] for key in keys if key in found], total


def _conditions(connection: Connection, table: Table, search: Search) -> list[ColumnElement[bool]]:
    conditions = queries.conditions(table, search.wanted)
    if search.text:
        label = words([search.text if "=" in search.text else f"={search.text}"]).strip()
        parts = (_has(table.c[name], search.text) for name in ("name", "user", "key"))
        conditions.append(or_(*parts, _has(table.c.labels, label)))
    if search.degraded:
        flag = "blocked" if table is tables.dags else "degraded"
        conditions.append(table.c.retired_ms.is_(None))  # what has ended lacks nothing, and is not parsed
        conditions.append(queries.as_json(connection, table.c.document)[flag].as_boolean())
    return conditions


def _has(column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    """SQLite, and PostgreSQL with no locale, know the case of ASCII letters only."""
    if text.isascii():
        return column.icontains(text, autoescape=True)
    spellings = (map(re.escape, sorted({letter, letter.lower(), letter.upper()})) for letter in text)
    return column.regexp_match("".join(f"(?:{'|'.join(options)})" for options in spellings))


def _sort_value(connection: Connection, table: Table, sort: SortKey) -> ColumnElement[Any]:
    if sort in ("start", "end"):
        document = queries.as_json(connection, table.c.document)
        edge: ColumnElement[float] = document["window", int(sort == "end")].as_float()
        return func.coalesce(table.c.retired_ms, edge) if sort == "end" else edge
    return table.c[sort]


def latest_events(connection: Connection, wanted: queries.EventFilter, limit: int) -> list[Event]:
    query = select(tables.events).where(*queries.event_conditions(connection, wanted))
    return [
        Event(*row) for row in connection.execute(query.order_by(tables.events.c.cursor.desc()).limit(limit))
    ]


def events_naming(
    connection: Connection, wanted: queries.EventFilter, quoted_name: str, changes: Sequence[int]
) -> list[Event]:
    """Those that followed the events at the cursors `changes`, and whose data has this JSON string."""
    columns = tables.events.c
    query = select(tables.events).where(
        or_(*(columns.cursor.between(cursor, cursor + _EVENTS_OF_A_CHANGE) for cursor in changes)),
        columns.data.contains(quoted_name, autoescape=True),
        *queries.event_conditions(connection, wanted),
    )
    return [Event(*row) for row in connection.execute(query.order_by(columns.cursor))]
