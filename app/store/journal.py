"""The writer's statements: lock the head, read what changed, write a batch."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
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

from app.records.base import Event, Head, Record
from app.store import tables
from app.store.mappings import MAPPINGS, R

Address = tuple[str, str]
"""A record's kind and key."""

_KEYS_A_STATEMENT = 5_000
_ROWS_A_STATEMENT = 10_000
_TRIAL_BYTES = 256 * 1024
_decode_logged = msgspec.json.Decoder(tuple[int, dict[str, list[str]]]).decode
"""A row of the change log: its commit's time, and the keys that it changed by kind."""
_HEAD = select(tables.head)
_LOCKED_HEAD = _HEAD.with_for_update()
_UPDATE_HEAD = tables.head.update()


def lock_head(connection: Connection) -> Head:
    return Head(*connection.execute(_LOCKED_HEAD).one())


def read_head(connection: Connection) -> Head:
    return Head(*connection.execute(_HEAD).one())


def read_live(connection: Connection) -> tuple[Head, Iterator[Record]]:
    """The head and every live record. The rows are fetched at once, and decoded as they are taken."""
    head = read_head(connection)
    documents = [
        (mapping, connection.scalars(select(mapping.table.c.document).where(mapping.live)).all())
        for mapping in MAPPINGS.values()
    ]
    return head, (mapping.decode(document) for mapping, texts in documents for document in texts)


def read_changes(connection: Connection, after: Head, head: Head) -> dict[Address, Record | None] | None:
    """The records that commits since a head wrote or deleted.

    None if the log does not hold that head: it is too old or, after a restore, of another history.
    """
    log = tables.changes.c
    since = select(log.records).where(log.revision >= after.revision).order_by(log.revision)
    logged = [_decode_logged(text) for text in connection.scalars(since).all()]
    if not 1 < len(logged) == head.revision - after.revision + 1 or logged[0][0] != after.time_ms:
        return None
    keys: dict[str, dict[str, None]] = {kind: {} for kind in MAPPINGS}
    for _, by_kind in logged[1:]:
        for kind, changed in by_kind.items():
            keys[kind] |= dict.fromkeys(changed)
    records: dict[Address, Record | None] = {}
    for kind, changed_keys in keys.items():
        found = read(connection, MAPPINGS[kind].record_type, changed_keys)
        records |= {(kind, key): found.get(key) for key in changed_keys}
    return records


def read(connection: Connection, record_type: type[R], keys: Iterable[str]) -> dict[str, R]:
    mapping = MAPPINGS[record_type.KIND]
    columns = mapping.table.c
    return {
        key: mapping.decode(document)
        for some in _batches(keys, _KEYS_A_STATEMENT)
        for key, document in connection.execute(
            select(columns.key, columns.document).where(columns.key.in_(some))
        )
    }


def write(
    connection: Connection,
    head: Head,
    records: Mapping[Address, Record | None],
    shared: Iterable[Address],
    events: Sequence[Event],
) -> None:
    """Write one batch. `shared` are the records that other replicas keep in memory and must read again."""
    by_kind: dict[str, dict[str, Record | None]] = {}
    for (kind, key), record in records.items():
        by_kind.setdefault(kind, {})[key] = record
    for kind, changed in by_kind.items():
        mapping = MAPPINGS[kind]
        _upsert(connection, mapping.table, (mapping.row(record) for record in changed.values() if record))
        for some in _batches((key for key, record in changed.items() if record is None), _KEYS_A_STATEMENT):
            connection.execute(mapping.table.delete().where(mapping.table.c.key.in_(some)))
    _upsert(connection, tables.events, events)
    keys: dict[str, list[str]] = {}
    for kind, key in shared:
        keys.setdefault(kind, []).append(key)
    _upsert(connection, tables.changes, [(head.revision, msgspec.json.encode((head.time_ms, keys)).decode())])
    connection.execute(_UPDATE_HEAD, head._asdict())


def try_room(connection: Connection) -> None:
    """Write a batch's worth and take it back. A full disk may still take a commit of the head alone."""
    _upsert(connection, tables.changes, [(-1, secrets.token_hex(_TRIAL_BYTES // 2))])
    connection.execute(tables.changes.delete().where(tables.changes.c.revision == -1))


def _upsert(connection: Connection, table: Table, rows: Iterable[Sequence[object]]) -> None:
    for some in _batches(rows, _ROWS_A_STATEMENT):
        statement = _upsert_from_json(table, connection.dialect.name)
        connection.execute(statement, {"rows": msgspec.json.encode(some).decode()})


@cache
def _upsert_from_json(table: Table, dialect: str) -> Executable:
    """Rows travel as one JSON array: one round trip, and no Python runs while the database takes them."""
    rows = bindparam("rows", type_=Text)
    positions = range(len(table.c))
    values: list[ColumnElement[Any]]
    insert: sqlite.Insert | postgresql.Insert
    if dialect == "sqlite":
        insert, row = sqlite.insert(table), func.json_each(rows).table_valued("value").c.value
        values = [func.json_extract(row, literal_column(f"'$[{position}]'")) for position in positions]
    else:
        insert = postgresql.insert(table)
        row = func.jsonb_array_elements(cast(rows, postgresql.JSONB)).table_valued("value").c.value
        values = [cast(row.op("->>")(literal_column(str(p))), table.c[p].type) for p in positions]
    insert = insert.from_select(table.c.keys(), select(*values).where(true()))
    if "key" not in table.c:
        return insert
    updates = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
    return insert.on_conflict_do_update(index_elements=["key"], set_=updates)


def _batches(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch
