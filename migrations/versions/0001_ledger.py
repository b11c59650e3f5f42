"""The ledger: its head, its logs, and a table for each kind of record."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, Text

revision = "0001"
down_revision = None

_HEAD = ("revision", "time_ms", "last_id", "last_event", "paused_ms", "resumed_ms")


def upgrade() -> None:
    counter = BigInteger().with_variant(Integer, "sqlite")
    head = op.create_table("head", *(Column(name, BigInteger, nullable=False) for name in _HEAD))
    op.bulk_insert(head, [dict.fromkeys(_HEAD, 0)])
    op.create_table(
        "changes",
        Column("revision", counter, primary_key=True, autoincrement=False),
        Column("records", Text, nullable=False),
    )
    op.create_table(
        "events",
        Column("cursor", counter, primary_key=True, autoincrement=False),
        Column("time_ms", BigInteger, nullable=False),
        *(Column(name, Text, nullable=False) for name in ("type", "subject", "actor")),
        Column("audience", Text),
        Column("data", Text, nullable=False),
    )
    op.create_index("events_subject", "events", ["subject", "cursor"])

    for name in ("pools", "workloads", "nodes", "tenants", "tokens", "banks", "slices", "receipts", "meters"):
        _create_records(name)
    for name in ("reservations", "dags"):
        filters = ("pool", "tenant", "state", "name", "labels", "nodes")
        _create_records(name, *(Column(column, Text) for column in filters))
        op.create_index(f"{name}_tenant", name, ["tenant", "key"])
    _create_records(
        "tasks", Column("dag", Text), Column("turn", BigInteger), Column("state", Text), Column("nodes", Text)
    )
    op.create_index("tasks_dag", "tasks", ["dag", "turn"])
    op.create_index("tasks_state", "tasks", ["dag", "state", "turn"])
    _create_records("readings", Column("meter", Text), Column("at_ms", BigInteger))
    op.create_index("readings_meter", "readings", ["meter", "at_ms"])


def _create_records(name: str, *filters: Column[Any]) -> None:
    op.create_table(
        name,
        Column("key", Text, primary_key=True),
        Column("document", Text, nullable=False),
        Column("retired_ms", BigInteger),
        *filters,
    )
    op.create_index(f"{name}_retired", name, ["retired_ms"])
