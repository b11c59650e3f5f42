"""`berth tenants` and `berth tokens`."""

from typing import Annotated

import typer

from app.cli import files, options, terminal, units
from app.cli.client import Client, route
from app.cli.connection import connected
from app.cli.exits import Document
from app.cli.options import Id, Json, Name, option, stated

tenants = typer.Typer(help="Set the weights and quotas of the teams that share Berth.", no_args_is_help=True)
tokens = typer.Typer(help="Issue and revoke tokens.", no_args_is_help=True)


@tenants.command("list")
@connected
def list_tenants(client: Client, as_json: Json = False) -> None:
    """List the tenants, with their quotas and what they hold now."""
    terminal.show(client.listing("tenants"), as_json, _tabulate_tenants)


@tenants.command()
@connected
def show(client: Client, name: Name, as_json: Json = False) -> None:
    """Show a tenant's limits, and what it holds now."""
    terminal.show(client.get(route("tenants", name)), as_json, _describe_tenant)


@tenants.command("set")
@connected
def set_tenant(
    client: Client,
    name: Name,
    quota: Annotated[
        list[str] | None, option("NAME=AMOUNT", "A resource's limit; NAME= lifts it. Repeatable.", "--quota")
    ] = None,
    pool: Annotated[str, option("NAME", "The pool that the quotas are in.", "--pool")] = "default",
    weight: Annotated[float | None, option("N", "Its weight in the queue's fair share.", "--weight")] = None,
    max_priority: Annotated[int | None, option("N", "The highest priority.", "--max-priority")] = None,
    borrow: Annotated[bool | None, options.flag("Whether preemptible work is free of quotas.")] = None,
    file: Annotated[str | None, option("FILE", "All its limits, in YAML or JSON.", "--file", "-f")] = None,
    as_json: Json = False,
) -> None:
    """Create a tenant, or change its limits. Without --file, what is not given stays."""
    weight = options.finite("--weight", weight)
    tenant = files.read_mapping(file) if file else client.find(route("tenants", name)) or {}
    changes = stated(weight=weight, max_priority=max_priority, quotas=quota and {pool: options.pairs(quota)})
    if borrow is not None:
        changes["may_borrow"] = borrow
    limits = files.without_blanks(files.overlaid(tenant, changes))
    terminal.show(client.send("PUT", route("tenants", name), limits), as_json, _describe_tenant)


@tenants.command()
@connected
def delete(client: Client, name: Name, as_json: Json = False) -> None:
    """Delete a tenant that has no live bookings, and revoke its tokens."""
    tenant = client.send("DELETE", route("tenants", name))
    terminal.show(tenant, as_json, lambda _: terminal.say(f"Deleted tenant {name}."))


@tokens.command()
@connected
def create(
    client: Client,
    role: Annotated[str, option("ROLE", "admin, scheduler, agent, extender or viewer.", "--role")],
    tenant: Annotated[str, option("NAME", "The tenant that it acts for.", "--tenant")] = "default",
    name: Annotated[str | None, option("TEXT", "A note of what it is for.", "--name")] = None,
    as_json: Json = False,
) -> None:
    """Issue a token. Standard output holds the secret alone, which is shown this once."""
    # A repeat after a lost answer would leave a second token that nobody knows of.
    token = client.send("POST", "tokens", stated(role=role, tenant=tenant, name=name), patience_seconds=0)
    terminal.note(f"Token {token['id']} is {role} for {tenant}. Keep it: it is not shown again.")
    terminal.show(token, as_json, lambda _: terminal.say(token["token"]))


@tokens.command("list")
@connected
def list_tokens(client: Client, tenant: options.OfTenant = None, as_json: Json = False) -> None:
    """List the tokens, without their secrets."""
    terminal.show(client.listing("tokens", tenant=tenant), as_json, _tabulate_tokens)


@tokens.command()
@connected
def revoke(client: Client, token_id: Id, as_json: Json = False) -> None:
    """Revoke a token by its id, at once."""
    token = client.send("DELETE", route("tokens", token_id))
    terminal.show(token, as_json, lambda _: terminal.say(f"Revoked token {token['id']}."))


def _by_pool(amounts: Document) -> str:
    return "; ".join(f"{pool}: {units.amounts(numbers)}" for pool, numbers in amounts.items() if numbers)


def _tabulate_tenants(listed: list[Document]) -> None:
    terminal.table(
        ("NAME", "WEIGHT", "QUOTAS", "IN USE"),
        ([t["name"], f"{t['weight']:g}", _by_pool(t["quotas"]), _by_pool(t["in_use"])] for t in listed),
    )


def _describe_tenant(tenant: Document) -> None:
    terminal.details(
        {
            "Tenant": tenant["name"],
            "Weight": f"{tenant['weight']:g}",
            "Max priority": "any" if tenant["max_priority"] is None else str(tenant["max_priority"]),
            "May borrow": "yes" if tenant["may_borrow"] else "no",
            "Quotas": _by_pool(tenant["quotas"]) or "none",
            "In use": _by_pool(tenant["in_use"]),
        }
    )


def _tabulate_tokens(listed: list[Document]) -> None:
    terminal.table(
        ("ID", "TENANT", "ROLE", "CREATED", "NAME"),
        ([t["id"], t["tenant"], t["role"], units.instant(t["created_at"]), t["name"] or ""] for t in listed),
        "No tokens. Issue one with `berth tokens create`.",
    )
