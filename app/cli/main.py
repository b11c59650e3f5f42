"""The `berth` command. The server is imported only by the commands that need it."""

import typer

from app.cli import serve

cli = typer.Typer(
    help="Resource admission and reservation for schedulers that share a cluster.", no_args_is_help=True
)
cli.command()(serve.serve)
cli.add_typer(serve.database, name="db")


def main() -> None:
    cli()
