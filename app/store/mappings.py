"""Which table holds each kind of record, and how a record becomes a row."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import msgspec
from sqlalchemy import ColumnElement, Table, false

from app.records.access import Tenant, Token
from app.records.banks import Bank, Slice
from app.records.base import Record
from app.records.cluster import Node, Pool, PoolWorkload
from app.records.dags import Dag, Task, TaskKind
from app.records.idempotency import IdempotencyRecord
from app.records.reservations import Reservation
from app.records.series import Series
from app.records.usage import Meter, MeterReading
from app.store import tables

R = TypeVar("R", bound=Record)
Filters = dict[str, object]
"""The values of a row's columns that queries filter on, by name. One that is left out is null."""
_NEEDS_NO_QUOTING = re.compile(r"[A-Za-z0-9_.-]*")
_encode = msgspec.json.Encoder().encode


class TableMapping(Generic[R]):
    def __init__(
        self,
        record_type: type[R],
        table: Table,
        filters: Callable[[R], Filters] = lambda _: {},
        live: ColumnElement[bool] | None = None,
    ) -> None:
        self.record_type = record_type
        self.table = table
        self.live = table.c.retired_ms.is_(None) if live is None else live
        """The rows that are read into memory at start-up."""
        self.decode: Callable[[str], R] = msgspec.json.Decoder(record_type).decode
        self._filters = filters
        self._filter_names = table.c.keys()[3:]

    def row(self, record: R) -> tuple[object, ...]:
        filters = map(self._filters(record).get, self._filter_names)
        return record.key, _encode(record).decode(), record.retired_ms, *filters


@lru_cache(maxsize=16_384)
def _word(text: str) -> str:
    return text if _NEEDS_NO_QUOTING.fullmatch(text) else quote(text, safe="")


def words(texts: Iterable[str]) -> str:
    """Texts as a column in which `words([text])` is found only where that whole text stands."""
    return f" {' '.join(map(_word, texts))} "


def label_words(labels: Mapping[str, str]) -> str:
    return words([f"{key}={value}" for key, value in labels.items()]) if labels else ""


def _reservation_filters(record: Reservation) -> Filters:
    request = record.request
    return {
        "pool": record.pool,
        "tenant": record.tenant,
        "user": request.gang.user,
        "state": record.state,
        "name": request.name,
        "labels": label_words(request.labels),
        "nodes": words({placement.node for placement in record.placements}),
        "within": request.within and request.within.parent,
        "series": request.series,
    }


def _staged_filters(record: Series | Dag) -> Filters:
    asked = record.request if isinstance(record, Series) else record.options
    return {
        "pool": record.pool,
        "tenant": record.tenant,
        "user": record.user,
        "state": None if record.is_staged else record.state,
        "name": asked.name,
        "labels": label_words(asked.labels),
        "within": record.within and record.within.parent,
    }


def _task_filters(record: Task) -> Filters:
    nodes = words({placement.node for placement in record.placements})
    return {"dag": record.dag, "turn": record.ordinal, "state": record.state, "nodes": nodes}


def _reading_filters(record: MeterReading) -> Filters:
    return {"meter": record.meter, "at_ms": record.at_ms}


_IN_LOADING_ORDER: tuple[TableMapping[Any], ...] = (
    TableMapping(Pool, tables.pools),
    TableMapping(PoolWorkload, tables.workloads),
    TableMapping(Node, tables.nodes),
    TableMapping(Tenant, tables.tenants),
    TableMapping(Token, tables.tokens),
    TableMapping(Reservation, tables.reservations, _reservation_filters),
    TableMapping(Series, tables.series, _staged_filters),
    TableMapping(Dag, tables.dags, _staged_filters),
    TableMapping(Task, tables.tasks, _task_filters),
    TableMapping(TaskKind, tables.task_kinds),
    TableMapping(Bank, tables.banks),
    TableMapping(Slice, tables.slices),
    TableMapping(Meter, tables.meters),
    TableMapping(MeterReading, tables.readings, _reading_filters, live=false()),
    TableMapping(IdempotencyRecord, tables.receipts),
)
MAPPINGS = {mapping.record_type.KIND: mapping for mapping in _IN_LOADING_ORDER}
