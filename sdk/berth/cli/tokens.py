"""`berth tokens`."""

from typing import Annotated

from berth import defaults, units
from berth.cli import options, terminal
from berth.cli.connection import ClientCommands
from berth.cli.options import Id, Json, option
from berth.cli.previews import Preview
from berth.client import Client
from berth.replies import Document

commands = ClientCommands(help="Issue and revoke tokens.")


@commands.add()
def create(
    client: Client,
    role: Annotated[str, option("ROLE", "admin, scheduler, agent, extender or viewer.", "--role")],
    tenant: Annotated[str, option("NAME", "The tenant that it acts for.")] = defaults.TENANT,
    name: Annotated[str | None, option("TEXT", "A note of what it is for.")] = None,
    user: Annotated[str | None, option("NAME", "The person that it acts for.")] = None,
    own_only: Annotated[
        bool | None, options.flag("Whether it changes only its user's bookings; by default, unless an admin.")
    ] = None,
    pool: Annotated[list[str] | None, option("NAME", "Make it an admin of this pool only.")] = None,
    expires_in: Annotated[str | None, option("DURATION", "How long it works.")] = None,
    as_json: Json = False,
) -> None:
    """Issue a token. Standard output holds the secret alone, which is shown this once."""
    terms = options.stated(user=user, expires_in=expires_in, pools=pool)
    token = client.tokens.create(role=role, tenant=tenant, name=name, own_only=own_only, **terms)
    terminal.note(f"Token {token['id']} is {role} for {tenant}. Keep it: it is not shown again.")
    terminal.show(token, as_json, token["token"])


@commands.add("list")
def list_tokens(
    client: Client, tenant: options.OfTenant = None, user: options.OfUser = None, as_json: Json = False
) -> None:
    """List the tokens, without their secrets."""
    tokens = list(client.tokens.list(tenant=tenant, user=user))
    terminal.show_list(tokens, as_json, _row, "No tokens. Issue one with `berth tokens create`.")


@commands.add()
def revoke(client: Client, token_id: Id, preview: Preview) -> None:
    """Revoke a token by its id, at once."""
    token = client.tokens.revoke(token_id, **preview.query)
    preview.show(token, f"{'Would revoke' if preview.dry_run else 'Revoked'} token {token['id']}.")


def _row(token: Document) -> terminal.Row:
    return {
        "ID": token["id"],
        "TENANT": units.owner(token),
        "ROLE": token["role"] + (f" of {', '.join(token['pools'])}" if token["pools"] else ""),
        "CREATED": units.instant(token["created_at"]),
        "EXPIRES": units.instant(token["expires_at"]) or "never",
        "NAME": token["name"] or "",
    }
