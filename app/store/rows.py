"""Writing a batch's rows in few statements, so that no Python runs while the database takes them.

SQLite takes a table's rows as one list of values. PostgreSQL takes them as one JSON array, and the arrays of
all tables and the new head in one statement, which is one round trip.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

import msgspec
from sqlalchemy import (
    Connection,
    Delete,
    Dialect,
    Insert,
    Select,
    Table,
    Text,
    bindparam,
    cast,
    column,
    func,
    literal_column,
    select,
    text,
)
from sqlalchemy.dialects import postgresql, sqlite

from app.records.base import Head
from app.store import tables

T = TypeVar("T")
_ROWS_AN_ARRAY = 10_000
_ROWS_A_LIST = 256
_NEW_HEAD = [f"new_{name}" for name in Head._fields]
_SET_HEAD = tables.head.update().values(dict(zip(tables.head.c, map(bindparam, _NEW_HEAD), strict=True)))


class _Write(NamedTuple):
    table: Table
    deletes: bool

    @property
    def parameter(self) -> str:
        return f"{self.table.name}_{'deleted' if self.deletes else 'rows'}"


class RowWriter:
    """No row may be given twice, since the writes of one statement run in no fixed order."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._pending: dict[_Write, str] = {}

    def upsert(self, table: Table, rows: Iterable[Sequence[object]]) -> None:
        self._add(_Write(table, deletes=False), rows)

    def delete(self, table: Table, keys: Sequence[str]) -> None:
        self._add(_Write(table, deletes=True), zip(keys))

    def finish(self, head: Head) -> None:
        """Send what is still pending, and the new head."""
        values: dict[str, object] = dict(zip(_NEW_HEAD, head, strict=True))
        values |= {write.parameter: array for write, array in self._pending.items()}
        dialect = self._connection.dialect
        statement = _set_head_with(tuple(self._pending), dialect)
        self._connection.exec_driver_sql(statement, tuple(head) if dialect.positional else values)

    def _add(self, write: _Write, rows: Iterable[Sequence[object]]) -> None:
        connection = self._connection
        if connection.dialect.name == "sqlite":
            for some in batches(rows, _ROWS_A_LIST):
                # Null rows fill it up to a power of two, so that few statements are ever prepared.
                length, width = 1 << (len(some) - 1).bit_length(), len(some[0])
                values = (*chain.from_iterable(some), *[None] * ((length - len(some)) * width))
                connection.exec_driver_sql(_from_list(write, length, width), values)
            return
        for some in batches(rows, _ROWS_AN_ARRAY):
            array = msgspec.json.encode(some).decode()
            if len(some) < _ROWS_AN_ARRAY:
                self._pending[write] = array
            else:
                connection.execute(_from_array(write), {write.parameter: array})


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


@lru_cache(maxsize=256)
def _set_head_with(writes: tuple[_Write, ...], dialect: Dialect) -> str:
    """As text, since SQLAlchemy takes longer to find so large a statement in its cache than to send it."""
    statement = _SET_HEAD.add_cte(*(_from_array(write).cte(write.parameter) for write in writes))
    return str(statement.compile(dialect=dialect))


@cache
def _from_list(write: _Write, length: int, width: int) -> str:
    values = ",".join([f"({','.join('?' * width)})"] * length)
    rows = select(*(column(f"column{number + 1}", Text) for number in range(width)))
    rows = rows.select_from(text(f"(VALUES {values})")).where(text("column1 IS NOT NULL"))
    return str(_statement(write, sqlite.insert(write.table), rows).compile(dialect=sqlite.dialect()))


@cache
def _from_array(write: _Write) -> Insert | Delete:
    array = cast(bindparam(write.parameter, type_=Text), postgresql.JSONB)
    row = func.jsonb_array_elements(array).table_valued("value").c.value
    values = [cast(row.op("->>")(literal_column(str(at))), one.type) for at, one in enumerate(write.table.c)]
    return _statement(write, postgresql.insert(write.table), select(*values[: 1 if write.deletes else None]))


def _statement(
    write: _Write, insert: sqlite.Insert | postgresql.Insert, rows: "Select[*tuple[Any, ...]]"
) -> Insert | Delete:
    table = write.table
    if write.deletes:
        return table.delete().where(table.c.key.in_(rows))
    insert = insert.from_select(table.c.keys(), rows)
    if "key" not in table.c:
        return insert
    updates = {one.name: insert.excluded[one.name] for one in table.c if not one.primary_key}
    return insert.on_conflict_do_update(index_elements=["key"], set_=updates)
