"""A migration in a process of its own, which dies partway."""

import itertools
import os
import signal

from sqlalchemy import event

from app.store.database import Database
from tests.forking import forks


def migrate_until_killed(url, changes):
    """True if the process was killed, which it is after so many statements that change the database."""
    process = forks.Process(target=_migrate, args=(url, changes))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def _migrate(url, changes):
    database, count = Database(url, 60), itertools.count(1)

    @event.listens_for(database.engine, "after_cursor_execute")
    def die_on_cue(_connection, _cursor, statement, *_):
        if statement.split()[0] in ("CREATE", "ALTER", "INSERT", "UPDATE") and next(count) == changes:
            os.kill(os.getpid(), signal.SIGKILL)

    database.migrate()
