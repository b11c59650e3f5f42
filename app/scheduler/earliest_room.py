"""A gang's earliest room, by the scheduler's exact fit."""

from collections.abc import Sequence

from app.ledger.model import Gang, Hold, Window
from app.ledger.times import FOREVER
from app.scheduler import preemption
from app.scheduler.claims import Rank
from app.scheduler.earliest import place_earliest
from app.scheduler.placement import place
from app.scheduler.proposal import Proposal
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.sliding import Spans, first_clear
from app.scheduler.steps import StepBudget

_STARTS_TRIED = 8
_STEPS_A_VICTIM = 60


def earliest_room(
    ledger: ScoredLedger,
    gang: Gang,
    within: Window,
    length_ms: int | None,
    steps: StepBudget,
    rank: Rank | None = None,
    avoiding: Sequence[Spans] = (),
) -> Proposal:
    """A hold inside a span that meets none of `avoiding`. With a rank it evicts, where that is sooner.

    Work with no end is sought in a span with no end, and avoids nothing.
    """
    free = _earliest(ledger, gang, within, length_ms, steps, avoiding)
    if rank is None or (free and free.window.start_ms == within.start_ms):
        return Proposal(free)
    sooner = Window(within.start_ms, free.window.end_ms - 1) if free and length_ms else within
    evictable = preemption.candidates(ledger, sooner, rank, steps)
    if not (evictable and steps.spend(_STEPS_A_VICTIM * len(evictable))):
        return Proposal(free)
    with ledger.simulate(dict.fromkeys(evictable)):
        cleared = _earliest(ledger, gang, sooner, length_ms, steps, avoiding)
    found = preemption.propose(ledger, gang, cleared.window, rank, steps) if cleared else Proposal()
    if found.hold is None or (free and free.window <= found.hold.window):
        return Proposal(free)
    start_ms, end_ms = found.hold.window
    is_clear = end_ms <= within.end_ms and first_clear(avoiding, start_ms, end_ms - start_ms) == start_ms
    return found if is_clear else Proposal(free)


def _earliest(
    ledger: ScoredLedger,
    gang: Gang,
    within: Window,
    length_ms: int | None,
    steps: StepBudget,
    avoiding: Sequence[Spans],
) -> Hold | None:
    start_ms = within.start_ms
    if length_ms is None:
        return place_earliest(ledger, gang, start_ms, None, steps=steps)
    for tries_left in reversed(range(_STARTS_TRIED)):
        start_ms = first_clear(avoiding, start_ms, length_ms if tries_left else FOREVER // 2)
        if start_ms + length_ms >= within.end_ms:
            is_exact = start_ms + length_ms == within.end_ms
            return place(ledger, gang, Window(start_ms, within.end_ms), steps=steps) if is_exact else None
        hold = place_earliest(ledger, gang, start_ms, length_ms, steps=steps)
        if hold is None or hold.window.end_ms > within.end_ms:
            return None
        start_ms = hold.window.start_ms
        if first_clear(avoiding, start_ms, length_ms) == start_ms:
            return hold
    return None
