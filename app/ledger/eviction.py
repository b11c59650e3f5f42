"""The fewest holds to evict so that a gang fits.

Exact among a few candidates, and for one member on a node with a few holds. Past that it is greedy, and
then every victim that can stay is put back.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from app.ledger.arrays import Ints
from app.ledger.fit import Room, copies
from app.ledger.ledger import Ledger, Owner
from app.ledger.model import NODE_ITSELF, Gang, Hold, Window
from app.ledger.placement import candidates, place

_EXHAUSTIVE = 8
_REPLACED_ONE_BY_ONE = 32
_MOST_CELLS = 2_000_000
_NEWCOMER = ("newcomer", "")


def evict(
    ledger: Ledger, gang: Gang, window: Window, evictable: Sequence[Owner]
) -> tuple[Hold, list[Owner]] | None:
    """The gang's hold and its victims, taken from `evictable`, which lists the cheapest to lose first."""

    def without(victims: Sequence[Owner]) -> Hold | None:
        with ledger.supposing(dict.fromkeys(victims)):
            return place(ledger, gang, window)

    ordered, enough = _most_useful_first(ledger, gang, window, evictable)
    while (hold := without(ordered[:enough])) is None:
        if enough >= len(ordered):
            return None
        enough = 2 * enough + 1
    victims = _in_the_way(ledger, hold, ordered[:enough])
    if len(evictable) <= _EXHAUSTIVE:
        for size in range(1, len(victims)):
            for fewer in combinations(evictable, size):
                if smaller := without(fewer):
                    return smaller, list(fewer)
    elif len(victims) <= _REPLACED_ONE_BY_ONE:
        for spared in victims[::-1]:
            others = [victim for victim in victims if victim != spared]
            if others and (smaller := without(others)):
                hold, victims = smaller, others
    return hold, victims


def _in_the_way(ledger: Ledger, hold: Hold, suspects: list[Owner]) -> list[Owner]:
    """With the new hold in place, put back each suspect that leaves it room, the dearest first."""
    real = {owner: ledger.holds[owner] for owner in suspects}
    nodes = {placement.node for placement in hold.placements}
    victims = []
    with ledger.supposing(dict.fromkeys(suspects)):
        for owner in reversed(suspects):
            ledger.put(owner, real[owner])
            contends = ledger.budgets(hold.tenant, hold.preemptible) or any(
                placement.node in nodes for placement in real[owner].placements
            )
            if contends and not ledger.allows(_NEWCOMER, hold):
                ledger.put(owner, None)
                victims.append(owner)
    return victims[::-1] or suspects


def _most_useful_first(
    ledger: Ledger, gang: Gang, window: Window, evictable: Sequence[Owner]
) -> tuple[list[Owner], int]:
    """All the evictable, those that free the most seats each first, and how many of them are worth a try."""
    cost = {owner: rank for rank, owner in enumerate(evictable)}
    fleet = ledger.fleet
    eligible = set(candidates(ledger, gang).tolist())
    nodes = {placement.node for owner in evictable for placement in ledger.holds[owner].placements}
    offers = []
    for node in sorted(nodes):
        if (column := fleet.columns[node]) in eligible:
            here = sorted((owner for owner in ledger.owners_on(node) if owner in cost), key=cost.__getitem__)
            if victims := _best_offer(ledger, gang, window, column, here):
                seats, owners = victims
                offers.append((len(owners) / seats, max(cost[owner] for owner in owners), owners))
    offers.sort()
    useful = dict.fromkeys(owner for _, _, owners in offers for owner in owners)
    return list(useful | dict.fromkeys(evictable)), len(offers[0][2]) if offers else len(evictable)


def _best_offer(
    ledger: Ledger, gang: Gang, window: Window, column: int, owners: list[Owner]
) -> tuple[int, list[Owner]] | None:
    """On one node: the seats that can be gained at the fewest victims a seat, and those victims."""
    node = ledger.fleet.specs[column].name
    starts_ms, free = ledger.timelines.steps(column)
    windows = np.array([ledger.holds[owner].window for owner in owners])
    instants_ms = np.unique(np.concatenate([starts_ms, windows.ravel(), [window.start_ms]]))
    instants_ms = instants_ms[(window.start_ms <= instants_ms) & (instants_ms < window.end_ms)]
    free = free[:, starts_ms.searchsorted(instants_ms, side="right") - 1]
    taken = np.array([ledger.taken(column, ledger.owners_on(node)[owner]) for owner in owners])
    if len(owners) * free.size > _MOST_CELLS:
        return 1, owners
    covers = (windows[:, :1] <= instants_ms) & (instants_ms < windows[:, 1:])
    freed = taken[:, :, None] * covers[:, None, :]
    sizes = (taken / np.maximum(ledger.fleet.offered[:, column], 1)).max(axis=1)
    if len(owners) <= _EXHAUSTIVE:
        subsets = (np.arange(2 ** len(owners))[:, None] >> np.arange(len(owners))) & 1
        gained = np.tensordot(subsets, freed, axes=1)
    else:  # nobody, each alone, and ever more of the largest
        order = np.argsort(-sizes, kind="stable")
        alone = np.eye(len(owners), dtype=np.int64)
        subsets = np.vstack([0 * alone[:1], alone, alone[order].cumsum(axis=0)])
        gained = np.concatenate([0 * freed[:1], freed, freed[order].cumsum(axis=0)])
    room = Room(ledger.fleet, np.full(len(subsets), column), (free + gained).min(axis=2).T)
    seats = _seats(ledger, gang, room)
    seats -= seats[0]
    if not seats.any():
        return None
    best = int(np.where(seats > 0, subsets.sum(axis=1) / np.maximum(seats, 1), np.inf).argmin())
    return seats.item(best), [owner for owner, chosen in zip(owners, subsets[best], strict=True) if chosen]


def _seats(ledger: Ledger, gang: Gang, room: Room) -> Ints:
    seats = np.zeros(len(room.columns), np.int64)
    for group in gang.groups:
        if ledger.fleet.index.allowed(group.demand)[room.columns[0]]:
            count = np.minimum(copies(room, ledger.need(group.demand)), group.count)
            if group.same == NODE_ITSELF:
                count *= count == group.count
            seats += np.minimum(count, 1) if group.apart else count
    return seats
