"""Placing a gang in which some group has `near`. Whether it fits is decided as if none had."""

from collections.abc import Sequence

from app.ledger.fit import Headroom
from app.ledger.model import Group, Placement
from app.scheduler.gang.greedy import place_in_order
from app.scheduler.gang.groups import Placed, PoolGroup, Unplaceable
from app.scheduler.gang.search import GangSearch
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import StepBudget


def place_near(
    ledger: ScoredLedger, asked: Sequence[Group], room: Headroom, steps: StepBudget
) -> tuple[Placement, ...] | Unplaceable:
    """Groups with `near` choose first. If the others then lack room, each makes the best of what is left."""
    anyhow = GangSearch(ledger, asked, room, steps).place() if len(asked) > 1 else ()
    if isinstance(anyhow, Unplaceable):
        return anyhow
    groups = [PoolGroup(ledger, [group]) for group in asked]
    order = sorted(groups, key=lambda one: (not one.group.near, -one.count, one.group.name))
    if not anyhow:
        placed = place_in_order(room, order, ledger.strategy, steps, yielding=False, near=True)
    else:
        placed = {group: [] for group in groups}
        by_name = {group.group.name: members for group, members in placed.items()}
        for member in anyhow:
            by_name[member.group].append(member)
        with steps.optional() as spare:
            afresh = place_in_order(room, order, ledger.strategy, spare, yielding=False, near=True)
            if isinstance(afresh, Unplaceable):
                _regroup(ledger, room, order, placed, spare)
            else:
                placed = afresh
    return placed if isinstance(placed, Unplaceable) else tuple(m for group in groups for m in placed[group])


def _regroup(
    ledger: ScoredLedger, room: Headroom, order: list[PoolGroup], placed: Placed, steps: StepBudget
) -> None:
    """Place each group with `near` again, while the others stay."""
    room = room._replace(free=room.free.copy())
    positions = {column: position for position, column in enumerate(room.columns.tolist())}

    def take(members: list[Placement], sign: int) -> None:
        steps.charge(10 * len(members))
        for member in members:
            column = room.fleet.columns[member.node]
            room.free[:, positions[column]] -= sign * ledger.taken(column, (member,))

    for members in placed.values():
        take(members, 1)
    for group in (group for group in order if group.group.near):
        take(placed[group], -1)
        outcome = place_in_order(room, [group], ledger.strategy, steps, yielding=False, near=True)
        placed |= {} if isinstance(outcome, Unplaceable) else outcome
        take(placed[group], 1)
