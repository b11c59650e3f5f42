"""All that a database holds, whatever its format."""

from contextlib import closing
from typing import NamedTuple

from sqlalchemy import MetaData

from app.store.database import Database


class Contents(NamedTuple):
    columns: list
    indexes: list
    rows: list


def dump(url):
    with closing(Database(url, 60)) as database, database.snapshot() as connection:
        schema = MetaData()
        schema.reflect(connection)
        return {
            name: Contents(
                table.c.keys(),
                sorted(index.name for index in table.indexes),
                sorted(map(repr, connection.execute(table.select()))),
            )
            for name, table in schema.tables.items()
        }
