"""The writer's statements: read what is live or what changed, and write a batch."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import msgspec
from sqlalchemy import Connection, select

from app.records.base import Event, Head, Record
from app.store import tables
from app.store.mappings import MAPPINGS, R
from app.store.rows import RowWriter, batches

Address = tuple[str, str]
"""A record's kind and key."""

_KEYS_A_STATEMENT = 5_000
_DOCUMENTS_A_FETCH = 1_000
_TRIAL_BYTES = 256 * 1024
_decode_logged = msgspec.json.Decoder(tuple[int, dict[str, list[str]]]).decode
"""A row of the change log: its commit's time, and the keys that it changed by kind."""
_HEAD = select(tables.head)


def read_head(connection: Connection) -> Head:
    return Head(*connection.execute(_HEAD).one())


def read_live(connection: Connection) -> tuple[Head, list[Record]]:
    """The head and every live record, in loading order."""
    head, records = read_head(connection), list[Record]()
    for mapping in MAPPINGS.values():
        documents = connection.scalars(select(mapping.table.c.document).where(mapping.live))
        for some in documents.partitions(_DOCUMENTS_A_FETCH):
            records += map(mapping.decode, some)
    return head, records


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
        for some in batches(keys, _KEYS_A_STATEMENT)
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
    written: dict[str, list[Record]] = defaultdict(list)
    deleted: dict[str, list[str]] = defaultdict(list)
    for (kind, key), record in records.items():
        if record is None:
            deleted[kind].append(key)
        else:
            written[kind].append(record)
    rows = RowWriter(connection)
    for kind in sorted(written):
        rows.upsert(MAPPINGS[kind].table, map(MAPPINGS[kind].row, written[kind]))
    for kind in sorted(deleted):
        rows.delete(MAPPINGS[kind].table, deleted[kind])
    rows.upsert(tables.events, events)
    keys: dict[str, list[str]] = defaultdict(list)
    for kind, key in shared:
        keys[kind].append(key)
    rows.upsert(tables.changes, [(head.revision, msgspec.json.encode((head.time_ms, keys)).decode())])
    rows.finish(head)


def try_room(connection: Connection) -> None:
    """Write a batch's worth and take it back. A full disk may still take a commit of the head alone."""
    connection.execute(
        tables.changes.insert(), {"revision": -1, "records": secrets.token_hex(_TRIAL_BYTES // 2)}
    )
    connection.execute(tables.changes.delete().where(tables.changes.c.revision == -1))
