"""Connecting to SQLite or PostgreSQL, durably, and bringing the schema up to date."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path

import alembic.command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, create_engine, event, func, make_url, select
from sqlalchemy.engine.interfaces import DBAPIConnection
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError, IntegrityError, OperationalError

from app.store import holders

_HERE = Path(__file__).parent
# A wheel carries the migrations inside this package; a checkout has them at its top.
_MIGRATIONS = _HERE / "migrations" if (_HERE / "migrations").is_dir() else _HERE.parents[1] / "migrations"
_MIGRATION_LOCK = int.from_bytes(b"berth")
_ALEMBIC = threading.Lock()  # Alembic keeps its context in a module
_LOCK_NOT_AVAILABLE = "55P03"
_PROGRAM_LIMIT_EXCEEDED = "54"
# A snapshot holds up no writer, so its reader may take its time.
_BEGIN_SNAPSHOT = (
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; "
    "SET LOCAL idle_in_transaction_session_timeout = '5min'"
)


class UnusableDatabaseError(Exception):
    """Berth cannot work with this database, however long it waits."""


def is_outage(error: Exception) -> bool:
    """Whether the store itself failed, as opposed to refusing the rows that it was given."""
    return (
        isinstance(error, DBAPIError)
        and not isinstance(error, IntegrityError | DataError)
        and not _sqlstate(error).startswith(_PROGRAM_LIMIT_EXCEEDED)
    )


class Database:
    def __init__(self, url: str, lock_timeout_seconds: float) -> None:
        self.url = _parse(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self._lock_timeout_seconds = lock_timeout_seconds
        self._signs_of_life = None if self.is_sqlite else holders.SignsOfLife(lock_timeout_seconds / 5)
        self._opened_inode: int | None = None
        timeout_ms = max(round(lock_timeout_seconds * 1000), 1)
        if self.is_sqlite:
            arguments: dict[str, object] = {"timeout": lock_timeout_seconds, "isolation_level": None}
            self._session = [
                "PRAGMA synchronous = FULL",
                "PRAGMA case_sensitive_like = ON",
                "PRAGMA cache_size = -32000",
                "PRAGMA wal_autocheckpoint = 4000",
                "PRAGMA journal_size_limit = 67108864",  # a log that grew under a long reader shrinks again
            ]
        else:
            arguments = {
                "connect_timeout": 5,
                "keepalives_idle": 10,
                "keepalives_interval": 5,
                "tcp_user_timeout": 30_000,
            }
            # A frozen replica loses the lock to the idle timeout a little before the others give up on it.
            self._session = [
                "SET synchronous_commit = on",
                f"SET lock_timeout = {timeout_ms + timeout_ms // 2}",
                f"SET idle_in_transaction_session_timeout = {timeout_ms}",
                "SET jit = off",
            ]
        # Threads bound the connections, so the pool need not, and the writer never waits for a reader's.
        self.engine = create_engine(self.url, connect_args=arguments, hide_parameters=True, max_overflow=-1)
        event.listen(self.engine, "connect", self._configure)

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that the caller commits. On SQLite it holds the write lock from the start."""
        with self._connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            try:
                yield connection
            except OperationalError as error:
                if self.is_sqlite:  # a COMMIT that fails may leave the transaction open, and the lock held
                    connection.invalidate()
                elif _sqlstate(error) == _LOCK_NOT_AVAILABLE:
                    connection.rollback()
                    holders.end_frozen(connection, self._lock_timeout_seconds)
                raise

    def working(self, connection: Connection) -> AbstractContextManager[None]:
        """Keep the lock through long work in memory. Write and commit only after this has ended."""
        return self._signs_of_life.given_on(connection) if self._signs_of_life else nullcontext()

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """One consistent view of what is committed. It takes no lock."""
        with self._connect() as connection:
            connection.exec_driver_sql("BEGIN" if self.is_sqlite else _BEGIN_SNAPSHOT)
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
        if self._signs_of_life:
            self._signs_of_life.stop()
        self.engine.dispose()

    def _connect(self) -> Connection:
        """SQLite would go on committing to a file that was deleted or replaced, where nobody finds it."""
        if self._opened_inode is not None and self._opened_inode != self._inode():
            cause = FileNotFoundError(f"{self.url.database} was removed or replaced; put it back, or restart")
            raise OperationalError(None, None, cause)
        return self.engine.connect()

    def _inode(self) -> int | None:
        try:
            return Path(self.url.database or "").stat().st_ino
        except OSError:
            return None

    def _configure(self, connection: DBAPIConnection, _: object) -> None:
        with closing(connection.cursor()) as cursor:
            for statement in self._session:
                cursor.execute(statement)
        connection.commit()
        if isinstance(connection, sqlite3.Connection):
            _use_write_ahead_log(connection)
            self._opened_inode = self._opened_inode or self._inode()


def _sqlstate(error: DBAPIError) -> str:
    return getattr(error.orig, "sqlstate", None) or ""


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
