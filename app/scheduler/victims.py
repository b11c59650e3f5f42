"""Fewer victims than the greedy choice, from an integer program. It only proposes: `place` has to agree."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from app.ledger.accounts import Account
from app.ledger.arrays import Ints
from app.ledger.fit import Headroom
from app.ledger.ledger import Owner
from app.ledger.model import Gang, Hold, Window
from app.scheduler.gang.groups import merged
from app.scheduler.gang.program import MOST_VARIABLES, MemberProgram, variable_count
from app.scheduler.placement import candidates, drawn_from, lacking, least_granted
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import StepBudget

_MOST_ACCOUNT_HOLDERS = 200
_MOST_GROUPS = 64


def fewer_victims(
    ledger: ScoredLedger, gang: Gang, found: Hold, ranks: dict[Owner, int], most: int, steps: StepBudget
) -> list[Owner] | None:
    """At most `most` victims that would make room, or None.

    `ranks` has the evictable, the most useful first, and how dear each is to lose. In a large pool only the
    nodes of the hold already `found` and those of the most useful are looked at.
    """
    window, groups = found.window, merged(ledger, gang.groups)
    if len(groups) > _MOST_GROUPS:
        return None
    columns = _promising(ledger, gang, found, list(ranks))
    holders = [
        [o for o in ledger.owners_on(ledger.fleet.specs[c].name) if o in ranks] for c in columns.tolist()
    ]
    steps.charge(30 * (len(columns) + sum(map(len, holders))) + 200 * len(groups))
    gains = [
        {owner: ledger.taken_by(owner, column) for owner in owners}
        for column, owners in zip(columns.tolist(), holders, strict=True)
    ]
    emptied = _without_all(ledger.headroom(columns, window), gains)
    per_node = np.array([group.usable(emptied) for group in groups])
    sizes = (variable_count(emptied, groups, per_node) + list(map(len, gains))) * per_node.any(axis=0)
    kept = ((sizes > 0) & (sizes.cumsum() <= MOST_VARIABLES)).nonzero()[0]
    if not per_node[:, kept].any(axis=1).all():
        return None
    program = MemberProgram(
        emptied.only(kept), groups, np.array([g.count for g in groups]), per_node[:, kept]
    )
    evicted: dict[Owner, int] = {}

    def variable(owner: Owner) -> int:
        if owner not in evicted:  # all the ranks together cost less than one more victim
            evicted[owner] = program.variable(1, 1 + ranks[owner] / (len(ranks) * (most + 1)))
        return evicted[owner]

    for position, at in enumerate(kept.tolist()):
        for span, owners in _spans(ledger, window, holders[at], steps):
            free = ledger.timelines.least(columns.item(at), span)
            program.limit(position, free, [(variable(owner), gains[at][owner]) for owner in owners])
    granted = least_granted(ledger, gang)
    for account in lacking(ledger.accounts(gang), granted, window):
        drawn = _drawn(ledger, account, list(ranks))
        for span, owners in _spans(ledger, window, list(drawn), steps):
            terms = [(variable(owner), -drawn[owner]) for owner in owners]
            program.at_most(terms, account.least(span) - granted[account.resource])
    program.at_most([(one, 1) for one in evicted.values()], most)
    values = program.solve(steps).values
    return [owner for owner, one in evicted.items() if values[one]] if values else None


def _promising(ledger: ScoredLedger, gang: Gang, found: Hold, useful: list[Owner]) -> Ints:
    holds = [found, *(ledger.holds[owner] for owner in useful[:MOST_VARIABLES])]
    eligible = dict.fromkeys(candidates(ledger, gang).tolist())
    first = (ledger.fleet.columns.get(member.node, -1) for hold in holds for member in hold.placements)
    columns = dict.fromkeys(column for column in first if column in eligible) | eligible
    return np.array(list(columns)[:MOST_VARIABLES])


def _without_all(room: Headroom, gains: list[dict[Owner, Ints]]) -> Headroom:
    """No less than the nodes would have free if all their evictable holds went."""
    offered = room.fleet.offered[:, room.columns]
    for position, by_owner in enumerate(gains):
        for gain in by_owner.values():
            room.free[:, position] = np.minimum(room.free[:, position] + gain, offered[:, position])
    return room


def _drawn(ledger: ScoredLedger, account: Account, owners: list[Owner]) -> dict[Owner, int]:
    drawn = ((owner, drawn_from(account, ledger.holds[owner])) for owner in owners)
    return dict([(owner, units) for owner, units in drawn if units][:_MOST_ACCOUNT_HOLDERS])


def _spans(
    ledger: ScoredLedger, window: Window, owners: Sequence[Owner], steps: StepBudget
) -> Iterator[tuple[Window, list[Owner]]]:
    """The window, cut wherever one of these holds begins or ends, and the holds that cover each part."""
    windows = {owner: ledger.holds[owner].window for owner in owners}
    edges = {edge for held in windows.values() for edge in held if window.start_ms < edge < window.end_ms}
    steps.charge((len(edges) + 1) * (50 + 10 * len(owners)))
    for span in map(Window._make, pairwise(sorted({*edges, *window}))):
        yield span, [owner for owner, held in windows.items() if held.overlaps(span)]
