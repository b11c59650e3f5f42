"""New kinds of record and new list filters. Replicas of format 0001 can no longer write."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text, column

revision = "0002"
down_revision = "0001"

_RECORD_TABLES: tuple[str, ...] = ("task_kinds",)
_SPARSE_FILTERS = {"reservations": ("user", "within", "series"), "dags": ("user", "within")}


def upgrade() -> None:
    # Older replicas may still be serving. Stop their writers first, and then lock the tables in the order
    # in which their readers do, so that nobody deadlocks.
    if op.get_bind().dialect.name == "postgresql":
        op.execute("LOCK TABLE head IN EXCLUSIVE MODE")
    op.add_column("events", Column("user", Text))
    op.alter_column("head", "revision", new_column_name="revision_0002")
    for table, names in _SPARSE_FILTERS.items():
        for name in names:
            _add_sparse_filter(table, name)
    for table in _RECORD_TABLES:
        _create_records(table)
    _create_records("series", "pool", "tenant", "state", "name", "labels", "nodes")
    op.create_index("series_tenant", "series", ["tenant", "key"])
    _add_sparse_filter("series", "user")


def _add_sparse_filter(table: str, name: str) -> None:
    op.add_column(table, Column(name, Text))
    is_set = column(name).is_not(None)
    op.create_index(f"{table}_{name}", table, [name, "key"], sqlite_where=is_set, postgresql_where=is_set)


def _create_records(name: str, *filters: str) -> None:
    op.create_table(
        name,
        Column("key", Text, primary_key=True),
        Column("document", Text, nullable=False),
        Column("retired_ms", BigInteger),
        *(Column(text, Text) for text in filters),
    )
    op.create_index(f"{name}_retired", name, ["retired_ms"])
