"""One task's earliest room, by the scheduler's exact fit."""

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
    length_ms: int,
    steps: StepBudget,
    rank: Rank | None = None,
    avoiding: Sequence[Spans] = (),
) -> Proposal:
    """A hold inside a span that meets none of `avoiding`. With a rank it evicts, where that is sooner."""
    free = _earliest(ledger, gang, within, length_ms, steps, avoiding)
    if rank is None or (free and free.window.start_ms == within.start_ms):
        return Proposal(free)
    sooner = Window(within.start_ms, free.window.end_ms - 1) if free else within
    evictable = preemption.candidates(ledger, sooner, rank, steps)
    if not (evictable and steps.spend(_STEPS_A_VICTIM * len(evictable))):
        return Proposal(free)
    with ledger.simulate(dict.fromkeys(evictable)):
        cleared = _earliest(ledger, gang, sooner, length_ms, steps, avoiding)
    found = preemption.propose(ledger, gang, cleared.window, rank, steps) if cleared else Proposal()
    if found.hold is None or found.hold.window.end_ms > sooner.end_ms:
        return Proposal(free)
    start_ms = found.hold.window.start_ms
    return found if first_clear(avoiding, start_ms, length_ms) == start_ms else Proposal(free)


def _earliest(
    ledger: ScoredLedger,
    gang: Gang,
    within: Window,
    length_ms: int,
    steps: StepBudget,
    avoiding: Sequence[Spans],
) -> Hold | None:
    start_ms = within.start_ms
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
