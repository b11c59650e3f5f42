"""`berth pools`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from berth import defaults, units
from berth.cli import editing, options, terminal
from berth.cli.connection import ClientCommands
from berth.cli.options import Json, Name, clearable, option, stated
from berth.client import Client
from berth.replies import Document

commands = ClientCommands(help="Set the policy of pools, and see what they have free.")
NameOrDefault = Annotated[str, typer.Argument(metavar="NAME")]


@commands.add("list")
def list_pools(client: Client, as_json: Json = False) -> None:
    """List the pools, with what each has free now."""
    terminal.show_list(list(client.pools.list()), as_json, _row)


@commands.add()
def show(client: Client, name: NameOrDefault = defaults.POOL, as_json: Json = False) -> None:
    """Show a pool's policy and capacity."""
    terminal.show(client.pools.get(name), as_json, _describe)


@commands.add("set")
def set_pool(
    client: Client,
    name: Name,
    strategy: Annotated[str | None, option("NAME", "pack, best_fit, spread or balanced.")] = None,
    quantum: Annotated[
        list[str] | None, option("NAME=AMOUNT", "A resource's slice; NAME= removes it.")
    ] = None,
    shared: Annotated[
        list[str] | None, option("NAME=AMOUNT", "A resource of the whole pool; NAME= removes it.")
    ] = None,
    default_duration: Annotated[
        str | None, option("DURATION", "What a request with no end gets; '' for none.")
    ] = None,
    max_duration: Annotated[str | None, option("DURATION", "The longest hold; '' for no limit.")] = None,
    auto_preempt: Annotated[
        bool | None, options.flag("Whether firm work evicts preemptible work unasked.")
    ] = None,
    max_grace: Annotated[str | None, option("DURATION", "The longest notice of eviction to be had.")] = None,
    queue_order: Annotated[str | None, option("ORDER", "arrival or smallest.")] = None,
    patience: Annotated[str | None, option("DURATION", "The wait after which size no longer counts.")] = None,
    half_life: Annotated[
        str | None, option("DURATION", "How soon fair share forgets past use; 0 at once.")
    ] = None,
    share_weight: Annotated[
        list[str] | None, option("NAME=N", "What a core, card or GiB costs in a share; NAME= removes it.")
    ] = None,
    file: Annotated[str | None, option("FILE", "The whole policy, in YAML or JSON.", "--file", "-f")] = None,
    as_json: Json = False,
) -> None:
    """Create a pool, or change its policy. Without --file, what is not given stays."""
    changes = stated(strategy=strategy, quantum=options.pairs(quantum), shared=options.pairs(shared))
    changes |= clearable(default_duration=default_duration, max_duration=max_duration, max_grace=max_grace)
    weights = {
        resource: text and options.number("--share-weight", text)  # `merge` removes what is left empty
        for resource, text in options.pairs(share_weight).items()
    }
    queue = stated(order=queue_order, weights=weights) | clearable(patience=patience, half_life=half_life)
    changes |= stated(queue=queue) | clearable(auto_preempt=auto_preempt)
    terminal.show(editing.merge(client.pools.get, client.pools.put, name, changes, file), as_json, _describe)


@commands.add()
def delete(client: Client, name: Name, as_json: Json = False) -> None:
    """Delete a pool that has no nodes."""
    terminal.show(client.pools.delete(name), as_json, f"Deleted pool {name}.")


@commands.add()
def availability(
    client: Client,
    name: NameOrDefault = defaults.POOL,
    start: options.Start = None,
    end: options.End = None,
    as_json: Json = False,
) -> None:
    """Show what a pool has free over time, summed over its ready nodes."""
    steps = list(client.pools.availability(name, start=options.instant(start), end=options.instant(end)))
    terminal.show(steps, as_json, _tabulate_steps)


def _row(pool: Document) -> terminal.Row:
    size = {"NAME": pool["name"], "NODES": str(pool["nodes"]), **units.free_cells(pool)}
    return {**size, "QUEUED": str(pool["queued"]), "STRATEGY": pool["strategy"]}


def _describe(pool: Document) -> None:
    queue = pool["queue"]
    terminal.details(
        {
            "Pool": pool["name"],
            "Strategy": pool["strategy"],
            "Quantum": units.amounts(pool["quantum"]),
            "Shared": units.amounts(pool["shared"]),
            "Default duration": units.duration(pool["default_duration"]),
            "Max duration": units.duration(pool["max_duration"]),
            "Auto preempt": "yes" if pool["auto_preempt"] else None,
            "Max grace": units.duration(pool["max_grace"] or None),
            "Queue order": queue["order"],
            "Patience": units.duration(queue["patience"]),
            "Half-life": units.duration(queue["half_life"]),
            "Share weights": ", ".join(f"{r}={weight:g}" for r, weight in queue["weights"].items()),
            "Nodes": str(pool["nodes"]),
            "Capacity": units.amounts(pool["capacity"]),
            "Free": units.amounts(pool["free"]),
            "Queued": str(pool["queued"] or ""),
        }
    )


def _tabulate_steps(steps: Sequence[Document]) -> None:
    names = sorted({name for step in steps for name in step["free"]}, key=units.resource_order)
    terminal.table(
        ("FROM", *(name.upper() for name in names)),
        (
            [units.instant(step["start"]), *(units.amount(name, step["free"].get(name, 0)) for name in names)]
            for step in steps
        ),
    )
