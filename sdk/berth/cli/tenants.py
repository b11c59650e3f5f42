"""`berth tenants`."""

from collections.abc import Sequence
from typing import Annotated

from berth import defaults, units
from berth.cli import editing, options, terminal
from berth.cli.connection import ClientCommands
from berth.cli.options import Json, Name, clearable, option, stated
from berth.client import Client
from berth.replies import Document

commands = ClientCommands(help="Set the limits of the departments and teams.")


@commands.add("list")
def list_tenants(client: Client, as_json: Json = False) -> None:
    """List the tenants as a tree, with their limits and what they hold now."""
    terminal.show(list(client.tenants.list()), as_json, _tabulate)


@commands.add()
def show(client: Client, name: Name, as_json: Json = False) -> None:
    """Show a tenant's limits, and what it holds now."""
    terminal.show(client.tenants.get(name), as_json, _describe)


@commands.add("set")
def set_tenant(
    client: Client,
    name: Name,
    quota: Annotated[
        list[str] | None, option("NAME=AMOUNT", "A resource's limit; NAME= lifts it. Repeatable.")
    ] = None,
    user_quota: Annotated[list[str] | None, option("NAME=AMOUNT", "The same, for each of its users.")] = None,
    budget: Annotated[list[str] | None, option("NAME=HOURS", "The same, in resource-hours a period.")] = None,
    budget_period: Annotated[str | None, option("PERIOD", "week, month, quarter or year.")] = None,
    borrow_limit: Annotated[
        list[str] | None, option("NAME=AMOUNT", "How far it may borrow past a quota.")
    ] = None,
    max_queued: Annotated[
        str | None, option("N", "The most requests each user may have waiting; '' for any.")
    ] = None,
    max_duration: Annotated[str | None, option("DURATION", "The longest hold; '' for no limit.")] = None,
    pool: Annotated[str, option("NAME", "The pool that those limits are in.")] = defaults.POOL,
    parent: Annotated[str | None, option("NAME", "The tenant above it; '' for none.")] = None,
    weight: Annotated[float | None, option("N", "Its weight in the queue's fair share.")] = None,
    max_priority: Annotated[int | None, option("N", "The highest priority.")] = None,
    borrow: Annotated[bool | None, options.flag("Whether preemptible work is free of quotas.")] = None,
    group: Annotated[
        list[str] | None, option("GROUP=ROLE", "A sign-on group's role: scheduler or viewer; GROUP= ends it.")
    ] = None,
    file: Annotated[str | None, option("FILE", "All its limits, in YAML or JSON.", "--file", "-f")] = None,
    as_json: Json = False,
) -> None:
    """Create a tenant, or change its limits. Without --file, what is not given stays."""
    weight = options.finite("--weight", weight)
    changes = stated(weight=weight, max_priority=max_priority, oidc_groups=options.pairs(group))
    changes |= clearable(parent=parent, budget_period=budget_period, max_duration=max_duration)
    changes |= clearable(may_borrow=borrow)
    if max_queued is not None:
        changes["max_queued"] = options.number("--max-queued", max_queued)
    limits = stated(quotas=quota, user_quotas=user_quota, budgets=budget, borrow_limits=borrow_limit)
    changes |= {field: {pool: options.pairs(given)} for field, given in limits.items()}
    tenant = editing.merge(client.tenants.get, client.tenants.put, name, changes, file)
    terminal.show(tenant, as_json, _describe)


@commands.add()
def delete(client: Client, name: Name, as_json: Json = False) -> None:
    """Delete a tenant that has no children and no live bookings, and revoke its tokens."""
    terminal.show(client.tenants.delete(name), as_json, f"Deleted tenant {name}.")


def _by_pool(amounts: Document) -> str:
    return "; ".join(f"{pool}: {units.amounts(numbers)}" for pool, numbers in amounts.items() if numbers)


def _shares(by_name: Document) -> str:
    return "; ".join(f"{name}: {share:.3g}" for name, share in by_name.items() if share)


def _tabulate(listed: Sequence[Document]) -> None:
    parents = {tenant["name"]: tenant["parent"] or "" for tenant in listed}

    def path(name: str) -> list[str]:
        return [*path(parent), name] if (parent := parents[name]) in parents else [name]

    terminal.table(
        ("NAME", "WEIGHT", "SHARE", "QUOTAS", "IN USE", "HOURS LEFT"),
        (
            [
                "  " * (len(path(tenant["name"])) - 1) + tenant["name"],
                f"{tenant['weight']:g}",
                _shares(tenant["share"]),
                *(_by_pool(tenant[field]) for field in ("quotas", "in_use", "budget_left")),
            ]
            for tenant in sorted(listed, key=lambda tenant: path(tenant["name"]))
        ),
    )


def _describe(tenant: Document) -> None:
    budgets = _by_pool(tenant["budgets"])
    terminal.details(
        {
            "Tenant": tenant["name"],
            "Parent": tenant["parent"],
            "Weight": f"{tenant['weight']:g}",
            "Max priority": "any" if tenant["max_priority"] is None else str(tenant["max_priority"]),
            "May borrow": "yes" if tenant["may_borrow"] else "no",
            "Quotas": _by_pool(tenant["quotas"]) or "none",
            "User quotas": _by_pool(tenant["user_quotas"]),
            "Budgets": budgets and f"{budgets} (hours a {tenant['budget_period']})",
            "From above": [
                f"{one['field']} of {one['tenant']}: "
                + _by_pool({one["pool"]: {one["resource"]: one["limit"]}})
                for one in tenant["effective_limits"]
                if one["tenant"] != tenant["name"]
            ],
            "Hours left": _by_pool(tenant["budget_left"]),
            "Borrow limits": _by_pool(tenant["borrow_limits"]),
            "Max queued": None if tenant["max_queued"] is None else str(tenant["max_queued"]),
            "Max duration": units.duration(tenant["max_duration"]),
            "Groups": units.pairs(tenant["oidc_groups"]),
            "In use": _by_pool(tenant["in_use"]),
            "Preemptible": _by_pool(tenant["borrowed"]),
            "Share": _shares(tenant["share"]),
            **{f"User shares in {pool}": _shares(users) for pool, users in tenant["user_shares"].items()},
        }
    )
