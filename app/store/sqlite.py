"""A ledger in a SQLite file."""

import sqlite3
import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Row, create_engine, event, select
from sqlalchemy.exc import OperationalError

from app.store import tables

_PRAGMAS = """
    PRAGMA synchronous = FULL;
    PRAGMA case_sensitive_like = ON;
    PRAGMA cache_size = -32000;
    PRAGMA wal_autocheckpoint = 4000;
    PRAGMA journal_size_limit = 67108864;  -- a log that grew under a long reader shrinks again
"""
_HEAD = select(tables.head)


class Sqlite:
    def __init__(self, url: URL, lock_timeout_seconds: float) -> None:
        self._path = Path(url.database or "")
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

    def begin_writing(self, connection: Connection) -> Row[Any]:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        return connection.execute(_HEAD).one()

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
        connection.executescript(_PRAGMAS)
        _use_write_ahead_log(connection)
        self._opened_inode = self._opened_inode or self._inode()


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
