"""`berth nodes`."""

from typing import Annotated, Literal

import typer

from berth import units
from berth.cli import editing, files, node_views, options, terminal
from berth.cli.connection import ClientCommands
from berth.cli.exits import bad_input
from berth.cli.options import File, InPool, Json, Name, option, stated
from berth.cli.previews import Preview
from berth.client import Client
from berth.models import NodeChanges
from berth.replies import Document

commands = ClientCommands(help="Register, inspect, drain and label nodes.")

Names = Annotated[list[str] | None, typer.Argument(metavar="NAME", help="The nodes, by name.")]
Selector = Annotated[list[str] | None, option("KEY=VALUE", "The nodes with this label.", "--selector", "-s")]
_OUTCOMES = ("created", "updated", "unchanged", "missing", "drained")
_EFFECTS = ("moved", "degraded")
_NAMES_A_REQUEST = 100


@commands.add("list")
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
    terminal.show_list(nodes, as_json, node_views.row, empty)


@commands.add()
def show(
    client: Client,
    name: Name,
    at: Annotated[str | None, option("TIME", "What is free then, such as +2h.")] = None,
    as_json: Json = False,
) -> None:
    """Show a node, and what it and each of its cards have free."""
    terminal.show(client.nodes.get(name, at=options.instant(at)), as_json, node_views.describe)


@commands.add()
def add(
    client: Client,
    name: Name,
    capacity: options.Resources,
    pool: options.Pool = None,
    label: options.Labels = None,
    taint: options.Taints = None,
    address: options.NodeAddress = None,
    *,
    preview: Preview,
) -> None:
    """Register a node, or replace what was declared about it."""
    if not capacity:
        raise bad_input("Say what the node has, as in --cpu 64 --memory 512Gi.")
    labels, taints = options.pairs(label), options.taints(taint)
    node = stated(capacity=capacity, pool=pool, labels=labels, taints=taints, address=address)
    preview.show(client.nodes.put(name, node, **preview.query), node_views.describe)


@commands.add()
def apply(client: Client, file: File, preview: Preview) -> None:
    """Register the nodes of a YAML or JSON file, all or none: one node, a list, or `nodes:` and a list."""
    nodes = []
    for document in files.parse(file, files.read_bytes(file)):
        listed = document["nodes"] if isinstance(document, dict) and set(document) == {"nodes"} else document
        nodes += listed if isinstance(listed, list) else [listed]
    if not nodes:
        raise bad_input("The file lists no nodes.")
    with terminal.progress(f"Registering {units.count(len(nodes), 'node')}"):
        changes = client.nodes.register(nodes, **preview.query)
    _report(changes, preview)


@commands.add("import")
def import_nodes(
    client: Client,
    source: Annotated[
        Literal["kubernetes", "slurm", "csv"], typer.Argument(metavar="FORMAT", help="What wrote the file.")
    ],
    file: File,
    pool: options.Pool = None,
    prefix: Annotated[str | None, option("TEXT", "Put before every name.")] = None,
    missing: Annotated[
        Literal["keep", "drain"], typer.Option(help="What to do with the pool's nodes that the file lacks.")
    ] = "keep",
    *,
    preview: Preview,
) -> None:
    """Register the nodes of an inventory, all or none. It is safe to repeat."""
    content = files.read_bytes(file)
    with terminal.progress("Importing the nodes"):
        changes = client.nodes.import_file(
            source, content, pool=pool, prefix=prefix, missing=missing, **preview.query
        )
    _report(changes, preview)


def _add_state_command(verb: str, state: str, summary: str) -> None:
    @commands.add(verb, help=summary)
    def set_state(
        client: Client,
        names: Names = None,
        selector: Selector = None,
        pool: InPool = None,
        *,
        preview: Preview,
    ) -> None:
        _report(_patch(client, names, selector, pool, {"state": state}, preview), preview)


_add_state_command("drain", "draining", "Keep new work off nodes. What runs stays, and the rest moves.")
_add_state_command("down", "down", "Say that nodes have failed. What runs there is degraded.")
_add_state_command("undrain", "ready", "Let nodes take work again.")


@commands.add()
def card(
    client: Client,
    name: Name,
    indexes: Annotated[list[int], typer.Argument(metavar="INDEX", help="The cards, from 0.")],
    usable: Annotated[bool, options.flag("Whether they take work.", "--usable/--unusable")],
    reason: Annotated[str | None, option("TEXT", "Why they do not.")] = None,
    *,
    preview: Preview,
) -> None:
    """Keep work off some of a node's cards, or let them take it again. It outlasts the agent."""
    change = {"usable": usable} | stated(reason=reason)

    def attempt() -> Document:
        node = client.nodes.get(name)
        count = len(node.gpu_free)
        if unknown := [index for index in indexes if not 0 <= index < count]:
            raise bad_input(
                f"Node {name} has {units.count(count, 'card')}, from 0, and no card {unknown[0]}."
            )
        patch = {"gpus": [change if index in indexes else {} for index in range(count)]}
        return _patch_one(client, node, patch, preview, if_match=node.etag)

    _report(attempt() if preview.expect else editing.retried(attempt), preview)


@commands.add()
def label(
    client: Client,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="NAME|KEY=VALUE", help="Nodes, and labels to set.")
    ] = None,
    remove: Annotated[list[str] | None, option("KEY", "A label to remove. Repeatable.")] = None,
    selector: Selector = None,
    pool: InPool = None,
    *,
    preview: Preview,
) -> None:
    """Set or remove labels. They outlast imports and agents."""
    names = [word for word in words or () if "=" not in word]
    labels = dict.fromkeys(remove or ()) | options.pairs([word for word in words or () if "=" in word])
    if not labels:
        raise bad_input("Give a label to set, as KEY=VALUE, or one to --remove.")
    _report(_patch(client, names, selector, pool, {"labels": labels}, preview), preview)


@commands.add()
def delete(
    client: Client,
    name: Name,
    force: Annotated[bool, options.flag("End the bookings that it has.", "--force")] = False,
    as_json: Json = False,
) -> None:
    """Remove a node that has no bookings."""
    terminal.show(client.nodes.delete(name, force=force), as_json, f"Deleted node {name}.")


@commands.add("hand-over")
def hand_over(client: Client, name: Name, as_json: Json = False) -> None:
    """Take a node from its agent, so that the agent of another machine can have the name."""
    said = f"Node {name} now goes to the next agent that registers it."
    terminal.show(client.nodes.hand_over(name), as_json, said)


def _patch(
    client: Client,
    names: list[str] | None,
    selector: list[str] | None,
    pool: str | None,
    patch: Document,
    preview: Preview,
) -> Document:
    if bool(names) == bool(selector or pool):
        raise bad_input("Say which nodes: either by name, or with --selector or --pool.")
    if names and len(set(names)) == 1:
        return _patch_one(client, client.nodes.get(names[0]), patch, preview)
    if not names:
        matched = client.nodes.update_many(patch, selector=selector, pool=pool, **preview.query)
        if not (matched.updated or matched.unchanged):
            raise bad_input("No nodes match.")
        return matched
    names = list(dict.fromkeys(names))
    parts = [names[first : first + _NAMES_A_REQUEST] for first in range(0, len(names), _NAMES_A_REQUEST)]
    # Each part has a preview of its own.
    digests = [None] * len(parts) if preview.expect is None else preview.expect.split(",", len(parts) - 1)
    if len(digests) < len(parts):
        raise bad_input("--expect is not from a dry run of these nodes.")

    def send(*, dry_run: bool, first: int = 0) -> list[NodeChanges]:
        return [
            client.nodes.update_many(patch, names=part, dry_run=dry_run, expect=digest)
            for part, digest in zip(parts[first:], digests[first:], strict=True)
        ]

    send(dry_run=True, first=1)  # so that one misspelt name changes nothing
    replies = send(dry_run=preview.dry_run)
    changes = {
        key: list(dict.fromkeys(item for reply in replies for item in getattr(reply, key)))
        for key in (*_OUTCOMES, *_EFFECTS, "warnings")
    }
    return changes | stated(preview=preview.dry_run and ",".join(reply["preview"] for reply in replies))


def _patch_one(
    client: Client, old: Document, patch: Document, preview: Preview, if_match: str | None = None
) -> Document:
    new = client.nodes.update(old["name"], patch, **preview.query, if_match=if_match)
    outcome = "unchanged" if all(old[field] == new[field] for field in patch) else "updated"
    changes: Document = {key: [] for key in _OUTCOMES} | {outcome: [old["name"]]}
    return changes | {effect: new[effect] for effect in _EFFECTS} | stated(preview=new.get("preview"))


def _report(changes: Document, preview: Preview) -> None:
    nouns = dict.fromkeys(_OUTCOMES, "node") | dict.fromkeys(_EFFECTS, "booking")
    lines = {
        key.capitalize(): f"{units.count(len(changes[key]), noun)}: {units.some(changes[key])}"
        for key, noun in nouns.items()
        if changes.get(key)
    }
    preview.show(changes, lambda _: terminal.details(lines))
