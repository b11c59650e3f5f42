"""Telling a replica that is busy under PostgreSQL's lock from one that is frozen under it.

PostgreSQL ends a session that stays idle in a transaction. That alone would end a long command too, and would
miss a replica that froze halfway through sending a statement or reading its rows.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import psycopg
from sqlalchemy import Connection, text
from sqlalchemy.pool import PoolProxiedConnection

_LONGEST_WORK_SECONDS = 120
_END_FROZEN = text("""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity JOIN pg_locks USING (pid)
    WHERE datname = current_database() AND usename = current_user
      AND relation = 'head'::regclass AND mode = 'RowShareLock' AND granted
      AND state = 'active' AND wait_event_type = 'Client'
      AND query_start < now() - make_interval(secs => :seconds)
""")


class SignsOfLife:
    """A thread that keeps a session from looking idle while its process works. It freezes with it."""

    def __init__(self, every_seconds: float) -> None:
        self._every_seconds = every_seconds
        self._working: dict[PoolProxiedConnection, float] = {}
        self._guard = threading.Lock()
        self._stopped = threading.Event()
        threading.Thread(target=self._give, name="signs-of-life", daemon=True).start()

    @contextmanager
    def given_on(self, connection: Connection) -> Iterator[None]:
        session = connection.connection
        with self._guard:
            self._working[session] = time.monotonic()
        try:
            yield
        finally:
            with self._guard:
                del self._working[session]

    def stop(self) -> None:
        self._stopped.set()

    def _give(self) -> None:
        while not self._stopped.wait(self._every_seconds):
            with self._guard:
                for session, began in self._working.items():
                    driver = session.dbapi_connection  # None once the connection is lost
                    if driver and self._every_seconds < time.monotonic() - began < _LONGEST_WORK_SECONDS:
                        # The writer meets any failure again, at its next statement.
                        with suppress(psycopg.Error), closing(driver.cursor()) as cursor:
                            cursor.execute("SELECT 1")


def end_frozen(connection: Connection, seconds: float) -> None:
    """End any session that has locked the head and left a statement half done for this long."""
    connection.execute(_END_FROZEN, {"seconds": seconds})
