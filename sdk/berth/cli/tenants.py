"""`berth tenants`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from berth import defaults
from berth.cli import files, options, terminal, units
from berth.cli.connection import connected
from berth.cli.exits import found
from berth.cli.options import Json, Name, option, stated
from berth.client import Client
from berth.replies import Document

commands = typer.Typer(help="Set the weights and quotas of the teams that share Berth.", no_args_is_help=True)


@commands.command("list")
@connected
def list_tenants(client: Client, as_json: Json = False) -> None:
    """List the tenants, with their quotas and what they hold now."""
    terminal.show(list(client.tenants.list()), as_json, _tabulate)


@commands.command()
@connected
def show(client: Client, name: Name, as_json: Json = False) -> None:
    """Show a tenant's limits, and what it holds now."""
    terminal.show(client.tenants.get(name), as_json, _describe)


@commands.command("set")
@connected
def set_tenant(
    client: Client,
    name: Name,
    quota: Annotated[
        list[str] | None, option("NAME=AMOUNT", "A resource's limit; NAME= lifts it. Repeatable.", "--quota")
    ] = None,
    pool: Annotated[str, option("NAME", "The pool that the quotas are in.", "--pool")] = defaults.POOL,
    weight: Annotated[float | None, option("N", "Its weight in the queue's fair share.", "--weight")] = None,
    max_priority: Annotated[int | None, option("N", "The highest priority.", "--max-priority")] = None,
    borrow: Annotated[bool | None, options.flag("Whether preemptible work is free of quotas.")] = None,
    group: Annotated[
        list[str] | None,
        option("GROUP=ROLE", "A sign-on group's role: scheduler or viewer; GROUP= ends it.", "--group"),
    ] = None,
    file: Annotated[str | None, option("FILE", "All its limits, in YAML or JSON.", "--file", "-f")] = None,
    as_json: Json = False,
) -> None:
    """Create a tenant, or change its limits. Without --file, what is not given stays."""
    weight = options.finite("--weight", weight)
    tenant = files.read_mapping(file) if file else found(client.tenants.get, name) or {}
    changes = stated(weight=weight, max_priority=max_priority, quotas=quota and {pool: options.pairs(quota)})
    if group:
        changes["oidc_groups"] = options.pairs(group)
    if borrow is not None:
        changes["may_borrow"] = borrow
    limits = files.without_blanks(files.overlaid(tenant, changes))
    terminal.show(client.tenants.put(name, limits), as_json, _describe)


@commands.command()
@connected
def delete(client: Client, name: Name, as_json: Json = False) -> None:
    """Delete a tenant that has no live bookings, and revoke its tokens."""
    tenant = client.tenants.delete(name)
    terminal.show(tenant, as_json, lambda _: terminal.say(f"Deleted tenant {name}."))


def _by_pool(amounts: Document) -> str:
    return "; ".join(f"{pool}: {units.amounts(numbers)}" for pool, numbers in amounts.items() if numbers)


def _tabulate(listed: Sequence[Document]) -> None:
    terminal.table(
        ("NAME", "WEIGHT", "QUOTAS", "IN USE"),
        ([t["name"], f"{t['weight']:g}", _by_pool(t["quotas"]), _by_pool(t["in_use"])] for t in listed),
    )


def _describe(tenant: Document) -> None:
    terminal.details(
        {
            "Tenant": tenant["name"],
            "Weight": f"{tenant['weight']:g}",
            "Max priority": "any" if tenant["max_priority"] is None else str(tenant["max_priority"]),
            "May borrow": "yes" if tenant["may_borrow"] else "no",
            "Quotas": _by_pool(tenant["quotas"]) or "none",
            "Groups": units.pairs(tenant.get("oidc_groups", {})),
            "In use": _by_pool(tenant["in_use"]),
        }
    )
