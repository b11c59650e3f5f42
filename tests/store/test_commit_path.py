"""The engine and its writer on real databases, with faults that HTTP cannot cause."""

import asyncio
import time
from contextlib import ExitStack, closing

import psycopg
import pytest
from sqlalchemy.exc import DBAPIError

from app.engine.batch import Command
from app.engine.engine import Engine
from app.engine.writer import Writer
from app.errors import StoreUnavailableError
from app.records.access import Tenant
from app.service import lifecycle
from app.settings import Settings
from app.store import journal, tables
from app.store.database import Database

pytestmark = pytest.mark.both_databases

on_postgresql = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)


@pytest.fixture
def replica(database_url, clock):
    with ExitStack() as databases:

        def start(lock_timeout_seconds=60):
            database = databases.enter_context(closing(Database(database_url, lock_timeout_seconds)))
            database.migrate()
            engine = Engine(database, Settings(), clock, lifecycle)
            engine.run(lambda _: None)
            return engine

        yield start


def add(name):
    return lambda tx: tx.put(Tenant(name))


def tenants(engine):
    return engine.run(lambda tx: set(tx.state.tenants) - {"default"})


def test_a_command_that_raises_or_whose_rows_are_refused_spares_its_batch(replica):
    def raises(tx):
        tx.put(Tenant("half-done"))
        raise ZeroDivisionError

    def is_refused(tx):
        tx.put(Tenant("refused"))
        tx.emit("tenant.created", None, None)

    engine = replica()
    outcomes = engine.execute([Command(c) for c in (add("a"), raises, add("b"), is_refused, add("c"))])
    assert [outcome.value for outcome in outcomes] == [Tenant("a"), None, Tenant("b"), None, Tenant("c")]
    assert isinstance(outcomes[1].error, ZeroDivisionError)
    assert isinstance(outcomes[3].error, DBAPIError)
    assert tenants(engine) == tenants(replica()) == {"a", "b", "c"}


@pytest.mark.parametrize("position", [0, 37, 63])
def test_one_refused_command_in_a_full_batch_causes_one_reload(replica, monkeypatch, position):
    engine, loads, read_live = replica(), [], journal.read_live
    monkeypatch.setattr(journal, "read_live", lambda connection: loads.append(1) or read_live(connection))
    commands = [Command(add(f"t{number}")) for number in range(63)]
    commands.insert(position, Command(lambda tx: tx.emit("tenant.created", None, None)))
    assert [at for at, outcome in enumerate(engine.execute(commands)) if outcome.error] == [position]
    assert len(tenants(engine)) == 63
    assert len(loads) <= 1


@on_postgresql
def test_a_row_past_a_limit_of_postgresql_is_no_outage(replica):
    engine, unindexable = replica(), "".join(f"{n**7:x}" for n in range(2_000))
    engine.execute([Command(add("a")), Command(add(unindexable))])
    assert tenants(engine) == {"a"}


@pytest.mark.parametrize("later_commits", [0, 1, 2, 5])
def test_a_replica_forgets_what_a_restore_undid(replica, clock, later_commits):
    """Even if another replica has meanwhile brought the restored database to its revision, or past it."""
    sleeper, other = replica(), replica()
    with other.database.snapshot() as connection:
        backup = {t: connection.execute(t.select()).mappings().all() for t in tables.metadata.sorted_tables}
    sleeper.run(add("undone"))
    with other.database.writing() as (connection, _):
        for table, rows in backup.items():
            connection.execute(table.delete())
            if rows:
                connection.execute(table.insert(), rows)
        connection.commit()
    clock.go_to(1)
    for number in range(later_commits):
        other.run(add(str(number)))
    assert tenants(sleeper) == {str(number) for number in range(later_commits)}


@on_postgresql
def test_a_long_command_or_read_is_not_taken_for_a_frozen_replica(replica):
    engine = replica(lock_timeout_seconds=2)
    engine.run(lambda tx: time.sleep(3) or tx.put(Tenant("slow")))
    with engine.database.snapshot() as connection:
        time.sleep(3)
        assert "slow" in connection.scalars(tables.tenants.select()).all()


@on_postgresql
def test_a_replica_frozen_halfway_through_a_statement_loses_the_lock(replica, database_url):
    engine = replica(lock_timeout_seconds=1)
    with closing(psycopg.connect(database_url)) as frozen:
        frozen.execute("SELECT * FROM head FOR UPDATE")
        frozen.pgconn.send_query(b"SELECT repeat('x', 1000000) FROM generate_series(1, 200)")  # never read
        errors = []
        while len(errors) < 30 and (error := engine.execute([Command(add("a"))])[0].error):
            errors.append(type(error))
        assert set(errors) == {StoreUnavailableError}
        assert tenants(engine) == {"a"}


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_fault_outside_the_engine_does_not_end_the_writer(replica):
    async def converse():
        writer = Writer(replica(), on_batch=lambda *_: 1 / 0)
        try:
            return [await asyncio.wait_for(writer.run(add(name)), 60) for name in "ab"]
        finally:
            await writer.stop()

    assert asyncio.run(converse()) == [Tenant("a"), Tenant("b")]


@on_postgresql
def test_a_commit_stays_prepared_through_batches_that_only_read(replica):
    engine = replica()
    for number in range(10):
        engine.run(add(str(number)))
        tenants(engine)
    prepared = "SELECT statement FROM pg_prepared_statements"
    statements = engine.run(lambda tx: tx.connection.exec_driver_sql(prepared).scalars().all())
    assert any("INSERT INTO tenants" in statement for statement in statements)
