"""When a gang first fits. Cheap necessary conditions propose a start; `place` decides."""

from collections import Counter, defaultdict
from math import gcd
from typing import NamedTuple

import numpy as np

from app.ledger.accounts import Account
from app.ledger.amounts import GPU
from app.ledger.arrays import Ints, Mask
from app.ledger.model import NODE_ITSELF, Demand, Gang, Group, Hold, Toleration, Window
from app.ledger.times import FOREVER
from app.scheduler.intervals import FeasibleIntervals, last_starts
from app.scheduler.placement import is_single, least_granted, pass_steps, place
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import StepBudget

_FEWEST_EXACT_TRIES = 32
_EXACT_TRY_SLOTS = 400_000
_GROUPS_GATED = 32
_MOST_SEATS = 2**31


class _Gate(NamedTuple):
    """A step function over start times, from time 0: whether one condition allows a start then."""

    times_ms: Ints
    is_open: Mask

    def next_open(self, start_ms: int) -> int:
        step = int(self.times_ms.searchsorted(start_ms, side="right")) - 1
        step += int(self.is_open[step:].argmax())
        return max(start_ms, self.times_ms.item(step)) if self.is_open[step] else FOREVER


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
    steps = steps or StepBudget()
    if not is_single(gang) and not steps.spend(pass_steps(ledger, gang)):
        return None
    crowds = _crowds(ledger, gang)
    intervals = [FeasibleIntervals(ledger, ledger.footprint(crowd.demand), duration_ms) for crowd in crowds]
    single = is_single(gang)

    def place_at(start_ms: int) -> Hold | None:
        among = intervals[0].columns_at(start_ms) if len(gang.groups) == 1 else None
        return place(ledger, gang, Window.lasting(start_ms, duration_ms), among, steps=steps)

    if single:
        first_ms = intervals[0].first(not_before_ms)
        if first_ms is None:
            return None
        if hold := place_at(first_ms):
            return hold

    gates = [*map(_seats_gate, crowds, intervals), *_account_gates(ledger, gang, duration_ms)]
    changes_ms = np.unique(np.concatenate([gate.times_ms for gate in gates]))
    changes_ms = changes_ms[changes_ms < FOREVER]
    exact_tries = _EXACT_TRY_SLOTS // (ledger.timelines.slots + gang.members * 100)
    exact_tries = max(exact_tries, _FEWEST_EXACT_TRIES // (1 + len(gang.groups) // _GROUPS_GATED))
    start_ms, tries = not_before_ms, 0
    while (start_ms := _next_open(gates, start_ms)) < FOREVER:
        if hold := place_at(start_ms):
            return hold
        tries += 1
        later_ms = changes_ms[changes_ms.searchsorted(start_ms, side="right") :]
        if not len(later_ms) or (steps.is_spent and not single):
            break
        skipped = 0 if single else 2 ** max(tries - exact_tries, 0) - 1
        start_ms = later_ms.item(min(skipped, len(later_ms) - 1))
    return None


def _crowds(ledger: ScoredLedger, gang: Gang) -> list[Group]:
    """Groups that must each find seats if the gang is to: its largest, and its total of each resource."""
    if len(gang.groups) == 1:
        return list(gang.groups)
    asked: dict[str, Counter[int]] = defaultdict(Counter)
    for group in gang.groups:
        footprint = ledger.footprint(group.demand)
        for resource, units in (
            footprint.plain | ({GPU: footprint.granted[GPU]} if footprint.whole_cards else {})
        ).items():
            asked[resource][units] += group.count
    tolerations = [Toleration(key, None) for key in ledger.fleet.index.taint_keys]
    crowds = sorted(gang.groups, key=lambda group: (-group.count, repr(group.demand)))[:_GROUPS_GATED]
    for resource, sizes in asked.items():
        for unit in {min(sizes), gcd(*sizes)}:  # the one ignores scraps, and the other rounds nothing off
            seats = min(sum(units // unit * count for units, count in sizes.items()), _MOST_SEATS)
            crowds.append(Group(Demand.of({resource: unit}, None, tolerations), seats))
    return crowds


def _seats_gate(group: Group, intervals: FeasibleIntervals) -> _Gate:
    times_ms, seats = intervals.seats(1 if group.apart == NODE_ITSELF else group.count)
    return _Gate(times_ms, seats >= group.count)


def _account_gates(ledger: ScoredLedger, gang: Gang, duration_ms: int | None) -> list[_Gate]:
    granted, accounts = least_granted(ledger, gang), ledger.accounts(gang)
    return [_account_gate(account, granted.get(account.resource, 0), duration_ms) for account in accounts]


def _account_gate(account: Account, units: int, duration_ms: int | None) -> _Gate:
    """Open in the steps from whose start the account lasts. Further into one, `place` finds out."""
    starts_ms, left = account.steps(duration_ms)
    next_short_ms = np.minimum.accumulate(np.where(left < units, starts_ms, FOREVER)[::-1])[::-1]
    return _Gate(starts_ms, starts_ms <= last_starts(next_short_ms, duration_ms))


def _next_open(gates: list[_Gate], start_ms: int) -> int:
    while start_ms < FOREVER:
        later_ms = max(gate.next_open(start_ms) for gate in gates)
        if later_ms == start_ms:
            break
        start_ms = later_ms
    return start_ms
