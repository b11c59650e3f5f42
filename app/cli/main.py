"""The `berth` command. The server is imported only by the commands that need it."""

import io
import os
import sys
from typing import Annotated

import typer

from app.cli import access, agent, dags, history, nodes, pools, reservations, run, serve
from app.cli.connection import DEFAULT_URL, Address, Token, Url

_BOOK, _CLUSTER, _SERVICE = "Book", "Look after the cluster", "Run the service"

cli = typer.Typer(
    help="Resource admission and reservation for schedulers that share a cluster.",
    epilog="Exit codes: 2 bad input, 75 not now, 76 never, 69 unreachable, 77 denied, 78 lost.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they can print local variables, and so a token
    context_settings={"help_option_names": ["--help", "-h"]},
)
cli.command(rich_help_panel=_BOOK)(reservations.reserve)
cli.command(rich_help_panel=_BOOK)(reservations.release)
cli.command(rich_help_panel=_BOOK, context_settings={"allow_interspersed_args": False})(run.run)
cli.add_typer(reservations.commands, name="reservations", rich_help_panel=_BOOK)
cli.add_typer(dags.commands, name="dag", rich_help_panel=_BOOK)
cli.command(rich_help_panel=_CLUSTER)(agent.agent)
cli.command(rich_help_panel=_CLUSTER)(history.usage)
cli.command(rich_help_panel=_CLUSTER)(history.events)
cli.add_typer(nodes.commands, name="nodes", rich_help_panel=_CLUSTER)
cli.add_typer(pools.commands, name="pools", rich_help_panel=_CLUSTER)
cli.add_typer(access.tenants, name="tenants", rich_help_panel=_CLUSTER)
cli.add_typer(access.tokens, name="tokens", rich_help_panel=_CLUSTER)
cli.command(rich_help_panel=_SERVICE)(serve.serve)
cli.add_typer(serve.database, name="db", rich_help_panel=_SERVICE)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"berth {version('berth-server')}")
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
    context.obj = Address(url or os.getenv("BERTH_URL") or DEFAULT_URL, token or os.getenv("BERTH_TOKEN"))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale cannot spell
    cli()
