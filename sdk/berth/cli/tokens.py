"""`berth tokens`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from berth import defaults
from berth.cli import options, terminal, units
from berth.cli.connection import connected
from berth.cli.options import Id, Json, option
from berth.client import Client
from berth.replies import Document

commands = typer.Typer(help="Issue and revoke tokens.", no_args_is_help=True)


@commands.command()
@connected
def create(
    client: Client,
    role: Annotated[str, option("ROLE", "admin, scheduler, agent, extender or viewer.", "--role")],
    tenant: Annotated[str, option("NAME", "The tenant that it acts for.", "--tenant")] = defaults.TENANT,
    name: Annotated[str | None, option("TEXT", "A note of what it is for.", "--name")] = None,
    as_json: Json = False,
) -> None:
    """Issue a token. Standard output holds the secret alone, which is shown this once."""
    token = client.tokens.create(role=role, tenant=tenant, name=name)
    terminal.note(f"Token {token['id']} is {role} for {tenant}. Keep it: it is not shown again.")
    terminal.show(token, as_json, lambda _: terminal.say(token["token"]))


@commands.command("list")
@connected
def list_tokens(client: Client, tenant: options.OfTenant = None, as_json: Json = False) -> None:
    """List the tokens, without their secrets."""
    terminal.show(list(client.tokens.list(tenant=tenant)), as_json, _tabulate)


@commands.command()
@connected
def revoke(client: Client, token_id: Id, as_json: Json = False) -> None:
    """Revoke a token by its id, at once."""
    token = client.tokens.revoke(token_id)
    terminal.show(token, as_json, lambda _: terminal.say(f"Revoked token {token['id']}."))


def _tabulate(listed: Sequence[Document]) -> None:
    terminal.table(
        ("ID", "TENANT", "ROLE", "CREATED", "NAME"),
        ([t["id"], t["tenant"], t["role"], units.instant(t["created_at"]), t["name"] or ""] for t in listed),
        "No tokens. Issue one with `berth tokens create`.",
    )
