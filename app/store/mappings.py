"""Which table holds each kind of record, and how a record becomes a row."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import msgspec
from sqlalchemy import ColumnElement, Table, false

from app.records.access import Tenant, Token
from app.records.banks import Bank, Slice
from app.records.base import Record
from app.records.cluster import Node, Pool, PoolWorkload
from app.records.dags import Dag, Task
from app.records.idempotency import IdempotencyRecord
from app.records.reservations import Reservation
from app.records.usage import Meter, MeterReading
from app.store import tables

R = TypeVar("R", bound=Record)
_encode = msgspec.json.Encoder().encode


class TableMapping(Generic[R]):
    def __init__(
        self,
        record_type: type[R],
        table: Table,
        filters: Callable[[R], tuple[object, ...]] = lambda _: (),
        live: ColumnElement[bool] | None = None,
    ) -> None:
        self.record_type = record_type
        self.table = table
        self.live = table.c.retired_ms.is_(None) if live is None else live
        """The rows that are read into memory at start-up."""
        self.decode: Callable[[str], R] = msgspec.json.Decoder(record_type).decode
        self._filters = filters

    def row(self, record: R) -> tuple[object, ...]:
        return record.key, _encode(record).decode(), record.retired_ms, *self._filters(record)


def words(texts: Iterable[str]) -> str:
    """Texts as a column in which `words([text])` is found only where that whole text stands."""
    return f" {' '.join([quote(text, safe='') for text in texts])} "


def label_words(labels: Mapping[str, str]) -> str:
    return words([f"{key}={value}" for key, value in labels.items()]) if labels else ""


def _reservation_filters(record: Reservation) -> tuple[object, ...]:
    nodes = words({placement.node for placement in record.placements})
    return (
        record.pool,
        record.tenant,
        record.state,
        record.request.name,
        label_words(record.request.labels),
        nodes,
    )


def _dag_filters(record: Dag) -> tuple[object, ...]:
    state = record.state if record.admitting_until_ms is None else None
    return record.pool, record.tenant, state, record.options.name, label_words(record.options.labels), None


def _task_filters(record: Task) -> tuple[object, ...]:
    return record.dag, record.turn, record.state, words({placement.node for placement in record.placements})


_IN_LOADING_ORDER: tuple[TableMapping[Any], ...] = (
    TableMapping(Pool, tables.pools),
    TableMapping(PoolWorkload, tables.workloads),
    TableMapping(Node, tables.nodes),
    TableMapping(Tenant, tables.tenants),
    TableMapping(Token, tables.tokens),
    TableMapping(Reservation, tables.reservations, _reservation_filters),
    TableMapping(Dag, tables.dags, _dag_filters),
    TableMapping(Task, tables.tasks, _task_filters),
    TableMapping(Bank, tables.banks),
    TableMapping(Slice, tables.slices),
    TableMapping(Meter, tables.meters),
    TableMapping(MeterReading, tables.readings, lambda record: (record.meter, record.at_ms), live=false()),
    TableMapping(IdempotencyRecord, tables.receipts),
)
MAPPINGS = {mapping.record_type.KIND: mapping for mapping in _IN_LOADING_ORDER}
