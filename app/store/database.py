"""Connecting to SQLite or PostgreSQL, durably, and bringing the schema up to date."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import alembic.command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, create_engine, event, func, make_url, select
from sqlalchemy.engine.interfaces import DBAPIConnection
from sqlalchemy.exc import ArgumentError

_HERE = Path(__file__).parent
# A wheel carries the migrations inside this package; a checkout has them at its top.
_MIGRATIONS = _HERE / "migrations" if (_HERE / "migrations").is_dir() else _HERE.parents[1] / "migrations"
_MIGRATION_LOCK = int.from_bytes(b"berth")
_ALEMBIC = threading.Lock()  # Alembic keeps its context in a module


class UnusableDatabaseError(Exception):
    """Berth cannot work with this database, however long it waits."""


class Database:
    def __init__(self, url: str, lock_timeout_seconds: float) -> None:
        self.url = _parse(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        timeout_ms = max(round(lock_timeout_seconds * 1000), 1)
        if self.is_sqlite:
            arguments: dict[str, object] = {"timeout": lock_timeout_seconds, "isolation_level": None}
            self._session = [
                "PRAGMA synchronous = FULL",
                "PRAGMA case_sensitive_like = ON",
                "PRAGMA cache_size = -32000",
                "PRAGMA wal_autocheckpoint = 4000",
            ]
        else:
            arguments = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
            # A frozen replica loses the lock to the idle timeout a little before the others give up on it.
            self._session = [
                "SET synchronous_commit = on",
                f"SET lock_timeout = {timeout_ms + timeout_ms // 2}",
                f"SET idle_in_transaction_session_timeout = {timeout_ms}",
                "SET jit = off",
            ]
        self.engine = create_engine(self.url, connect_args=arguments, hide_parameters=True, max_overflow=40)
        event.listen(self.engine, "connect", self._configure)

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that the caller commits. On SQLite it holds the write lock from the start."""
        with self.engine.connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """One consistent view of what is committed. It takes no lock."""
        with self.engine.connect() as connection:
            repeatable = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
            connection.exec_driver_sql("BEGIN" if self.is_sqlite else repeatable)
            yield connection

    def migrate(self) -> None:
        """Bring the schema up to date in one transaction. Replicas that start together take turns."""
        config = Config()
        config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        with self.writing() as connection:
            if not self.is_sqlite:
                connection.exec_driver_sql("SET LOCAL lock_timeout = '10min'")
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '1min'")
                connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            found = MigrationContext.configure(connection).get_current_revision()
            if found is not None and found not in known:
                raise UnusableDatabaseError(
                    f"The database has format {found!r}, which a newer Berth wrote; this one knows formats "
                    f"up to {max(known)!r}. Upgrade Berth, or restore a backup made by this version."
                )
            config.attributes["connection"] = connection
            with _ALEMBIC:
                alembic.command.upgrade(config, "head")
            connection.commit()

    def back_up(self, target: Path) -> None:
        """Write a consistent copy of a SQLite database, which may be in use."""
        if not self.is_sqlite:
            raise UnusableDatabaseError("Only SQLite is copied this way; back up PostgreSQL with pg_dump.")
        if not Path(self.url.database or "").is_file():
            raise UnusableDatabaseError(
                f"There is no database at {self.url.database}; set BERTH_DATABASE_URL."
            )
        with self.engine.connect() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(target),))

    def close(self) -> None:
        self.engine.dispose()

    def _configure(self, connection: DBAPIConnection, _: object) -> None:
        with closing(connection.cursor()) as cursor:
            for statement in self._session:
                cursor.execute(statement)
        connection.commit()
        if isinstance(connection, sqlite3.Connection):
            _use_write_ahead_log(connection)


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for the lock that this takes, so processes that start together retry."""
    for attempts_left in reversed(range(100)):
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not attempts_left or error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            time.sleep(0.05)


def _parse(text: str) -> URL:
    advice = "set BERTH_DATABASE_URL to sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME"
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise UnusableDatabaseError(f"The database's URL cannot be read; {advice}.") from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise UnusableDatabaseError(f"Berth keeps its ledger in a SQLite file or in PostgreSQL; {advice}.")
    return url
