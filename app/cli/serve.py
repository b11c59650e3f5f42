"""The commands that open the database themselves: `serve` and `db`."""

import gc
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from app.settings import Settings
    from app.store.database import Database

database = typer.Typer(help="Look after the database named by BERTH_DATABASE_URL.", no_args_is_help=True)


def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on; other than loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8000,
) -> None:
    """Migrate the database named by BERTH_DATABASE_URL, and serve."""
    gc.disable()  # starting makes many objects and little garbage; `Server` turns it on again
    from app.api.middleware import is_loopback
    from app.cli import logs
    from app.cli.server import Server

    settings = _settings()
    if not settings.authenticates and not is_loopback(host):
        raise _failure(f"Set BERTH_ADMIN_TOKEN to serve on {host}; without it Berth serves loopback only.")
    logs.configure(settings)
    with _opened(settings) as store:
        # Here too, so that a database that cannot be used is one line and not a traceback.
        store.migrate(announce_at=logging.WARNING)
    Server(settings, host, port).run()


@database.command()
def migrate() -> None:
    """Bring the schema up to date. `serve` does this too."""
    with _opened(_settings()) as store:
        store.migrate(announce_at=logging.WARNING)
    typer.echo("The schema is up to date.")


@database.command()
def backup(target: Annotated[Path, typer.Argument(help="The new file to write.")]) -> None:
    """Write a consistent copy of a SQLite database, even while it is being served."""
    if target.exists():
        raise _failure(f"{target} exists; name a new file.")
    with _opened(_settings()) as store:
        store.back_up(target)
    typer.echo(f"Wrote {target}.")


@database.command()
def rewind() -> None:
    """Bring a ledger whose time is stuck ahead back to this machine's clock, even while it is served."""
    from app.engine.clock import MOST_SKEW_MS, system_clock
    from app.ledger.times import format_instant
    from app.store import rewind as ledger_time

    with _opened(_settings()) as store:
        store.check_exists()
        store.migrate()
        with store.writing() as (connection, head):
            server_ms, now_ms = store.now_ms(connection), system_clock()
            if server_ms is not None and abs(server_ms - now_ms) > MOST_SKEW_MS:
                raise _failure("This machine's clock and the database server's disagree; set both by NTP.")
            if head.time_ms - now_ms <= MOST_SKEW_MS:
                typer.echo("The ledger's time is not ahead; nothing was changed.")
                return
            ledger_time.rewind(store, connection, head, now_ms)
            connection.commit()
    typer.echo(
        f"The ledger's time went from {format_instant(head.time_ms)} back to {format_instant(now_ms)}. "
        "Bookings that have not begun keep their dates, so look through those that are scheduled."
    )


def _settings() -> "Settings":
    from pydantic import ValidationError

    from app.settings import Settings

    try:
        return Settings()
    except ValidationError as error:
        faults = [
            "".join(f"BERTH_{name}: ".upper() for name in fault["loc"][:1]) + f"{fault['msg']}."
            for fault in error.errors()
        ]
        raise _failure("\n".join(faults)) from None


@contextmanager
def _opened(settings: "Settings") -> Iterator["Database"]:
    from sqlalchemy.exc import DBAPIError

    from app.store.database import Database
    from app.store.errors import UnusableDatabaseError

    try:
        with closing(Database(settings.database_url, settings.lock_timeout_seconds)) as store:
            yield store
    except UnusableDatabaseError as error:
        raise _failure(str(error)) from None
    except DBAPIError as error:
        raise _failure(f"The database cannot be used: {error.orig}") from None


def _failure(message: str) -> typer.Exit:
    typer.echo(message, err=True)
    return typer.Exit(1)
