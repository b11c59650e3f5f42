"""The `berth` command. The server's package adds the commands that need its code."""

import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from berth import __version__
from berth.cli import (
    agent,
    configuration,
    dags,
    history,
    login,
    nodes,
    notify,
    pools,
    reservations,
    run,
    series,
    slurm,
    status,
    tenants,
    tokens,
)
from berth.cli.connection import Address, ClientCommands, Token, Url

_BOOK, _CLUSTER = "Book", "Look after the cluster"

cli = ClientCommands(
    help="Resource admission and reservation for schedulers that share a cluster.",
    epilog="Exit codes: 2 bad input, 75 not now, 76 never, 69 unreachable, 77 denied, 78 lost.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they can print local variables, and so a token
    context_settings={"help_option_names": ["--help", "-h"]},
)


def _add(panel: str, *commands: Callable[..., None], **settings: object) -> None:
    for command in commands:
        cli.add(rich_help_panel=panel, context_settings=settings)(command)


_add(_BOOK, status.status, reservations.reserve, reservations.release)
_add(_BOOK, run.run, allow_interspersed_args=False)
_add(_CLUSTER, agent.agent, slurm.slurm, history.usage, history.events)
_add(_CLUSTER, configuration.export, configuration.apply, notify.notify)
_add("Sign in", login.login, login.logout, login.whoami)
for name, module in {"reservations": reservations, "series": series, "dag": dags}.items():
    cli.add_typer(module.commands, name=name, no_args_is_help=True, rich_help_panel=_BOOK)
for name, module in {"nodes": nodes, "pools": pools, "tenants": tenants, "tokens": tokens}.items():
    cli.add_typer(module.commands, name=name, no_args_is_help=True, rich_help_panel=_CLUSTER)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"berth {__version__}")
        raise typer.Exit


@cli.callback()
def _locate(
    context: typer.Context,
    url: Url = None,
    token: Token = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version", metavar=" ", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    context.obj = Address(url, token)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale cannot spell
    cli()
