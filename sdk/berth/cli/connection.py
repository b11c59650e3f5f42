"""What every client command shares: the options that find the service, and one way to fail."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, NamedTuple

import typer

from berth import defaults
from berth.cli import signals, terminal
from berth.cli.exits import CommandError, bad_input, failure
from berth.cli.groups import grouped
from berth.cli.options import seconds
from berth.client import Client
from berth.errors import BerthError

_READ_RETRY_SECONDS = 1.0
_PANEL = "Connection"

Url = Annotated[
    str | None,
    typer.Option(
        "--url", metavar="URL", help=f"Where Berth is: BERTH_URL, or {defaults.URL}.", rich_help_panel=_PANEL
    ),
]
Token = Annotated[
    str | None,
    typer.Option(
        "--token",
        metavar="TOKEN",
        help="Prefer BERTH_TOKEN, which `ps` does not show.",
        rich_help_panel=_PANEL,
    ),
]
RetryFor = Annotated[
    str | None,
    typer.Option(
        metavar="DURATION",
        help="How long to retry while Berth is away: 10s, or 1s to show something.",
        rich_help_panel=_PANEL,
    ),
]


class Address(NamedTuple):
    """What was given before the command's name."""

    url: str | None
    token: str | None


def _client(
    context: typer.Context, url: Url = None, token: Token = None, retry_for: RetryFor = None
) -> Client:
    general: Address = context.obj
    # A person who only looks would rather hear at once. Work must not be given up for one read that failed.
    is_patient = retry_for is not None or context.command.name == "run"
    return Client(
        url or general.url,
        token or general.token or None,
        retry_for=None if retry_for is None else seconds("--retry-for", retry_for),
        retry_reads_for=None if is_patient else _READ_RETRY_SECONDS,
    )


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's first parameter, the client, and its groups into options."""
    expanded = grouped(command)
    _, *own = inspect.signature(expanded).parameters.values()
    shared = inspect.signature(_client).parameters
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared.values())]

    @wraps(command)
    def run(**given: Any) -> None:
        try:
            try:
                with (
                    signals.unwinding(),
                    _client(**{name: given.pop(name) for name in shared}) as client,
                ):
                    expanded(client=client, **given)
            except UnicodeEncodeError:
                raise bad_input("An argument is not valid UTF-8 text.") from None
            except BerthError as cause:
                raise failure(cause) from None
        except CommandError as error:
            if error.problem and given.get("as_json"):
                terminal.write_json(error.problem)
            terminal.show_error(error)
            raise typer.Exit(error.status) from None

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


class ClientCommands(typer.Typer):
    def add(self, name: str | None = None, **settings: Any) -> Callable[[Callable[..., None]], object]:
        """As `command`, for one that is `connected`."""
        return lambda command: self.command(name, **settings)(connected(command))
