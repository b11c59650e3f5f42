"""Writing a batch's rows in few statements.

A table's rows travel as one JSON array, so no Python runs while the database takes them. PostgreSQL takes
the arrays of all tables and the new head in one statement, which is one round trip.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Delete,
    Dialect,
    Insert,
    Table,
    Text,
    bindparam,
    cast,
    func,
    literal_column,
    select,
    true,
)
from sqlalchemy.dialects import postgresql, sqlite

from app.records.base import Head
from app.store import tables

T = TypeVar("T")
_ROWS_AN_ARRAY = 10_000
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
        self._dialect = connection.dialect.name
        self._pending: dict[_Write, str] = {}

    def upsert(self, table: Table, rows: Iterable[Sequence[object]]) -> None:
        self._add(_Write(table, deletes=False), rows)

    def delete(self, table: Table, keys: Sequence[str]) -> None:
        if keys:
            self._add(_Write(table, deletes=True), zip(keys))

    def finish(self, head: Head) -> None:
        """Send what is still pending, and the new head."""
        values: dict[str, object] = dict(zip(_NEW_HEAD, head, strict=True))
        if self._pending:
            values |= {write.parameter: array for write, array in self._pending.items()}
            statement = _set_head_with(tuple(self._pending), self._connection.dialect)
            self._connection.exec_driver_sql(statement, values)
        else:
            self._connection.execute(_SET_HEAD, values)

    def _add(self, write: _Write, rows: Iterable[Sequence[object]]) -> None:
        for some in batches(rows, _ROWS_AN_ARRAY):
            array = msgspec.json.encode(some).decode()
            if self._dialect == "postgresql" and len(some) < _ROWS_AN_ARRAY:
                self._pending[write] = array
            else:
                self._connection.execute(_statement(write, self._dialect), {write.parameter: array})


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


@lru_cache(maxsize=256)
def _set_head_with(writes: tuple[_Write, ...], dialect: Dialect) -> str:
    """As text, since SQLAlchemy takes longer to find so large a statement in its cache than to send it."""
    statement = _SET_HEAD.add_cte(*(_statement(write, dialect.name).cte(write.parameter) for write in writes))
    return str(statement.compile(dialect=dialect))


@cache
def _statement(write: _Write, dialect: str) -> Insert | Delete:
    table, array = write.table, bindparam(write.parameter, type_=Text)
    positions = range(len(table.c))
    values: list[ColumnElement[Any]]
    insert: sqlite.Insert | postgresql.Insert
    if dialect == "sqlite":
        insert, row = sqlite.insert(table), func.json_each(array).table_valued("value").c.value
        values = [func.json_extract(row, literal_column(f"'$[{position}]'")) for position in positions]
    else:
        insert = postgresql.insert(table)
        row = func.jsonb_array_elements(cast(array, postgresql.JSONB)).table_valued("value").c.value
        values = [cast(row.op("->>")(literal_column(str(p))), table.c[p].type) for p in positions]
    if write.deletes:
        return table.delete().where(table.c.key.in_(select(values[0])))
    insert = insert.from_select(table.c.keys(), select(*values).where(true()))
    if "key" not in table.c:
        return insert
    updates = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
    return insert.on_conflict_do_update(index_elements=["key"], set_=updates)
