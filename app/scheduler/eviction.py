"""The fewest holds to evict so that a gang fits.

Exact among a few candidates, and for one member on a node with a few holds. Past that it is greedy, and
then every victim that can stay is put back. For a gang, an integer program then looks for fewer.
"""

from collections.abc import Sequence
from heapq import nsmallest
from itertools import combinations

import numpy as np
from msgspec.structs import replace

from app.ledger.accounts import Account
from app.ledger.arrays import Ints, distinct
from app.ledger.fit import Headroom, copies
from app.ledger.ledger import Owner, by_node
from app.ledger.model import NODE_ITSELF, Gang, Group, Hold, Window
from app.ledger.verifier import nodes_over_capacity
from app.scheduler.placement import (
    candidates,
    drawn_from,
    is_single,
    lacking,
    least_granted,
    place,
    reading_steps,
)
from app.scheduler.proposal import NEWCOMER
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.scoring.strategies import member_summary
from app.scheduler.steps import OutOfStepsError, StepBudget
from app.scheduler.victims import fewer_victims

_EXHAUSTIVE = 8
_REPLACED_ONE_BY_ONE = 32
_GROUPS_WEIGHED = 8
_MOST_CELLS = 2_000_000
_FLOAT_SLACK = 1e-9


def evict(
    ledger: ScoredLedger,
    gang: Gang,
    window: Window,
    evictable: Sequence[Owner],
    *,
    steps: StepBudget | None = None,
) -> tuple[Hold, list[Owner]] | None:
    """The gang's hold and its victims, taken from `evictable`, which lists the cheapest to lose first."""
    try:
        return _evict(ledger, gang, window, evictable, steps or StepBudget())
    except OutOfStepsError:
        return None


def _evict(
    ledger: ScoredLedger, gang: Gang, window: Window, evictable: Sequence[Owner], steps: StepBudget
) -> tuple[Hold, list[Owner]] | None:
    def without(victims: Sequence[Owner]) -> Hold | None:
        steps.charge(200 + _lifting_steps(ledger, victims))
        with ledger.simulate(dict.fromkeys(victims)):
            hold = place(ledger, gang, window, steps=steps)
        if steps.is_spent:
            raise OutOfStepsError
        return hold

    steps.charge(reading_steps(gang) + 10 * len(evictable))
    steps.charge(_lifting_steps(ledger, evictable) // 10)
    if short := lacking(ledger.accounts(gang), least_granted(ledger, gang), window):
        evictable = sorted(evictable, key=lambda owner: -_part_held(ledger.holds[owner], short))
    ordered, enough = _most_useful_first(ledger, gang, window, evictable, steps)
    while (hold := without(ordered[:enough])) is None:
        if enough >= len(ordered):
            return None
        enough = 2 * enough + 1
    steps.charge(2 * _lifting_steps(ledger, ordered[:enough]))
    victims = _in_the_way(ledger, hold, ordered[:enough])
    if len(evictable) <= _EXHAUSTIVE:
        for fewer in (some for size in range(1, len(victims)) for some in combinations(evictable, size)):
            if not steps.is_low and (smaller := without(fewer)):
                return smaller, list(fewer)
        return hold, victims
    for spared in victims[::-1] if len(victims) <= _REPLACED_ONE_BY_ONE else ():
        others = [victim for victim in victims if victim != spared]
        if others and not steps.is_low and (smaller := without(others)):
            hold, victims = smaller, others
    if len(victims) > 1 and not is_single(gang):
        ranks = {owner: rank for rank, owner in enumerate(evictable)}
        proposed = None
        with steps.for_solver() as part:
            proposed = fewer_victims(
                ledger, gang, hold, {o: ranks[o] for o in ordered}, len(victims) - 1, part
            )
        if proposed and (smaller := without(proposed)):
            return smaller, _in_the_way(ledger, smaller, sorted(proposed, key=ranks.__getitem__))
    return hold, victims


def _lifting_steps(ledger: ScoredLedger, owners: Sequence[Owner]) -> int:
    """The cost of taking these holds out of the ledger and putting them back."""
    return 70 * sum(len(ledger.holds[owner].placements) for owner in owners)


def _part_held(hold: Hold, accounts: list[Account]) -> float:
    """How much of these shared resources and quotas evicting the hold would give back."""
    return sum(drawn_from(account, hold) / max(account.limit, 1) for account in accounts)


def _in_the_way(ledger: ScoredLedger, hold: Hold, suspects: list[Owner]) -> list[Owner]:
    """With the new hold in place, put back each suspect that leaves it room, the dearest first."""
    real = {owner: ledger.holds[owner] for owner in suspects}
    members_on, total = by_node(hold), hold.total()
    accounts = ledger.accounts(hold)
    victims = []
    with ledger.simulate(dict.fromkeys(suspects)):
        for owner in reversed(suspects):
            ledger.put(owner, real[owner])
            beside = tuple(member for node in by_node(real[owner]) for member in members_on.get(node, ()))
            if lacking(accounts, total, hold.window) or (
                beside and any(nodes_over_capacity(ledger, NEWCOMER, replace(hold, placements=beside)))
            ):
                ledger.put(owner, None)
                victims.append(owner)
    return victims[::-1] or suspects


def _most_useful_first(
    ledger: ScoredLedger, gang: Gang, window: Window, evictable: Sequence[Owner], steps: StepBudget
) -> tuple[list[Owner], int]:
    """All the evictable, by how many members each makes room for, and how many are worth a first try."""
    cost = {owner: rank for rank, owner in enumerate(evictable)}
    fleet = ledger.fleet
    eligible = set(candidates(ledger, gang).tolist())
    nodes = {placement.node for owner in evictable for placement in ledger.holds[owner].placements}
    held = {
        column: sorted((owner for owner in ledger.owners_on(node) if owner in cost), key=cost.__getitem__)
        for node in sorted(nodes)
        if (column := fleet.columns[node]) in eligible
    }
    # One member needs one node, so the search can stop once no other node can beat the best so far.
    fewest = (
        _fewest_victims(ledger, gang, window, held) if held and is_single(gang) else dict.fromkeys(held, 0)
    )
    bounds = [(count, cost[held[column][count - 1]], column) for column, count in fewest.items()]
    choices: list[tuple[float, int, list[Owner]]] = []
    best = (np.inf, 0)
    groups = nsmallest(_GROUPS_WEIGHED, gang.groups, key=lambda group: (-group.count, repr(group.demand)))
    for count, dearest, column in sorted(bounds):
        if (count, dearest) >= best or (choices and steps.is_low):
            break
        steps.charge(150 + 50 * len(groups) + 20 * len(held[column]))
        if victims := _best_on_node(ledger, groups, window, column, held[column]):
            members, owners = victims
            choices.append((len(owners) / members, max(cost[owner] for owner in owners), owners))
            best = min(best, choices[-1][:2]) if is_single(gang) else best
    choices.sort()
    useful = dict.fromkeys(owner for _, _, owners in choices for owner in owners)
    return list(useful | dict.fromkeys(evictable)), len(choices[0][2]) if choices else len(evictable)


def _fewest_victims(
    ledger: ScoredLedger, gang: Gang, window: Window, held: dict[int, list[Owner]]
) -> dict[int, int]:
    """For each node that evicting might open to one member, a count of victims that it needs at least."""
    fleet, columns = ledger.fleet, np.array(list(held))
    counts = np.array([len(owners) for owners in held.values()])
    takes = [ledger.taken_by(owner, column) for column, owners in held.items() for owner in owners]
    sizes = fleet.index.summarise(np.array(takes).T, columns.repeat(counts))
    largest = np.maximum.reduceat(sizes, counts.cumsum() - counts, axis=1)
    room = ledger.headroom(columns, window)
    free, fewest = fleet.index.summarise(room.free, columns), np.ones(len(columns))
    for row, wanted in member_summary(room, ledger.footprint(gang.groups[0].demand)).items():
        short = wanted * (1 - _FLOAT_SLACK) - free[row]
        fewest = np.maximum(fewest, np.ceil(short / np.maximum(largest[row], _FLOAT_SLACK**2)))
    possible = fewest <= counts
    return dict(zip(columns[possible].tolist(), fewest[possible].astype(np.int64).tolist(), strict=True))


def _best_on_node(
    ledger: ScoredLedger, groups: list[Group], window: Window, column: int, owners: list[Owner]
) -> tuple[int, list[Owner]] | None:
    """On one node: the members that can be gained at the fewest victims each, and those victims."""
    starts_ms, free = ledger.timelines.steps(column)
    windows = np.array([ledger.holds[owner].window for owner in owners])
    instants_ms = distinct(np.concatenate([starts_ms, windows.ravel(), [window.start_ms]]))
    instants_ms = instants_ms[(window.start_ms <= instants_ms) & (instants_ms < window.end_ms)]
    free = free[:, starts_ms.searchsorted(instants_ms, side="right") - 1]
    takes = np.array([ledger.taken_by(owner, column) for owner in owners])
    if len(owners) * free.size > _MOST_CELLS:
        return 1, owners
    covers = (windows[:, :1] <= instants_ms) & (instants_ms < windows[:, 1:])
    freed = takes[:, :, None] * covers[:, None, :]
    sizes = (takes / np.maximum(ledger.fleet.offered[:, column], 1)).max(axis=1)
    if len(owners) <= _EXHAUSTIVE:
        subsets = (np.arange(2 ** len(owners))[:, None] >> np.arange(len(owners))) & 1
        gained = np.tensordot(subsets, freed, axes=1)
    else:  # nobody, each alone, and ever more of the largest
        order = np.argsort(-sizes, kind="stable")
        alone = np.eye(len(owners), dtype=np.int64)
        subsets = np.vstack([0 * alone[:1], alone, alone[order].cumsum(axis=0)])
        gained = np.concatenate([0 * freed[:1], freed, freed[order].cumsum(axis=0)])
    room = Headroom(ledger.fleet, np.full(len(subsets), column), (free + gained).min(axis=2).T)
    members = _members_fitting(ledger, groups, room)
    members -= members[0]
    if not members.any():
        return None
    best = int(np.where(members > 0, subsets.sum(axis=1) / np.maximum(members, 1), np.inf).argmin())
    return members.item(best), [owner for owner, chosen in zip(owners, subsets[best], strict=True) if chosen]


def _members_fitting(ledger: ScoredLedger, groups: list[Group], room: Headroom) -> Ints:
    members = np.zeros(len(room.columns), np.int64)
    for group in groups:
        if ledger.fleet.index.allowed(group.demand)[room.columns[0]]:
            count = np.minimum(copies(room, ledger.footprint(group.demand)), group.count)
            if group.same == NODE_ITSELF:
                count *= count == group.count
            members += np.minimum(count, 1) if group.apart else count
    return members
