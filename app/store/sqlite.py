"""A ledger in a SQLite file."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Row, create_engine, event, select
from sqlalchemy.exc import OperationalError

from app.store import tables

OWNER_ONLY = 0o600
"""The mode of a new file. SQLite gives its log the same."""
_PRAGMAS = """
    PRAGMA synchronous = FULL;
    PRAGMA case_sensitive_like = ON;
    PRAGMA cache_size = -32000;
    PRAGMA wal_autocheckpoint = 4000;
    PRAGMA journal_size_limit = 67108864;  -- a log that grew under a long reader shrinks again
"""
_HEAD = select(tables.head)
_RETRY_SECONDS = 0.002


class Sqlite:
    def __init__(self, url: URL, lock_timeout_seconds: float) -> None:
        self._path = Path(url.database or "")
        self.location = str(self._path.absolute())
        self._lock_timeout_seconds = lock_timeout_seconds
        self._opened_inode: int | None = None
        arguments = {"timeout": lock_timeout_seconds, "isolation_level": None}
        # Threads bound the connections, so the pool need not, and the writer never waits for a reader's.
        self.engine = create_engine(url, connect_args=arguments, hide_parameters=True, max_overflow=-1)
        event.listen(self.engine, "connect", self._configure)

    def connect(self) -> Connection:
        """SQLite would go on committing to a file that was deleted or replaced, where nobody finds it."""
        if self._opened_inode is not None and self._opened_inode != self._inode():
            cause = FileNotFoundError(f"{self._path} was removed or replaced; put it back, or restart")
            raise OperationalError(None, None, cause)
        return self.engine.connect()

    def begin_snapshot(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    @contextmanager
    def excluding_writers(self, connection: Connection) -> Iterator[None]:
        """A commit may checkpoint after it has let go of SQLite's lock. Before SQLite 3.51.3, another
        process's write at that moment can corrupt the file (the WAL-reset bug), so this lock lasts longer.

        It is on the log, since closing a file on which SQLite holds locks would drop them.
        """
        deadline = time.monotonic() + self._lock_timeout_seconds
        try:
            log = os.open(f"{self._path}-wal", os.O_RDONLY)
        except OSError as error:
            raise OperationalError(None, None, error) from None
        try:
            while not _try_lock(log):
                if time.monotonic() > deadline:
                    raise OperationalError(None, None, TimeoutError("database is locked"))
                time.sleep(_RETRY_SECONDS)
            yield
        finally:
            os.close(log)

    def begin_writing(self, connection: Connection) -> Row[Any]:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        return connection.execute(_HEAD).one()

    def now_ms(self, connection: Connection) -> None:
        return None

    def begin_migration(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def working(self, connection: Connection) -> AbstractContextManager[None]:
        return nullcontext()

    def recover(self, connection: Connection, error: OperationalError) -> None:
        connection.invalidate()  # a COMMIT that fails may leave the transaction open, and the lock held

    def close(self) -> None:
        self.engine.dispose()

    def _inode(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except OSError:
            return None

    def _configure(self, connection: sqlite3.Connection, _: object) -> None:
        self._path = Path(connection.execute("PRAGMA database_list").fetchall()[0][2])  # past any link
        with suppress(OSError):
            if not self._path.stat().st_size:
                self._path.chmod(OWNER_ONLY)
        connection.executescript(_PRAGMAS)
        _use_write_ahead_log(connection)
        connection.execute("PRAGMA schema_version").fetchall()  # the first read makes the log
        self._opened_inode = self._opened_inode or self._inode()


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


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
