"""Moving a hold in time while it keeps its nodes and cards. Only those nodes' timelines are read."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from app.ledger.accounts import Budget
from app.ledger.arrays import Ints, Mask
from app.ledger.ledger import Ledger, by_node
from app.ledger.model import Hold, Window
from app.ledger.times import FOREVER

Spans = tuple[Ints, Ints]
"""The starts and the ends of some windows, in any order."""


def reach(ledger: Ledger, hold: Hold, wanted_end_ms: int) -> int:
    """The latest end, up to the wanted one, to which the hold can be extended."""
    added = Window(hold.window.end_ms, min(wanted_end_ms, ledger.span.end_ms))
    blocked_ms = [starts_ms.item(0) for starts_ms, _ in _blocked(ledger, hold, added) if len(starts_ms)]
    return affordable_end(ledger, hold, max(min(blocked_ms, default=added.end_ms), added.start_ms))


def affordable_end(ledger: Ledger, hold: Hold, wanted_end_ms: int) -> int:
    """The latest end, up to the wanted one, to which budgets can pay for extending the hold."""
    for budget, units in _budgets(ledger, hold):
        wanted_end_ms = budget.lasts_until(Window(hold.window.end_ms, wanted_end_ms), units)
    return wanted_end_ms


def slide(ledger: Ledger, hold: Hold, within: Window, avoiding: Sequence[Spans] = ()) -> Hold | None:
    """A hold that the ledger does not count, at the earliest time inside a span at which it fits."""
    duration_ms = hold.window.end_ms - hold.window.start_ms
    blocked = [*avoiding, *_blocked(ledger, hold, within)]
    start_ms = first_clear(blocked, within.start_ms, duration_ms)
    budgets = _budgets(ledger, hold) if start_ms + duration_ms < FOREVER else []
    if not all(budget.covers(Window.lasting(start_ms, duration_ms), units) for budget, units in budgets):
        for budget, units in budgets:
            starts_ms, left = budget.steps(duration_ms)
            blocked.append(spans_where(starts_ms, left < units))
        start_ms = first_clear(blocked, within.start_ms, duration_ms)
    if start_ms + duration_ms > min(within.end_ms, FOREVER - 1):
        return None
    return replace(hold, window=Window.lasting(start_ms, duration_ms))


def first_clear(blocked: Sequence[Spans], not_before_ms: int, duration_ms: int) -> int:
    """The earliest start of a window that meets none of the spans; FOREVER if one of them never ends."""
    if not any(len(starts_ms) for starts_ms, _ in blocked):
        return not_before_ms
    starts_ms, ends_ms = (np.concatenate(edges) for edges in zip(*blocked, strict=True))
    order = starts_ms.argsort()
    tried_ms = np.maximum.accumulate(np.append(not_before_ms, ends_ms[order]))
    is_clear = np.append(tried_ms[:-1] + duration_ms <= starts_ms[order], True)
    return int(tried_ms[is_clear.argmax()])


def spans_where(starts_ms: Ints, holds_true: Mask) -> Spans:
    """The steps of a step function, the last of which never ends, in which something is true."""
    return starts_ms[holds_true], np.append(starts_ms[1:], FOREVER)[holds_true]


def _blocked(ledger: Ledger, hold: Hold, within: Window) -> Iterator[Spans]:
    """For each node and account, in time order, the steps that meet a span and lack what the hold takes."""
    first_card_row = ledger.fleet.first_card_row
    for node, placements in by_node(hold).items():
        column = ledger.fleet.columns[node]
        taken = ledger.taken(column, placements)
        read = taken > 0
        read[first_card_row:] = read[first_card_row:].any()  # one card below zero closes them all
        yield _short(*ledger.timelines.steps(column), taken, read.nonzero()[0], within)
    total = hold.total()
    for account in ledger.accounts(hold):
        if account.resource in total and not account.is_budget:
            starts_ms, left = account.steps()
            drawn = np.array([min(total[account.resource], FOREVER)])
            yield _short(starts_ms, left[None], drawn, drawn.nonzero()[0], within)


def _budgets(ledger: Ledger, hold: Hold) -> list[tuple[Budget, int]]:
    budgets = [account for account in ledger.accounts(hold) if isinstance(account, Budget)]
    total = hold.total() if budgets else {}
    return [(budget, total[budget.resource]) for budget in budgets if total.get(budget.resource)]


def _short(starts_ms: Ints, free: Ints, taken: Ints, rows: Ints, within: Window) -> Spans:
    first, stop = starts_ms.searchsorted((within.start_ms + 1, within.end_ms)).tolist()
    is_short = np.logical_or.reduce(free[rows, first - 1 : stop] < taken[rows, None], axis=0)
    return spans_where(starts_ms[first - 1 : stop], is_short)
