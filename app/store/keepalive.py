"""Keeping a busy replica's PostgreSQL session from looking like a frozen one's.

PostgreSQL ends a session that stays idle in a transaction, which frees the lock of a frozen replica. It would
end a long command too, so a thread sends a trivial statement meanwhile. That thread freezes with its process.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import psycopg
from sqlalchemy import Connection
from sqlalchemy.pool import PoolProxiedConnection

_LONGEST_WORK_SECONDS = 120


class Keepalive:
    def __init__(self, every_seconds: float) -> None:
        self._every_seconds = every_seconds
        self._working: dict[PoolProxiedConnection, float] = {}
        self._guard = threading.Lock()
        self._stopped = threading.Event()
        threading.Thread(target=self._send, name="keepalive", daemon=True).start()

    @contextmanager
    def sent_on(self, connection: Connection) -> Iterator[None]:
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

    def _send(self) -> None:
        while not self._stopped.wait(self._every_seconds):
            with self._guard:
                for session, began in self._working.items():
                    driver = session.dbapi_connection  # None once the connection is lost
                    if driver and self._every_seconds < time.monotonic() - began < _LONGEST_WORK_SECONDS:
                        # The writer meets any failure again, at its next statement.
                        with suppress(psycopg.Error), closing(driver.cursor()) as cursor:
                            cursor.execute("SELECT 1")
