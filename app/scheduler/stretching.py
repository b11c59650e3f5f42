"""Taking more than a request's minimum, from free room: more members, or nodes that are free for longer."""

from bisect import bisect_left

from msgspec.structs import replace

from app.ledger.arrays import distinct
from app.ledger.ledger import Ledger
from app.ledger.model import Gang, Hold, Window
from app.scheduler.gang.groups import PoolGroup
from app.scheduler.placement import place, room_for
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.sliding import reach
from app.scheduler.steps import OutOfStepsError, StepBudget


def most_members(ledger: ScoredLedger, gang: Gang, hold: Hold, most: int, steps: StepBudget) -> Hold:
    """The gang of one group with as many members as fit in the hold's window, up to `most`."""
    window, group = hold.window, PoolGroup(ledger, gang.resized(most).groups)
    try:
        most = min(most, group.most_members(room_for(ledger, gang, window, steps)))
    except OutOfStepsError:
        return hold
    for account in ledger.accounts(gang):
        if units := group.footprint.granted.get(account.resource):
            most = min(most, account.least(window) // units)
    # That many fit, unless what a member costs a quota depends on its node.
    tried = most
    while tried > len(hold.placements):
        if larger := place(ledger, gang.resized(tried), window, steps=steps):
            hold = larger
        else:
            most = tried - 1
        tried = (len(hold.placements) + most + 1) // 2
    return hold


def longest(ledger: ScoredLedger, gang: Gang, hold: Hold, wanted_end_ms: int, steps: StepBudget) -> Hold:
    """A hold from the same start that ends as late as any placement allows, up to the wanted end."""
    start_ms, slots = hold.window.start_ms, ledger.timelines.slots

    def fails(end_ms: int) -> bool:
        nonlocal hold
        if end_ms <= hold.window.end_ms:
            return False
        can_try = steps.spend(100 + slots // 20 + 30 * len(hold.placements))
        found = place(ledger, gang, Window(start_ms, end_ms), steps=steps) if can_try else None
        if found:
            hold = replace(found, window=Window(start_ms, free_until(ledger, found, wanted_end_ms)))
        return found is None

    if fails(wanted_end_ms) and not fails(hold.window.end_ms + 1):
        # What is free changes only at these instants, so find the first that no placement gets past.
        changes_ms = ledger.timelines.starts[:slots]
        changes_ms = distinct(changes_ms[(hold.window.end_ms <= changes_ms) & (changes_ms < wanted_end_ms)])
        bisect_left(changes_ms.tolist(), True, key=lambda change_ms: fails(change_ms + 1))
    return hold


def free_until(ledger: Ledger, hold: Hold, wanted_end_ms: int) -> int:
    """How long a hold that the ledger does not count could last where it is, up to the wanted end."""
    start_ms = hold.window.start_ms
    return reach(ledger, replace(hold, window=Window(start_ms, start_ms)), wanted_end_ms)
