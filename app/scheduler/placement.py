"""Where a gang goes in a given window: filter by the fit, rank by the strategy, check the accounts."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from app.ledger.accounts import Account
from app.ledger.amounts import CARD, GPU, Amounts, add_to
from app.ledger.arrays import Ints
from app.ledger.fit import Footprint, Headroom, fits
from app.ledger.model import Gang, Group, Hold, Placement, Window
from app.ledger.times import FOREVER
from app.scheduler.allocator import allocate
from app.scheduler.gang.groups import Unplaceable
from app.scheduler.gang.near import place_near
from app.scheduler.gang.search import GangSearch
from app.scheduler.intervals import FeasibleIntervals
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import OutOfStepsError, StepBudget

_RANKED_EXACTLY = 256
"""Up to this many busy timelines are read to rank their nodes. Past it, most are ranked by their minimum."""
_SAMPLED = 32


def place(
    ledger: ScoredLedger,
    gang: Gang,
    window: Window,
    among: Ints | None = None,
    *,
    steps: StepBudget | None = None,
) -> Hold | None:
    """A hold for the whole gang, or None. `among` narrows the nodes to some columns, in name order."""
    steps = steps or StepBudget()
    if not is_single(gang) and not steps.spend(reading_steps(gang)):
        return None
    if not (accounts := ledger.accounts(gang)):
        placements = _assign(ledger, gang, window, among, steps)
        return gang.holding(window, placements) if placements else None
    least = least_granted(ledger, gang)
    if lacking(accounts, least, window):
        return None
    placements = _assign(ledger, gang, window, among, steps)
    total = gang.holding(window, placements).total() if placements else least
    if total != least and lacking(accounts, total, window):
        if not is_single(gang) and not steps.spend(5 * len(gang.groups) * len(ledger.fleet.columns)):
            return None
        left = _quota_left(accounts, window)
        cheaper = _on_large_cards(ledger, gang, left[GPU]) if GPU in left else gang
        placements = _assign(ledger, cheaper, window, _affordable(ledger, cheaper, left, among), steps)
        if placements and lacking(accounts, gang.holding(window, placements).total(), window):
            return None
    return gang.holding(window, placements) if placements else None


def place_nearest(
    ledger: ScoredLedger, gang: Gang, window: Window, *, steps: StepBudget | None = None
) -> tuple[Placement, ...]:
    """Where the gang would go once others have left, on the ready nodes that have the most free already."""
    steps = StepBudget() if steps is None or is_single(gang) else steps
    try:
        steps.charge(reading_steps(gang))
        index, room = ledger.fleet.index, room_for(ledger, gang, window, steps)
        free = index.summarise(room.free, room.columns)
        columns = room.columns[np.argsort(-((1 / index.largest) @ free), kind="stable")]
        for tried in (2**power for power in range(len(columns).bit_length() + 1)):
            search = GangSearch(ledger, gang.groups, ledger.idle_headroom(columns[:tried]), steps)
            if not isinstance(outcome := search.place(), Unplaceable):
                return outcome
            if tried >= len(columns):
                break
    except OutOfStepsError:
        pass
    return ()


def room_for(
    ledger: ScoredLedger, gang: Gang, window: Window | None, steps: StepBudget, among: Ints | None = None
) -> Headroom:
    """What the gang's nodes have free in the window. With none: if idle, and all were well."""
    nodes = len(ledger.fleet.columns)
    if len(gang.groups) > 1:  # each kind of group, and each label, may cost a pass over the nodes
        kinds = {(g.demand.selector, g.demand.tolerations, g.demand.nodes) for g in gang.groups}
        labels = {key for g in gang.groups for key in (g.same, g.apart, *dict(g.demand.selector)) if key}
        steps.charge(len(kinds) * (20 + nodes // 100) + len(labels) * nodes // 10)
    columns = candidates(ledger, gang, any_state=window is None) if among is None else among
    slots = len(columns) * ledger.timelines.slots // max(nodes, 1) if window else 0
    steps.charge(50 + (len(columns) + slots // 2) * len(ledger.fleet.offered) // 200)
    return ledger.headroom(columns, window) if window else ledger.idle_headroom(columns, any_health=True)


def reading_steps(gang: Gang) -> int:
    """The cost of going through a gang's groups, which comes before all else."""
    return 20 * len(gang.groups)


def candidates(ledger: ScoredLedger, gang: Gang, *, any_state: bool = False) -> Ints:
    """The columns on which some group may sit, by name."""
    index = ledger.fleet.index
    if len(gang.groups) == 1:
        return index.eligible(gang.groups[0].demand, any_state=any_state)
    allowed = np.zeros(len(index.rank), bool)
    for group in gang.groups:
        allowed |= index.allowed(group.demand, any_state=any_state)
    return index.order[allowed[index.order]]


def least_granted(ledger: ScoredLedger, gang: Gang) -> Amounts:
    """What the gang is granted wherever it sits. Whole nodes and shares by GPU memory add to it."""
    total: Amounts = {}
    for group in gang.groups:
        add_to(total, ledger.footprint(group.demand).least_charged(ledger.fleet), group.count)
    return total


def lacking(accounts: Sequence[Account], total: Amounts, window: Window) -> list[Account]:
    return [one for one in accounts if one.resource in total and not one.covers(window, total[one.resource])]


def drawn_from(account: Account, hold: Hold) -> int:
    """How much of a quota or a shared resource the hold takes."""
    units = hold.total().get(account.resource, 0)
    return units if units and account.is_drawn_on_by(hold) else 0


def is_single(gang: Gang) -> bool:
    """One member, with no label that its node must have for `same` or `apart`."""
    group = gang.groups[0]
    return len(gang.groups) == 1 and group.count == 1 and not (group.same or group.apart)


def _assign(
    ledger: ScoredLedger, gang: Gang, window: Window, among: Ints | None, steps: StepBudget
) -> tuple[Placement, ...]:
    if is_single(gang):
        if not gang.groups[0].near:
            return _assign_one(ledger, gang.groups[0], window, among)
        steps = StepBudget()  # one member is always decided exactly
    try:
        room = room_for(ledger, gang, window, steps, among)
        if any(group.near for group in gang.groups):
            outcome = place_near(ledger, gang.groups, room, steps)
        else:
            outcome = GangSearch(ledger, gang.groups, room, steps).place()
    except OutOfStepsError:
        return ()
    return () if isinstance(outcome, Unplaceable) else outcome


def _assign_one(
    ledger: ScoredLedger, group: Group, window: Window, among: Ints | None
) -> tuple[Placement, ...]:
    footprint = ledger.footprint(group.demand)
    if among is not None:
        allowed = ledger.fleet.index.allowed(group.demand)
        column = _best_among(ledger, footprint, window, among[allowed[among]])
    elif group.demand.nodes:
        column = _best_among(ledger, footprint, window, ledger.fleet.index.eligible(group.demand))
    else:
        column = _best_of_all(ledger, footprint, window)
    if column is None:
        return ()
    if footprint.takes_cards or footprint.instances:
        node = ledger.headroom(np.array([column]), window)
        return (allocate(node, footprint, ledger.strategy, group.name),)
    return (footprint.grant(ledger.fleet, column, (), group.name),)


def _best_among(ledger: ScoredLedger, footprint: Footprint, window: Window, columns: Ints) -> int | None:
    """The best node of the first batch of these in which one fits."""
    for first in range(0, len(columns), _RANKED_EXACTLY):
        batch = columns[first : first + _RANKED_EXACTLY]
        scores = ledger.strategy.rank(ledger.headroom(batch, window), footprint)
        if scores[best := scores.argmin()] < np.inf:
            return int(batch[best])
    return None


def _best_of_all(ledger: ScoredLedger, footprint: Footprint, window: Window) -> int | None:
    index = ledger.fleet.index
    if not len(index.order):
        return None
    # The minimum may still count a hold that has passed, so only a yes is final here.
    is_all_future = window.start_ms <= ledger.now_ms and window.end_ms == FOREVER
    if is_all_future and (best := ledger.best(footprint)) is not None:
        return best
    scores = ledger.ranking(footprint)
    best = ledger.first_ranked(scores)
    understated = ledger.minimum_free.understates(window) & index.allowed(footprint.demand)
    too_many = np.count_nonzero(understated) > _RANKED_EXACTLY
    if too_many and best is None:
        open_then = FeasibleIntervals(ledger, footprint, window.duration_ms).columns_at(window.start_ms)
        return _best_among(ledger, footprint, window, open_then)
    if too_many and best is not None and ledger.owners_on(ledger.fleet.specs[best].name):
        return best  # a closer look pays only where it may spare an idle node
    unsure = understated.nonzero()[0]
    if too_many:
        unsure = _sample(unsure[scores[index.rank[unsure]] == np.inf], len(ledger.holds))
    if not len(unsure):
        return best
    scores = scores.copy()
    room = Headroom(ledger.fleet, unsure, ledger.timelines.least_of(unsure, window))
    scores[index.rank[unsure]] = ledger.strategy.rank(room, footprint)
    return ledger.first_ranked(scores)


def _sample(columns: Ints, turn: int) -> Ints:
    """A few of the nodes that are full at other times, and different ones as the ledger changes."""
    stride = -(-len(columns) // _SAMPLED) or 1
    return columns[turn % stride :: stride]


def _quota_left(accounts: list[Account], window: Window) -> Amounts:
    left: Amounts = {}
    for account in accounts:
        if account.tenant is not None:
            left[account.resource] = min(account.least(window), left.get(account.resource, FOREVER))
    return left


def _on_large_cards(ledger: ScoredLedger, gang: Gang, gpu_left: int) -> Gang:
    """The gang with its GPU memory kept to cards of which it is so small a share that the quota pays."""
    groups = []
    for group in gang.groups:
        card_bytes = ledger.footprint(group.demand).card_bytes
        least = max(-(-card_bytes * CARD // max(gpu_left // group.count, 1)), group.demand.min_gpu_memory)
        groups.append(replace(group, demand=replace(group.demand, min_gpu_memory=least)))
    return replace(gang, groups=tuple(groups)) if ledger.fleet.layouts else gang


def _affordable(ledger: ScoredLedger, gang: Gang, left: Amounts, among: Ints | None) -> Ints:
    """The nodes on which no member's grant, where that depends on the node, passes its part of a quota."""
    columns = candidates(ledger, gang) if among is None else among
    affordable = np.ones(len(columns), bool)
    for group in gang.groups:
        footprint = ledger.footprint(group.demand)
        if footprint.depends_on_node:
            idle = ledger.idle_headroom(columns)
            for position in fits(idle, footprint).nonzero()[0].tolist():
                member = (
                    allocate(idle.only(np.array([position])), footprint, ledger.strategy, group.name)
                    if footprint.instances
                    else footprint.grant(ledger.fleet, columns.item(position), (), group.name)
                )
                granted = member.charged
                affordable[position] &= all(granted.get(r, 0) * group.count <= max(left[r], 0) for r in left)
    return columns[affordable]
