"""`berth tokens`."""

from typing import Annotated

import typer

from berth import defaults, units
from berth.cli import options, terminal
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
    user: Annotated[str | None, option("NAME", "The person that it acts for.", "--user")] = None,
    own_only: Annotated[
        bool | None, options.flag("Whether it changes only its user's bookings; by default, unless an admin.")
    ] = None,
    pool: Annotated[list[str] | None, option("NAME", "Make it an admin of this pool only.", "--pool")] = None,
    expires_in: Annotated[str | None, option("DURATION", "How long it works.", "--expires-in")] = None,
    as_json: Json = False,
) -> None:
    """Issue a token. Standard output holds the secret alone, which is shown this once."""
    terms = options.stated(user=user, expires_in=expires_in, pools=pool)
    if own_only is not None:
        terms["own_only"] = own_only
    token = client.tokens.create(role=role, tenant=tenant, name=name, **terms)
    terminal.note(f"Token {token['id']} is {role} for {tenant}. Keep it: it is not shown again.")
    terminal.show(token, as_json, lambda _: terminal.say(token["token"]))


@commands.command("list")
@connected
def list_tokens(
    client: Client, tenant: options.OfTenant = None, user: options.OfUser = None, as_json: Json = False
) -> None:
    """List the tokens, without their secrets."""
    tokens = list(client.tokens.list(tenant=tenant, user=user))
    terminal.show_list(tokens, as_json, _row, "No tokens. Issue one with `berth tokens create`.")


@commands.command()
@connected
def revoke(
    client: Client,
    token_id: Id,
    dry_run: options.DryRun = False,
    expect: options.Expect = None,
    as_json: Json = False,
) -> None:
    """Revoke a token by its id, at once."""
    token = client.tokens.revoke(token_id, dry_run=dry_run, expect=expect)
    said = f"{'Would revoke' if dry_run else 'Revoked'} token {token['id']}."
    terminal.show_change(token, as_json, lambda _: terminal.say(said), dry_run)


def _row(token: Document) -> terminal.Row:
    return {
        "ID": token["id"],
        "TENANT": units.owner(token),
        "ROLE": token["role"] + (f" of {', '.join(token['pools'])}" if token["pools"] else ""),
        "CREATED": units.instant(token["created_at"]),
        "EXPIRES": units.instant(token["expires_at"]) or "never",
        "NAME": token["name"] or "",
    }
