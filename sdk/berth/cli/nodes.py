"""`berth nodes`."""

from typing import Annotated, Literal

import typer

from berth import units
from berth.cli import editing, files, options, terminal
from berth.cli.connection import connected
from berth.cli.exits import bad_input
from berth.cli.options import DryRun, Expect, File, InPool, Json, Name, option, stated
from berth.client import Client
from berth.models import NodeChanges
from berth.replies import Document

commands = typer.Typer(help="Register, inspect, drain and label nodes.", no_args_is_help=True)

Names = Annotated[list[str] | None, typer.Argument(metavar="NAME", help="The nodes, by name.")]
Selector = Annotated[list[str] | None, option("KEY=VALUE", "The nodes with this label.", "--selector", "-s")]
_OUTCOMES = ("created", "updated", "unchanged", "missing", "drained")
_FATES = ("moved", "degraded")
_NAMES_A_REQUEST = 100


@commands.command("list")
@connected
def list_nodes(
    client: Client,
    pool: InPool = None,
    state: Annotated[str | None, option("STATE", "Only ready, draining or down.", "--state")] = None,
    selector: Selector = None,
    as_json: Json = False,
) -> None:
    """List nodes, with what each has free now."""
    with terminal.progress("Reading the nodes"):
        nodes = list(client.nodes.list(pool=pool, state=state, selector=selector))
    hint = "Add some with `berth agent` or `berth nodes import`."
    empty = "No nodes match." if pool or state or selector else f"No nodes. {hint}"
    terminal.show_list(nodes, as_json, _row, empty)


@commands.command()
@connected
def show(
    client: Client,
    name: Name,
    at: Annotated[str | None, option("TIME", "What is free then, such as +2h.", "--at")] = None,
    as_json: Json = False,
) -> None:
    """Show a node, and what it and each of its cards have free."""
    terminal.show(client.nodes.get(name, at=options.instant(at)), as_json, describe)


@commands.command()
@connected
def add(
    client: Client,
    name: Name,
    capacity: options.Resources,
    pool: options.Pool = None,
    label: options.Labels = None,
    taint: options.Taints = None,
    address: options.NodeAddress = None,
    dry_run: DryRun = False,
    expect: Expect = None,
    as_json: Json = False,
) -> None:
    """Register a node, or replace what was declared about it."""
    if not capacity:
        raise bad_input("Say what the node has, as in --cpu 64 --memory 512Gi.")
    labels, taints = options.pairs(label), options.taints(taint)
    node = stated(capacity=capacity, pool=pool, labels=labels, taints=taints, address=address)
    reply = client.nodes.put(name, node, dry_run=dry_run, expect=expect)
    terminal.show_change(reply, as_json, describe, dry_run)


@commands.command()
@connected
def apply(
    client: Client, file: File, dry_run: DryRun = False, expect: Expect = None, as_json: Json = False
) -> None:
    """Register the nodes of a YAML or JSON file, all or none: one node, a list, or `nodes:` and a list."""
    nodes = []
    for document in files.parse(file, files.read_bytes(file)):
        listed = document["nodes"] if isinstance(document, dict) and set(document) == {"nodes"} else document
        nodes += listed if isinstance(listed, list) else [listed]
    if not nodes:
        raise bad_input("The file lists no nodes.")
    with terminal.progress(f"Registering {units.count(len(nodes), 'node')}"):
        changes = client.nodes.register(nodes, dry_run=dry_run, expect=expect)
    _report(changes, dry_run, as_json)


@commands.command("import")
@connected
def import_nodes(
    client: Client,
    source: Annotated[
        Literal["kubernetes", "slurm", "csv"], typer.Argument(metavar="FORMAT", help="What wrote the file.")
    ],
    file: File,
    pool: options.Pool = None,
    prefix: Annotated[str | None, option("TEXT", "Put before every name.", "--prefix")] = None,
    missing: Annotated[
        Literal["keep", "drain"], typer.Option(help="What to do with the pool's nodes that the file lacks.")
    ] = "keep",
    dry_run: DryRun = False,
    expect: Expect = None,
    as_json: Json = False,
) -> None:
    """Register the nodes of an inventory, all or none. It is safe to repeat."""
    content = files.read_bytes(file)
    with terminal.progress("Importing the nodes"):
        changes = client.nodes.import_file(
            source, content, pool=pool, prefix=prefix, missing=missing, dry_run=dry_run, expect=expect
        )
    _report(changes, dry_run, as_json)


def _add_state_command(verb: str, state: str, summary: str) -> None:
    @commands.command(verb, help=summary)
    @connected
    def set_state(
        client: Client,
        names: Names = None,
        selector: Selector = None,
        pool: InPool = None,
        dry_run: DryRun = False,
        expect: Expect = None,
        as_json: Json = False,
    ) -> None:
        _report(_patch(client, names, selector, pool, {"state": state}, dry_run, expect), dry_run, as_json)


_add_state_command("drain", "draining", "Keep new work off nodes. What runs stays, and the rest moves.")
_add_state_command("down", "down", "Say that nodes have failed. What runs there is degraded.")
_add_state_command("undrain", "ready", "Let nodes take work again.")


@commands.command()
@connected
def card(
    client: Client,
    name: Name,
    indexes: Annotated[list[int], typer.Argument(metavar="INDEX", help="The cards, from 0.")],
    usable: Annotated[bool, options.flag("Whether they take work.", "--usable/--unusable")],
    reason: Annotated[str | None, option("TEXT", "Why they do not.", "--reason")] = None,
    dry_run: DryRun = False,
    expect: Expect = None,
    as_json: Json = False,
) -> None:
    """Keep work off some of a node's cards, or let them take it again. It outlasts the agent."""
    change = {"usable": usable} | stated(reason=reason)

    def attempt() -> Document:
        node = client.nodes.get(name)
        count = len(node.gpu_free)
        if strangers := [index for index in indexes if not 0 <= index < count]:
            raise bad_input(
                f"Node {name} has {units.count(count, 'card')}, from 0, and no card {strangers[0]}."
            )
        patch = {"gpus": [change if index in indexes else {} for index in range(count)]}
        return _patch_one(client, node, patch, dry_run, expect, if_match=node.etag)

    _report(attempt() if expect else editing.retried(attempt), dry_run, as_json)


@commands.command()
@connected
def label(
    client: Client,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="NAME|KEY=VALUE", help="Nodes, and labels to set.")
    ] = None,
    remove: Annotated[list[str] | None, option("KEY", "A label to remove. Repeatable.", "--remove")] = None,
    selector: Selector = None,
    pool: InPool = None,
    dry_run: DryRun = False,
    expect: Expect = None,
    as_json: Json = False,
) -> None:
    """Set or remove labels. They outlast imports and agents."""
    names = [word for word in words or () if "=" not in word]
    labels = dict.fromkeys(remove or ()) | options.pairs([word for word in words or () if "=" in word])
    if not labels:
        raise bad_input("Give a label to set, as KEY=VALUE, or one to --remove.")
    _report(_patch(client, names, selector, pool, {"labels": labels}, dry_run, expect), dry_run, as_json)


@commands.command()
@connected
def delete(
    client: Client,
    name: Name,
    force: Annotated[bool, options.flag("End the bookings that it has.", "--force")] = False,
    as_json: Json = False,
) -> None:
    """Remove a node that has no bookings."""
    node = client.nodes.delete(name, force=force)
    terminal.show(node, as_json, lambda _: terminal.say(f"Deleted node {name}."))


@commands.command("hand-over")
@connected
def hand_over(client: Client, name: Name, as_json: Json = False) -> None:
    """Take a node from its agent, so that the agent of another machine can have the name."""
    said = f"Node {name} now goes to the next agent that registers it."
    terminal.show(client.nodes.hand_over(name), as_json, lambda _: terminal.say(said))


def describe(node: Document) -> None:
    taints = ["=".join(filter(None, (taint["key"], taint["value"]))) for taint in node["taints"]]
    timeout, heard = units.duration(node["heartbeat_timeout"]), units.instant(node["last_heartbeat"])
    terminal.details(
        {
            "Node": node["name"],
            "State": state_of(node),
            "Pool": node["pool"],
            "Capacity": units.amounts(node["capacity"]),
            "Free": units.amounts(node["free"]),
            "Cards free": " ".join(f"{card}:{share:.0%}" for card, share in enumerate(node["gpu_free"])),
            "Labels": [f"{key}={value}" for key, value in sorted(node["labels"].items())],
            "Taints": " ".join(taints),
            "Address": node["address"],
            "Declared by": "its agent" if node["has_agent"] else None,
            "Heartbeat": timeout and f"{heard}; down after {timeout} of silence",
        }
    )
    if node["gpus"]:
        terminal.say()
        headings = "CARD", "MODEL", "MEMORY", "ISLAND", "NUMA", "UUID", "NOTE"
        terminal.table(headings, (_card_row(*numbered) for numbered in enumerate(node["gpus"])))


def _card_row(index: int, card: Document) -> list[terminal.Piece]:
    profiles = " ".join(instance["profile"] for instance in card["instances"])
    note = (profiles and f"MIG {profiles}") if card["usable"] else f"Not usable. {card['reason'] or ''}"
    memory = card["memory"] and units.amount("gpu_memory", card["memory"])
    cells = index, card["model"], memory, card["island"], card["numa"], card["uuid"], note
    return ["" if cell is None else str(cell) for cell in cells]


def state_of(node: Document) -> terminal.Piece:
    return terminal.state(node["state"], silent=node.get("silent"), overcommitted=node["overcommitted"])


def _row(node: Document) -> terminal.Row:
    identity = {"NAME": node["name"], "POOL": node["pool"], "STATE": state_of(node)}
    return {**identity, **units.free_cells(node), "LABELS": units.pairs(node["labels"])}


def _patch(
    client: Client,
    names: list[str] | None,
    selector: list[str] | None,
    pool: str | None,
    patch: Document,
    dry_run: bool,
    expect: str | None,
) -> Document:
    if bool(names) == bool(selector or pool):
        raise bad_input("Say which nodes: either by name, or with --selector or --pool.")
    if names and len(set(names)) == 1:
        return _patch_one(client, client.nodes.get(names[0]), patch, dry_run, expect)
    if not names:
        matched = client.nodes.update_many(
            patch, selector=selector, pool=pool, dry_run=dry_run, expect=expect
        )
        if not (matched.updated or matched.unchanged):
            raise bad_input("No nodes match.")
        return matched
    names = list(dict.fromkeys(names))
    parts = [names[first : first + _NAMES_A_REQUEST] for first in range(0, len(names), _NAMES_A_REQUEST)]
    # Each part has a preview of its own.
    previews = expect.split(",", len(parts) - 1) if expect else [None] * len(parts)
    if len(previews) < len(parts):
        raise bad_input("--expect is not from a dry run of these nodes.")

    def send(*, dry_run: bool, first: int = 0) -> list[NodeChanges]:
        return [
            client.nodes.update_many(patch, names=part, dry_run=dry_run, expect=preview)
            for part, preview in zip(parts[first:], previews[first:], strict=True)
        ]

    send(dry_run=True, first=1)  # so that one misspelt name changes nothing
    replies = send(dry_run=dry_run)
    changes = {
        key: list(dict.fromkeys(item for reply in replies for item in getattr(reply, key)))
        for key in (*_OUTCOMES, *_FATES, "warnings")
    }
    return changes | stated(preview=",".join(reply["preview"] for reply in replies) if dry_run else None)


def _patch_one(
    client: Client,
    old: Document,
    patch: Document,
    dry_run: bool,
    expect: str | None,
    if_match: str | None = None,
) -> Document:
    new = client.nodes.update(old["name"], patch, dry_run=dry_run, expect=expect, if_match=if_match)
    outcome = "unchanged" if all(old[field] == new[field] for field in patch) else "updated"
    changes: Document = {key: [] for key in _OUTCOMES} | {outcome: [old["name"]]}
    return changes | {fate: new[fate] for fate in _FATES} | stated(preview=new.get("preview"))


def _report(changes: Document, dry_run: bool, as_json: bool) -> None:
    nouns = dict.fromkeys(_OUTCOMES, "node") | dict.fromkeys(_FATES, "booking")
    lines = {
        key.capitalize(): f"{units.count(len(changes[key]), noun)}: {units.some(changes[key])}"
        for key, noun in nouns.items()
        if changes.get(key)
    }
    terminal.show_change(changes, as_json, lambda _: terminal.details(lines), dry_run)
