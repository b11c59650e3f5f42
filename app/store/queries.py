"""Reads of history, which memory does not hold. They run on a snapshot, off the writer."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import JSON, ColumnElement, Connection, Table, case, cast, func, or_, select, type_coerce

from app.records.base import Event
from app.records.dags import Task
from app.store import tables
from app.store.mappings import MAPPINGS, R, label_words, words

FINAL_STATES = frozenset(("released", "expired", "preempted", "succeeded", "failed", "cancelled", "ended"))


class BookingFilter(NamedTuple):
    pool: str | None = None
    tenants: Collection[str] | None = None
    name: str | None = None
    node: str | None = None
    states: Sequence[str] = ()
    labels: Mapping[str, str] = {}
    user: str | None = None
    within: str | None = None
    """A parent, or a series of them."""
    series: str | None = None
    ids: Collection[str] | None = None
    pools: Collection[str] | None = None


def bookings(
    connection: Connection,
    record_type: type[R],
    wanted: BookingFilter,
    cursor: str | None,
    limit: int,
    newest_first: bool,
) -> list[R]:
    """Reservations, series or DAGs in order of arrival, from after the id `cursor`."""
    mapping = MAPPINGS[record_type.KIND]
    key = mapping.table.c.key
    query = select(mapping.table.c.document).where(*conditions(mapping.table, wanted))
    if cursor is not None:
        query = query.where(key < cursor if newest_first else key > cursor)
    query = query.order_by(key.desc() if newest_first else key).limit(limit)
    return [mapping.decode(document) for document in connection.scalars(query)]


def conditions(table: Table, wanted: BookingFilter) -> list[ColumnElement[bool]]:
    columns = table.c
    exact = {name: getattr(wanted, name) for name in ("pool", "name", "user", "series")}
    found = [columns[name] == value for name, value in exact.items() if value is not None]
    if wanted.within is not None:
        parents = tables.reservations.alias().c
        named = select(parents.key).where(or_(parents.key == wanted.within, parents.series == wanted.within))
        found.append(columns["within"].in_(named))
    if wanted.ids is not None:
        found.append(columns.key.in_(list(wanted.ids)))
    if wanted.pools is not None:
        found.append(columns.pool.in_(list(wanted.pools)))
    if wanted.tenants is not None:
        found.append(columns.tenant.in_(list(wanted.tenants)))
    for key, value in wanted.labels.items():
        found.append(columns.labels.contains(label_words({key: value}), autoescape=True))
    if wanted.states:
        found.append(columns.state.in_(wanted.states))
        if FINAL_STATES.isdisjoint(wanted.states):
            found.append(columns.retired_ms.is_(None))  # indexed, so history is not scanned
    if table is tables.reservations:
        series = tables.series.c
        staged = select(series.key).where(series.retired_ms.is_(None), series.state.is_(None))
        found.append(or_(columns.series.is_(None), columns.series.not_in(staged)))
    else:
        found.append(columns.state.is_not(None))  # one that is still being admitted has none
    if wanted.node is not None and table is tables.dags:
        on_node = tables.tasks.c.nodes.contains(words([wanted.node]), autoescape=True)
        found.append(select(1).where(tables.tasks.c.dag == columns.key, on_node).exists())
    elif wanted.node is not None:
        found.append(columns.nodes.contains(words([wanted.node]), autoescape=True))
    return found


def tasks(
    connection: Connection,
    dag: str,
    states: Sequence[str] = (),
    after_ordinal: int = -1,
    limit: int | None = None,
) -> list[Task]:
    """A DAG's tasks in the order of its admitted plan."""
    columns = tables.tasks.c
    query = select(columns.document).where(columns.dag == dag, columns.turn > after_ordinal)
    if states:
        query = query.where(columns.state.in_(states))
    return list(
        map(MAPPINGS[Task.KIND].decode, connection.scalars(query.order_by(columns.turn).limit(limit)))
    )


class EventFilter(NamedTuple):
    tenants: Collection[str] | None = None
    """Only what these tenants may see."""
    type: str | None = None
    """A whole type, or the noun before its dot."""
    subject: str | None = None
    user: str | None = None
    pools: Collection[str] | None = None
    """Only what happened in these pools, or to a tenant."""


def events(connection: Connection, wanted: EventFilter, cursor: int, limit: int) -> tuple[list[Event], int]:
    """The events after a cursor, and the cursor from which to go on."""
    columns = tables.events.c
    query = select(tables.events).where(columns.cursor > cursor, *event_conditions(connection, wanted))
    found = [Event(*row) for row in connection.execute(query.order_by(columns.cursor).limit(limit))]
    return found, found[-1].cursor if len(found) == limit else max(cursor, last_event(connection))


def event_conditions(connection: Connection, wanted: EventFilter) -> list[ColumnElement[bool]]:
    columns = tables.events.c
    exact = {"subject": wanted.subject, "user": wanted.user}
    found = [columns[name] == value for name, value in exact.items() if value is not None]
    if wanted.tenants is not None:
        found.append(or_(columns.audience.is_(None), columns.audience.in_(list(wanted.tenants))))
    if wanted.type is not None:
        found.append(or_(columns.type == wanted.type, _is_about(wanted.type)))
    if wanted.pools is not None:
        found.append(or_(_is_about("tenant"), _pool_of_event(connection).in_(list(wanted.pools))))
    return found


def _is_about(*nouns: str) -> ColumnElement[bool]:
    return or_(*(tables.events.c.type.startswith(f"{noun}.", autoescape=True) for noun in nouns))


def _pool_of_event(connection: Connection) -> ColumnElement[Any]:
    """A booking never changes its pool. A name can move to another, so its events say theirs. Else null."""
    event = tables.events.c

    def of_booking(table: Table) -> ColumnElement[Any]:
        return select(table.c.pool).where(table.c.key == event.subject).scalar_subquery()

    return case(
        (_is_about("pool"), event.subject),
        (_is_about("reservation"), of_booking(tables.reservations)),
        (_is_about("series"), of_booking(tables.series)),
        (_is_about("dag", "task"), of_booking(tables.dags)),
        else_=as_json(connection, event.data)["pool"].as_string(),
    )


def as_json(connection: Connection, text: ColumnElement[str]) -> ColumnElement[Any]:
    """SQLite reads any text as JSON, and would cast it to a number."""
    return type_coerce(text, JSON) if connection.dialect.name == "sqlite" else cast(text, JSON)


def last_event(connection: Connection) -> int:
    return int(connection.scalar(select(func.max(tables.head.c.last_event))) or 0)
