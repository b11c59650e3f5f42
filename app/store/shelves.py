"""Which table holds each kind of record, and how a record becomes a row."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import msgspec
from sqlalchemy import ColumnElement, Table, false

from app.store import tables
from app.store.records.access import Tenant, Token
from app.store.records.banks import Bank, Slice
from app.store.records.base import Record
from app.store.records.cluster import Node, Pool, PoolWorkload
from app.store.records.dags import Dag, Task
from app.store.records.receipts import Receipt
from app.store.records.reservations import Reservation
from app.store.records.usage import Meter, MeterReading

R = TypeVar("R", bound=Record)
_encode = msgspec.json.Encoder().encode


class Shelf(Generic[R]):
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
    return record.pool, record.tenant, record.state, record.ask.name, label_words(record.ask.labels), nodes


def _dag_filters(record: Dag) -> tuple[object, ...]:
    state = record.state if record.admitting_until_ms is None else None
    return record.pool, record.tenant, state, record.ask.name, label_words(record.ask.labels), None


def _task_filters(record: Task) -> tuple[object, ...]:
    return record.dag, record.turn, record.state, words({placement.node for placement in record.placements})


_IN_LOADING_ORDER: tuple[Shelf[Any], ...] = (
    Shelf(Pool, tables.pools),
    Shelf(PoolWorkload, tables.workloads),
    Shelf(Node, tables.nodes),
    Shelf(Tenant, tables.tenants),
    Shelf(Token, tables.tokens),
    Shelf(Reservation, tables.reservations, _reservation_filters),
    Shelf(Dag, tables.dags, _dag_filters),
    Shelf(Task, tables.tasks, _task_filters),
    Shelf(Bank, tables.banks),
    Shelf(Slice, tables.slices),
    Shelf(Meter, tables.meters),
    Shelf(MeterReading, tables.readings, lambda record: (record.meter, record.at_ms), live=false()),
    Shelf(Receipt, tables.receipts),
)
SHELVES = {shelf.record_type.KIND: shelf for shelf in _IN_LOADING_ORDER}
