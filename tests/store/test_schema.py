"""Migrations make the schema that the code expects, once."""

from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from app.store import tables
from app.store.database import Database

pytestmark = pytest.mark.both_databases


def test_the_migrations_make_the_declared_tables(database_url):
    with closing(Database(database_url, 60)) as database:
        database.migrate()
        database.migrate()
        with database.snapshot() as connection:
            assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
            assert len(connection.execute(tables.head.select()).all()) == 1
