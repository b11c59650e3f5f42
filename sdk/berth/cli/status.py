"""`berth status`: who holds what, until when, and who waits."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import groupby
from typing import Annotated

from berth import units
from berth.cli import node_views, options, terminal
from berth.cli.options import Json, option
from berth.client import Client
from berth.replies import Document

Row = list[terminal.Piece]
_FEWEST_LINES = 40
_MOST_WAITING = 10
_WAITING_READ = 1000
_FOR_MORE = "narrow it, or give --all"
_AN_INSTANT = timedelta(milliseconds=1)


def status(
    client: Client,
    pool: options.InPool = None,
    node: Annotated[str | None, option("TEXT", "Only nodes with this in a name or label.")] = None,
    tenant: options.OfTenant = None,
    user: options.OfUser = None,
    everything: Annotated[bool, options.flag("Show all, however long it gets.", "--all", "-a")] = False,
    as_json: Json = False,
) -> None:
    """Show who holds each node and card, until when, and who waits."""
    with terminal.progress("Reading the pools"):
        pools = [client.pools.get(pool)] if pool else list(client.pools.list())
        in_use = [each for each in pools if each["nodes"] or each["queued"]] or pools[:1]
        read = [_read(client, each, node, tenant, user) for each in in_use]
    if as_json:
        terminal.write_json(read)
        return
    if not read:
        terminal.note("No pools; those of this token have been deleted.")
    lines = max(shutil.get_terminal_size().lines, _FEWEST_LINES)
    for position, each in enumerate(read):
        if position:
            terminal.say()
        _describe(each, None if everything else lines // len(read))


def _read(
    client: Client, pool: Document, search: str | None, tenant: str | None, user: str | None
) -> Document:
    summaries = {node.name: node for node in client.pools.nodes(pool["name"])}
    caller = client.tokens.whoami()
    now, shows_others = caller.now, not (tenant or user or caller.role == "admin")
    nodes = []
    for row in client.pools.timeline(pool["name"], start=now, end=now + _AN_INSTANT, search=search):
        wanted = [span for span in row.spans if tenant in (None, span.tenant) and user in (None, span.user)]
        if row.node in summaries and (wanted or not (tenant or user)):
            unseen = _unseen(summaries[row.node], row["spans"]) if shows_others or row.omitted else None
            nodes.append({**summaries[row.node], "holds": wanted, "unseen": unseen})
    whose: Document = {"pool": pool["name"], "tenant": tenant, "user": user, "limit": _WAITING_READ}
    queued = sorted(client.reservations.list(state="queued", **whose), key=lambda one: one.position or 0)
    ahead = [
        *client.reservations.list(state="scheduled", **whose),
        *client.dags.list(state="scheduled", **whose),
    ]
    waiting = queued + sorted(ahead, key=lambda one: one["start"])
    return {"pool": pool, "now": now.isoformat(), "nodes": nodes, "waiting": waiting}


def _unseen(node: Document, spans: list[Document]) -> Document | None:
    """What is held beyond the caller's sight: cards, and amounts of what the node has."""
    amounts = {
        name: rest
        for name, size in node["capacity"].items()
        if name in ("cpu", "memory", "gpu")
        and (rest := node["held"].get(name, 0) * size - sum(s["granted"].get(name, 0) for s in spans))
        > size / 1000  # shares are rounded
    }
    seen = {card for span in spans for card in span["gpu_indexes"]}
    cards = [card for card, share in enumerate(node["cards"]) if share and card not in seen]
    return {"gpu_indexes": cards, "granted": amounts} if cards or amounts else None


def _describe(read: Document, lines: int | None) -> None:
    pool, now = read["pool"], datetime.fromisoformat(read["now"])
    free = (f"{cell} {heading.lower()}" for heading, cell in units.free_cells(pool).items() if cell)
    facts = [units.count(pool["nodes"], "node"), *free]
    terminal.say((f"Pool {pool['name']}", "bold"), f": {', '.join(facts)}, {pool['queued']:,} queued")
    waiting = [_waiting_row(one, now) for one in read["waiting"]]
    most_waiting = min(len(waiting), _MOST_WAITING, lines // 4) if lines else len(waiting)
    room = max(lines - most_waiting - 7, 3) if lines else None
    headings = ["NODE", "STATE", "CARDS", "WHO", "UNTIL", "HOLDS", "ID", "NAME"]
    rows = list(_folded((node, list(_holder_rows(node, now))) for node in read["nodes"]))
    if room and len(rows) > room:
        headings = ["NODE", "STATE", "FREE CARDS", "HELD BY"]
        rows = list(_folded((node, [_summary_row(node, now)]) for node in read["nodes"]))
    terminal.table(headings, rows[:room], "No nodes match.")
    terminal.say_more(rows, room, _FOR_MORE)
    headings = ["WAITING", "WHO", "STARTS", "ASKS", "HELD UP BY", "ID", "NAME"]
    terminal.excerpt(headings, waiting, most_waiting, _FOR_MORE)


def _folded(nodes: Iterable[tuple[Document, list[Row]]]) -> Iterator[Row]:
    """Neighbours that would read alike, such as idle nodes or a gang's, share their rows."""
    for (state, rows), alike in groupby(nodes, lambda each: (node_views.state(each[0]), each[1])):
        names = [node["name"] for node, _ in alike]
        name = f"{names[0]} to {names[-1]} ({len(names):,})" if len(names) > 2 else ",".join(names)
        yield from ([name, state, *row] for row in rows)


def _holder_rows(node: Document, now: datetime) -> Iterator[Row]:
    for hold in sorted(node["holds"], key=lambda one: (not one["gpu_indexes"], one["gpu_indexes"])):
        until = _when(hold["end"], now) or "no end"
        yield [
            units.ranges(hold["gpu_indexes"]),
            units.owner(hold),
            (f"{until}, preemptible", "yellow") if hold["preemptible"] else until,
            "whole node" if hold["exclusive"] else units.amounts(hold["granted"]),
            hold["id"],
            "/".join(filter(None, (hold["name"], hold["task"]))),
        ]
    if unseen := node["unseen"]:
        cards, granted = units.ranges(unseen["gpu_indexes"]), units.amounts(unseen["granted"])
        yield [cards, ("others", "dim"), "", granted, "", ""]
    if node["unusable_cards"]:
        yield [units.ranges(node["unusable_cards"]), ("not usable", "red"), "", "", "", ""]
    if _free_cards(node) or not (node["holds"] or unseen):
        yield [_free_cards(node), ("free", "green"), "", "", "", ""]


def _summary_row(node: Document, now: datetime) -> Row:
    by_owner = defaultdict(list)
    for hold in node["holds"]:
        by_owner[units.owner(hold)].append(hold)
    holders = []
    for owner, holds in sorted(by_owner.items()):
        cards = units.ranges(card for hold in holds for card in hold["gpu_indexes"])
        ends = [hold["end"] for hold in holds]
        until = f"until {_when(max(ends), now)}" if all(ends) else "with no end"
        holders.append(f"{owner}{cards and f' on {cards}'} {until}")
    if node["unseen"]:
        holders.append("others")
    return [_free_cards(node), "; ".join(holders) or ("free", "green")]


def _waiting_row(booking: Document, now: datetime) -> Row:
    if booking["state"] == "queued":
        place, start = f"no. {booking['position']}", _when(booking["estimated_start"], now)
        start = f"about {start}" if start else "not known"
    else:
        place, start = "booked", _when(booking["start"], now)
    dag = f"DAG, at most {units.amounts(booking['peak'])}" if booking.get("peak") else "DAG"
    asks = units.asks(booking) if "groups" in booking else dag
    reasons = ", ".join(why["reason"] for why in booking.get("waiting_for") or ())
    return [place, units.owner(booking), start, asks, reasons, booking["id"], booking["name"] or ""]


def _free_cards(node: Document) -> str:
    idle = {card for card, share in enumerate(node["cards"]) if not share}
    return units.ranges(sorted(idle.difference(node["unusable_cards"])))


def _when(instant: str | None, now: datetime) -> str:
    """In local time, with the date unless that is today."""
    if instant is None:
        return ""
    then = datetime.fromisoformat(instant).astimezone()
    clock = f"{then:%H:%M}" if then.date() == now.astimezone().date() else f"{then:%Y-%m-%d %H:%M}"
    return f"{clock} ({units.duration(max(round((then - now).total_seconds()), 0))})"
