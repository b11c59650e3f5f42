"""Nodes and their cards, as the commands show them."""

from berth import units
from berth.cli import terminal
from berth.replies import Document


def describe(node: Document) -> None:
    taints = ["=".join(filter(None, (taint["key"], taint["value"]))) for taint in node["taints"]]
    timeout, heard = units.duration(node["heartbeat_timeout"]), units.instant(node["last_heartbeat"])
    terminal.details(
        {
            "Node": node["name"],
            "State": state(node),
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


def state(node: Document) -> terminal.Piece:
    return terminal.state(node["state"], silent=node.get("silent"), overcommitted=node["overcommitted"])


def row(node: Document) -> terminal.Row:
    identity = {"NAME": node["name"], "POOL": node["pool"], "STATE": state(node)}
    return {**identity, **units.free_cells(node), "LABELS": units.pairs(node["labels"])}
