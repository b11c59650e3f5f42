"""`berth notify`."""

import hashlib
from contextlib import closing
from pathlib import Path
from typing import Annotated

from berth.cli import files, options, state_files, terminal
from berth.cli.exits import CommandError, Exit
from berth.cli.options import File, option
from berth.client import Client
from berth.errors import BerthError
from berth.outages import Outage

_POLL_SECONDS = 1


def notify(
    client: Client,
    file: File,
    state_file: Annotated[
        Path | None,
        option("FILE", "For its cursor and unsent messages; in ~/.local/state by default.", "--state"),
    ] = None,
    once: Annotated[
        bool, options.flag("Send what is due, and exit; with 75 if some is left.", "--once")
    ] = False,
) -> None:
    """Tell people about their bookings, and admins about nodes and budgets, at the addresses in a file."""
    try:
        from berth.notify import config, delivery, state, watcher
    except ModuleNotFoundError as error:
        raise CommandError(
            Exit.FAILED, f"This needs {error.name}: in a clone of Berth, run pip install './sdk[notify]'."
        ) from None
    settings = config.read(files.read_mapping(file))
    delivery.check(settings)
    with closing(state.State(state_file or _default_state_file(client.url))) as kept:
        step = watcher.Watcher(client.with_options(timeout=30), settings, kept, terminal.warn).step
        sender = delivery.Sender(settings, kept, terminal.warn)
        if once:
            while not step():
                pass
            sender.finish()
            if kept.mailboxes():
                raise CommandError(Exit.NOT_NOW, "Some messages wait for the next run.")
            return
        outage = Outage()
        while True:
            try:
                has_caught_up = step()
                outage.end()
            except BerthError as error:
                if not error.transient:
                    raise
                outage.failed(error)
                has_caught_up = True
            sender.work(_POLL_SECONDS if has_caught_up else 0)


def _default_state_file(url: str) -> Path:
    return state_files.path(f"notify-{hashlib.sha256(url.encode()).hexdigest()[:16]}.db")
