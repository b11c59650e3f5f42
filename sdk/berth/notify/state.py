"""What outlasts a restart. The cursor moves in the transaction that stores its events' messages."""

import sqlite3
import time
from pathlib import Path
from typing import NamedTuple

from berth.errors import InvalidArgument
from berth.notify.messages import Message

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS cursor (one INTEGER PRIMARY KEY, after TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT, recipient TEXT, position INTEGER, title TEXT, body TEXT, made REAL
);
CREATE INDEX IF NOT EXISTS outbox_by_mailbox ON outbox (recipient, position);
CREATE TABLE IF NOT EXISTS endings (id TEXT PRIMARY KEY, ends TEXT, warn_at REAL);
CREATE INDEX IF NOT EXISTS endings_by_time ON endings (warn_at);
CREATE TABLE IF NOT EXISTS said (key TEXT PRIMARY KEY);
COMMIT;
"""
_MESSAGES_AT_ONCE = 100


class Mailbox(NamedTuple):
    """One of a recipient's addresses. The file holds no secret, and a mended address gets the backlog."""

    recipient: str
    position: int


class QueuedMessage(NamedTuple):
    id: int
    title: str
    body: str


class State:
    def __init__(self, file: Path) -> None:
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch(0o600)
            self.database = sqlite3.connect(file, timeout=0)
            self.database.executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            cause = "another `berth notify` has it" if "locked" in str(error) else error
            raise InvalidArgument(f"Cannot keep the state in {file}: {cause}.") from None

    def close(self) -> None:
        self.database.close()

    @property
    def cursor(self) -> str | None:
        row = self.database.execute("SELECT after FROM cursor").fetchone()
        return str(row[0]) if row else None

    @cursor.setter
    def cursor(self, after: str) -> None:
        self.database.execute("REPLACE INTO cursor VALUES (1, ?)", (after,))

    def post(self, message: Message, addresses: int) -> None:
        rows = [(message.recipient, position, *message[1:], time.time()) for position in range(addresses)]
        self.database.executemany("INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?, ?)", rows)

    def is_new(self, key: str) -> bool:
        """True once for each key."""
        return self.database.execute("INSERT OR IGNORE INTO said VALUES (?)", (key,)).rowcount == 1

    def mailboxes(self) -> list[Mailbox]:
        """Those that have messages waiting."""
        return [
            Mailbox(*row) for row in self.database.execute("SELECT DISTINCT recipient, position FROM outbox")
        ]

    def messages(self, mailbox: Mailbox) -> list[QueuedMessage]:
        query = "SELECT id, title, body FROM outbox WHERE recipient = ? AND position = ? ORDER BY id LIMIT ?"
        return [QueuedMessage(*row) for row in self.database.execute(query, (*mailbox, _MESSAGES_AT_ONCE))]

    def remove(self, message: QueuedMessage) -> None:
        self.database.execute("DELETE FROM outbox WHERE id = ?", (message.id,))

    def give_up(self, mailbox: Mailbox, age_seconds: float) -> int:
        """Drop its older messages, and say how many."""
        query = "DELETE FROM outbox WHERE recipient = ? AND position = ? AND made <= ?"
        return self.database.execute(query, (*mailbox, time.time() - age_seconds)).rowcount

    def watch_end(self, reservation_id: str, ends: str, warn_at: float) -> None:
        """An end that has been warned of is warned of again only if it has changed."""
        self.database.execute(
            "INSERT INTO endings VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE "
            "SET ends = excluded.ends, warn_at = excluded.warn_at WHERE ends != excluded.ends",
            (reservation_id, ends, warn_at),
        )

    def forget_end(self, reservation_id: str) -> None:
        self.database.execute("DELETE FROM endings WHERE id = ?", (reservation_id,))

    def take_due_ends(self, now: float) -> list[tuple[str, str]]:
        due = self.database.execute("SELECT id, ends FROM endings WHERE warn_at <= ?", (now,)).fetchall()
        self.database.execute("UPDATE endings SET warn_at = NULL WHERE warn_at <= ?", (now,))
        return due
