"""When a gang first fits. Cheap necessary conditions propose a start; `place` decides."""

from collections import Counter, defaultdict
from heapq import nsmallest
from math import gcd
from typing import NamedTuple

import numpy as np

from app.ledger.accounts import Account
from app.ledger.amounts import GPU
from app.ledger.arrays import Ints, Mask, distinct
from app.ledger.fit import Headroom
from app.ledger.model import Demand, Gang, Group, Hold, Toleration, Window
from app.ledger.times import FOREVER
from app.scheduler.gang.search import GangSearch
from app.scheduler.intervals import FeasibleIntervals, last_starts
from app.scheduler.placement import is_single, least_granted, place, reading_steps, room_for
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import OutOfStepsError, StepBudget

_FEWEST_EXACT_TRIES = 32
_EXACT_TRY_SLOTS = 400_000
_GROUPS_CHECKED = 32
_MOST_SCAN_STEPS = 1_500_000
_MOST_MEMBERS = 2**31


class _Condition(NamedTuple):
    """A step function over start times, from time 0: whether one condition allows a start then."""

    times_ms: Ints
    is_open: Mask

    def next_open(self, start_ms: int) -> int:
        step = int(self.times_ms.searchsorted(start_ms, side="right")) - 1
        step += int(self.is_open[step:].argmax())
        return max(start_ms, self.times_ms.item(step)) if self.is_open[step] else FOREVER


class _Starts:
    """The starts that all of some conditions allow. FOREVER stands for none."""

    def __init__(self, conditions: list[_Condition]) -> None:
        self._conditions = conditions
        changes_ms = distinct(np.concatenate([condition.times_ms for condition in conditions]))
        self._changes_ms = changes_ms[changes_ms < FOREVER]

    def first(self, start_ms: int) -> int:
        while start_ms < FOREVER:
            later_ms = max(condition.next_open(start_ms) for condition in self._conditions)
            if later_ms == start_ms:
                break
            start_ms = later_ms
        return start_ms

    def after(self, start_ms: int, skipped: int = 0) -> int:
        """The next start at which something has changed. The last change is never skipped."""
        later_ms = self.change_after(start_ms, skipped + 1)
        return self.first(later_ms) if later_ms > start_ms else FOREVER

    def change_after(self, start_ms: int, nth: int) -> int:
        """The nth change after a start, or the last, or the start itself if there is none."""
        at = int(self._changes_ms.searchsorted(start_ms, side="right")) + nth - 1
        return max(self._changes_ms.item(min(at, len(self._changes_ms) - 1)), start_ms)


def place_earliest(
    ledger: ScoredLedger,
    gang: Gang,
    not_before_ms: int,
    duration_ms: int | None,
    *,
    steps: StepBudget | None = None,
) -> Hold | None:
    """A hold at the earliest start that fits, or None where no end of what blocks it is in sight.

    Exact for one member. For a gang that keeps failing where each group would fit alone, later starts are
    tried ever more sparsely, ending with the last at which anything changes.
    """
    if is_single(gang):
        return _earliest_for_one(ledger, gang, not_before_ms, duration_ms)
    try:
        return _earliest_for_many(ledger, gang, not_before_ms, duration_ms, steps or StepBudget())
    except OutOfStepsError:
        return None


def earliest_window(
    ledger: ScoredLedger, gang: Gang, not_before_ms: int, duration_ms: int | None, steps: StepBudget
) -> Window | None:
    """That of `place_earliest`. Without cards or accounts a run proves a fit, so no node need be chosen."""
    footprint = ledger.footprint(gang.groups[0].demand)
    if is_single(gang) and not (footprint.takes_cards or footprint.instances or ledger.accounts(gang)):
        start_ms = FeasibleIntervals(ledger, footprint, duration_ms).first(not_before_ms)
        return None if start_ms is None else Window.lasting(start_ms, duration_ms)
    hold = place_earliest(ledger, gang, not_before_ms, duration_ms, steps=steps)
    return hold.window if hold else None


def _earliest_for_one(
    ledger: ScoredLedger, gang: Gang, not_before_ms: int, duration_ms: int | None
) -> Hold | None:
    intervals = FeasibleIntervals(ledger, ledger.footprint(gang.groups[0].demand), duration_ms)

    def place_at(start_ms: int) -> Hold | None:
        return place(ledger, gang, Window.lasting(start_ms, duration_ms), intervals.columns_at(start_ms))

    first_ms = intervals.first(not_before_ms)
    if first_ms is None:
        return None
    if hold := place_at(first_ms):
        return hold
    starts = _Starts(
        [_room_condition(ledger, gang.groups[0], intervals), *_accounts(ledger, gang, duration_ms)]
    )
    start_ms = starts.first(not_before_ms)
    while start_ms < FOREVER and not (hold := place_at(start_ms)):
        start_ms = starts.after(start_ms)
    return hold


def _earliest_for_many(
    ledger: ScoredLedger, gang: Gang, not_before_ms: int, duration_ms: int | None, steps: StepBudget
) -> Hold | None:
    steps.charge(reading_steps(gang))
    needs, slots = _needs(ledger, gang), ledger.timelines.slots
    scan_steps = 250 + slots * (len(ledger.fleet.offered) + 20) // 200
    needs = needs[: max(_MOST_SCAN_STEPS // scan_steps, 1)]
    steps.charge(len(needs) * scan_steps)
    conditions = _accounts(ledger, gang, duration_ms)
    for need in needs:
        intervals = FeasibleIntervals(ledger, ledger.footprint(need.demand), duration_ms)
        conditions.append(_room_condition(ledger, need, intervals))
    if len(gang.groups) > 1:  # any release may help the groups to fit together
        times_ms = distinct(ledger.timelines.starts[:slots])
        conditions.append(_Condition(times_ms, np.ones(len(times_ms), bool)))
    starts = _Starts(conditions)
    exact_tries = _EXACT_TRY_SLOTS // (slots + gang.members * 100)
    exact_tries = max(exact_tries, _FEWEST_EXACT_TRIES // (1 + len(gang.groups) // _GROUPS_CHECKED))
    start_ms, skipped = starts.first(not_before_ms), 0
    while start_ms < FOREVER:
        among = intervals.columns_at(start_ms) if len(gang.groups) == 1 else None
        if hold := place(ledger, gang, Window.lasting(start_ms, duration_ms), among, steps=steps):
            return hold
        steps.charge(10 * len(conditions))
        exact_tries -= 1
        if exact_tries < 0 or steps.is_low:
            skipped = 2 * skipped + 1
        start_ms = starts.after(start_ms, skipped)
        # Once the solver has been needed, each proof rules out a run of starts twice as long as the last.
        run = 1
        while steps.failures and not steps.is_low and start_ms < FOREVER:
            last_ms = starts.change_after(start_ms, run)
            room = _most_room(ledger, gang, Window(start_ms, last_ms + 1), duration_ms, steps)
            if not GangSearch(ledger, gang.groups, room, steps).is_ruled_out():
                break
            start_ms, run = starts.after(last_ms), 2 * run + 1
    return None


def _most_room(
    ledger: ScoredLedger, gang: Gang, starts: Window, duration_ms: int | None, steps: StepBudget
) -> Headroom:
    """No less than the gang's nodes have free throughout any window that begins within `starts`."""
    last_ms, first_end_ms = starts.end_ms - 1, Window.lasting(starts.start_ms, duration_ms).end_ms
    in_all = last_ms < first_end_ms  # then every such window covers the time between these two
    room = room_for(ledger, gang, Window(last_ms, first_end_ms) if in_all else starts, steps)
    slots, firsts = ledger.timelines.slots_in(room.columns, starts)
    steps.charge(len(slots) * len(room.free) // 100)
    most = np.maximum.reduceat(ledger.timelines.free.take(slots, axis=1), firsts, axis=1)
    return room._replace(free=np.minimum(most, room.free) if in_all else most)


def _needs(ledger: ScoredLedger, gang: Gang) -> list[Group]:
    """Groups that must each fit alone if the gang is to: its total of each resource, and its largest."""
    if len(gang.groups) == 1:
        return list(gang.groups)
    asked: dict[str, Counter[int]] = defaultdict(Counter)
    for group in gang.groups:
        footprint = ledger.footprint(group.demand)
        whole_cards = {GPU: footprint.granted[GPU]} if footprint.whole_cards else {}
        for resource, units in (footprint.plain | whole_cards).items():
            asked[resource][units] += group.count
    tolerations = [Toleration(key, None) for key in ledger.fleet.index.taint_keys]
    totals = []
    for resource, sizes in sorted(asked.items()):
        for unit in {min(sizes), gcd(*sizes)}:  # the one ignores scraps, and the other rounds nothing off
            members = min(sum(units // unit * count for units, count in sizes.items()), _MOST_MEMBERS)
            totals.append(Group(Demand.of({resource: unit}, None, tolerations), members))
    return totals + nsmallest(_GROUPS_CHECKED, gang.groups, key=lambda g: (-g.count, repr(g.demand)))


def _room_condition(ledger: ScoredLedger, group: Group, intervals: FeasibleIntervals) -> _Condition:
    domains = ledger.fleet.index.label_codes(group.same) if group.same else None
    return _Condition(*intervals.starts_for(group.count, 1 if group.apart else group.count, domains))


def _accounts(ledger: ScoredLedger, gang: Gang, duration_ms: int | None) -> list[_Condition]:
    granted, accounts = least_granted(ledger, gang), ledger.accounts(gang)
    return [_account_condition(one, granted.get(one.resource, 0), duration_ms) for one in accounts]


def _account_condition(account: Account, units: int, duration_ms: int | None) -> _Condition:
    """Open in the steps from whose start the account lasts. Further into one, `place` finds out."""
    starts_ms, left = account.steps(duration_ms)
    next_short_ms = np.minimum.accumulate(np.where(left < units, starts_ms, FOREVER)[::-1])[::-1]
    return _Condition(starts_ms, starts_ms <= last_starts(next_short_ms, duration_ms))
