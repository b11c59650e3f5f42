"""New room for a hold that exists: elsewhere, in another size, or for the members that were lost."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from app.ledger.amounts import GPU_MEMORY
from app.ledger.arrays import Ints
from app.ledger.fit import fits
from app.ledger.ledger import Owner
from app.ledger.model import Demand, Gang, Group, Hold, Placement, Window
from app.ledger.verifier import misplaced, nodes_over_capacity, overdrawn
from app.scheduler.allocator import reallocate
from app.scheduler.placement import place
from app.scheduler.proposal import NEWCOMER
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import ON_WRITER, StepBudget

_NO_TENANT = ""


def place_instead(
    ledger: ScoredLedger, owner: Owner, gang: Gang, window: Window, *, steps: StepBudget | None = None
) -> Hold | None:
    """A hold to replace the owner's. A quota lowered since does not stop a move that adds nothing."""
    with ledger.simulate({owner: None}):
        if hold := place(ledger, gang, window, steps=steps):
            return hold
        if len(ledger.accounts(gang)) == len(ledger.shared_accounts):
            return None
        unmetered = place(ledger, replace(gang, tenant=_NO_TENANT), window, steps=steps)
    hold = unmetered and gang.holding(window, unmetered.placements)
    return hold if hold and not overdrawn(ledger, owner, hold, gang) else None


def replace_lost(
    ledger: ScoredLedger, owner: Owner, gang: Gang, *, steps: StepBudget | None = None
) -> Hold | None:
    """The owner's hold with its lost members on other nodes, true to `same` and `apart` with the rest."""
    hold = ledger.holds[owner]
    window = Window(ledger.now_ms, hold.window.end_ms)
    placements = list(hold.placements)
    for group in gang.groups:
        lost = [at for at, member in enumerate(placements) if member.group == group.name and member.lost]
        if not lost:
            continue
        kept = tuple(placement for placement in placements if not placement.lost)
        own = [placement for placement in kept if placement.group == group.name]
        more = Gang((replace(group, count=len(lost)),), _NO_TENANT)
        with ledger.simulate({owner: replace(hold, placements=kept)}):
            found = place_beside(ledger, more, own, window, beside(ledger, group, own), steps)
        if found is None:
            return None
        for at, placement in zip(lost, found.placements, strict=True):
            placements[at] = placement
    moved = replace(hold, placements=tuple(placements))
    return None if overdrawn(ledger, owner, moved, gang) else moved


def repair(ledger: ScoredLedger, gang: Gang, hold: Hold) -> Hold:
    """The hold with the members on nodes that have filled up meanwhile moved, if that is quick."""
    if misplaced(ledger, gang, hold.placements):
        return hold
    short = set(nodes_over_capacity(ledger, NEWCOMER, hold))
    placements, steps = list(hold.placements), StepBudget(ON_WRITER)
    for group in gang.groups if short else ():
        own = [at for at, member in enumerate(placements) if member.group == group.name]
        if moving := [at for at in own if placements[at].node in short]:
            kept = [placements[at] for at in own if placements[at].node not in short]
            among = beside(ledger, group, kept)
            among = among[~np.isin(among, [ledger.fleet.columns[member.node] for member in placements])]
            more = Gang((replace(group, count=len(moving)),), _NO_TENANT)
            found = place_beside(ledger, more, kept, hold.window, among, steps)
            if found is None:
                return hold
            for at, member in zip(moving, found.placements, strict=True):
                placements[at] = member
    return replace(hold, placements=tuple(placements))


def place_beside(
    ledger: ScoredLedger,
    more: Gang,
    kept: Sequence[Placement],
    window: Window,
    among: Ints,
    steps: StepBudget | None,
) -> Hold | None:
    """More members of one group. With `near`, they join the domains of those that are kept if they can."""
    taken = [ledger.fleet.columns[placement.node] for placement in kept]
    for label in more.groups[0].near if kept else ():
        codes = ledger.fleet.index.label_codes(label)
        close = among[np.isin(codes[among], codes[taken]) & (codes[among] >= 0)]
        if hold := place(ledger, more, window, close, steps=steps):
            return hold
    return place(ledger, more, window, among, steps=steps)


def beside(ledger: ScoredLedger, group: Group, kept: Sequence[Placement]) -> Ints:
    """The nodes on which members of the group may join those that are kept."""
    index = ledger.fleet.index
    columns = index.eligible(group.demand)
    taken = [ledger.fleet.columns[placement.node] for placement in kept]
    for label, must_differ in ((group.same, False), (group.apart, True)):
        if label and kept:
            codes = index.label_codes(label)
            columns = columns[np.isin(codes[columns], codes[taken], invert=must_differ)]
    return columns


def resize(ledger: ScoredLedger, owner: Owner, demand: Demand, window: Window) -> tuple[Placement, ...]:
    """The owner's members with another demand, on their nodes and cards, or none if the cards are lacking.

    Whether the rest fits is for the verifier to say.
    """
    footprint, fleet, members = ledger.footprint(demand), ledger.fleet, ledger.holds[owner].placements
    columns = np.unique([fleet.columns[member.node] for member in members])
    start_ms = max(window.start_ms, ledger.now_ms)
    span = Window(start_ms, max(window.end_ms, start_ms + 1))  # a victim may have no time left
    if not footprint.plain.keys() <= fleet.rows.keys():
        return ()
    if demand.exclusive:
        return members if fits(ledger.idle_headroom(columns), footprint).all() else ()
    room = ledger.headroom(columns, span)
    resized = []
    for member in members:
        position = int(columns.searchsorted(column := fleet.columns[member.node]))
        new = reallocate(room.only(np.array([position])), footprint, member)
        if new is None:
            return ()
        room.free[:, position] -= np.maximum(ledger.taken(column, [new]) - ledger.taken(column, [member]), 0)
        resized.append(_regranted(member, new, demand))
    return tuple(resized)


def _regranted(old: Placement, new: Placement, demand: Demand) -> Placement:
    """A grant that covers what is asked never grows, whatever the quantum has become since."""
    kept = {
        name: old.granted[name]
        for name, units in demand.resources
        if name != GPU_MEMORY and units <= old.granted.get(name, 0) < new.granted[name]
    }
    quanta = {name: slices for name, slices in new.quanta.items() if name not in kept}
    quanta |= {name: slices for name, slices in old.quanta.items() if name in kept}
    return replace(new, granted=new.granted | kept, quanta=quanta, lost=old.lost)
