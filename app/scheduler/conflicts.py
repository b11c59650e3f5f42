"""The holds that stand in a gang's way. Every refusal asks, so this searches for nothing."""

from collections.abc import Iterator
from itertools import chain, islice
from operator import mul

import numpy as np

from app.ledger.arrays import Floats, Ints
from app.ledger.fit import Constraint, Headroom, constraints
from app.ledger.ledger import Owner
from app.ledger.model import Gang, Window
from app.scheduler.gang.groups import PoolGroup
from app.scheduler.placement import candidates, is_single, lacking, least_granted
from app.scheduler.scored_ledger import ScoredLedger

_MOST_GROUPS = 4
_MOST_HOLDS = 20_000
"""Holders of an account are looked for among this many of the newest holds."""
_MOST_HOLDS_ON_A_NODE = 64


def in_the_way(
    ledger: ScoredLedger, gang: Gang, window: Window, limit: int, among: Ints | None = None
) -> list[tuple[Owner, str]]:
    """Up to `limit` holds, each once and with a node of its own, the most telling first.

    Holders of a quota or a shared resource that is short come first. Then come the holds on the nodes that
    are nearest to taking another member, the largest first. The queue's claims count as holds.
    """
    found: dict[Owner, str] = {}
    if is_single(gang) and among is None:
        on_nodes = _on_nodes_for_one(ledger, gang, window, limit)
    else:
        on_nodes = _on_nodes(ledger, gang, window, limit, among)
    for owner, node in chain(_on_accounts(ledger, gang, window), on_nodes):
        found.setdefault(owner, node)
        if len(found) >= limit:
            break
    return list(found.items())


def _on_accounts(ledger: ScoredLedger, gang: Gang, window: Window) -> Iterator[tuple[Owner, str]]:
    accounts = [account for account in ledger.accounts(gang) if not account.is_budget]
    short = lacking(accounts, least_granted(ledger, gang), window) if accounts else []
    draws_on: dict[object, list[str]] = {}
    for owner, hold in islice(reversed(ledger.holds.items()), _MOST_HOLDS if short else 0):
        payer = hold.tenant, hold.user, hold.preemptible
        if payer not in draws_on:
            draws_on[payer] = [account.resource for account in short if account.is_drawn_on_by(hold)]
        if draws_on[payer] and hold.window.overlaps(window) and hold.total().keys() & draws_on[payer]:
            yield owner, hold.placements[0].node


def _on_nodes_for_one(
    ledger: ScoredLedger, gang: Gang, window: Window, limit: int
) -> Iterator[tuple[Owner, str]]:
    """As `_on_nodes`, with few passes over the nodes: this is the refusal that comes in thousands."""
    footprint = ledger.footprint(gang.groups[0].demand)
    room = ledger.headroom(candidates(ledger, gang), window, footprint)
    unmet = [(one, ~holds) for one in constraints(room, footprint) if not (holds := one.holds()).all()]
    if not unmet or not np.logical_or.reduce([fails for _, fails in unmet]).all():
        return
    missing = np.where(ledger.usable(gang).take(room.columns), 0, np.inf)
    for constraint, fails in unmet:
        missing += fails * (1 - _nearest_card(constraint.have, constraint))
    for _ in range(2 * limit):
        if missing[position := int(missing.argmin())] == np.inf:
            return
        missing[position], short = np.inf, np.zeros(len(room.free), np.int64)
        short[[row for constraint, fails in unmet if fails[position] for row in constraint.rows]] = 1
        yield from _holders(ledger, room.columns.item(position), short, window)


def _on_nodes(
    ledger: ScoredLedger, gang: Gang, window: Window, limit: int, among: Ints | None
) -> Iterator[tuple[Owner, str]]:
    largest = sorted(gang.groups, key=lambda group: (-group.count, group.name))[:_MOST_GROUPS]
    groups = [PoolGroup(ledger, [group]) for group in largest]
    rooms = {group: _room(ledger, group, window, among) for group in groups}
    stuck = [group for group in groups if group.most_members(rooms[group]) < group.count]
    # Groups that each fit alone are in each other's way, and then every hold on their nodes matters.
    for group in stuck or (groups if len(gang.groups) > 1 else []):
        room = rooms[group]
        positions, short = _nearest(ledger, group, room)
        for position in positions[: 2 * limit].tolist():
            yield from _holders(ledger, room.columns.item(position), short[:, position], window)


def _room(ledger: ScoredLedger, group: PoolGroup, window: Window, among: Ints | None) -> Headroom:
    columns = ledger.fleet.index.eligible(group.group.demand) if among is None else among
    footprint = group.footprint if group.count == 1 else None
    return ledger.headroom(columns[group.eligible(columns)], window, footprint)


def _nearest(ledger: ScoredLedger, group: PoolGroup, room: Headroom) -> tuple[Ints, Ints]:
    """The nodes that would take more members if idle, best first; and the rows that each is short in."""
    now, idle = group.per_node(room), group.per_node(ledger.idle_headroom(room.columns))
    short, missing = np.zeros(room.free.shape, np.int64), np.zeros(len(now))
    for constraint in constraints(room, group.footprint):
        binds = constraint.copies() <= now
        short[list(constraint.rows)] |= binds
        rest = np.remainder(np.maximum(constraint.have, 0), constraint.want, dtype=np.int64)
        missing += binds * (1 - _nearest_card(rest, constraint))
    helps = (idle > now) & (group.per_domain(room.columns, idle) >= group.count)
    order = np.lexsort((missing, -group.per_domain(room.columns, now)))
    return order[helps[order]], short


def _nearest_card(have: Ints, constraint: Constraint) -> Floats:
    """The part of the constraint's want that each node has, on its best card if it is about cards."""
    parts: Floats = np.maximum(have, 0) / constraint.want
    return parts if parts.ndim == 1 else parts.max(axis=0, initial=0)


def _holders(ledger: ScoredLedger, column: int, short: Ints, window: Window) -> list[tuple[Owner, str]]:
    fleet, node = ledger.fleet, ledger.fleet.specs[column].name
    weights = (short / np.maximum(fleet.offered[:, column], 1)).tolist()
    held = (item for item in ledger.owners_on(node).items() if ledger.holds[item[0]].window.overlaps(window))
    largest_first = sorted(
        (-sum(map(mul, weights, fleet.taken(column, members, ledger.policy.shared))), owner)
        for owner, members in islice(held, _MOST_HOLDS_ON_A_NODE)
    )
    return [(owner, node) for size, owner in largest_first if size]
