"""The whole `berth` command: the client's commands, and those that need the server's code."""

from app.cli import replay, serve
from berth.cli.main import cli, main
from berth.defaults import URL as DEFAULT_URL

__all__ = ["DEFAULT_URL", "cli", "main"]

_PANEL = "Run the service"

cli.command(rich_help_panel=_PANEL)(serve.serve)
cli.add_typer(serve.database, name="db", rich_help_panel=_PANEL)
cli.command(rich_help_panel="Look after the cluster")(replay.replay)
