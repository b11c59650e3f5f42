"""The rules that every hold must keep. Searches propose holds; only this decides whether one may stand.

A hold is judged by what it adds to its owner's present one, so a reduction passes even on an overcommitted
node. The queue's claims are holds of the ledger that is passed in.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from operator import gt

import numpy as np

from app.errors import quoted
from app.ledger import card_rules
from app.ledger.accounts import Account
from app.ledger.amounts import CARD, GPU, Amounts
from app.ledger.fit import fits
from app.ledger.fleet import NOT_PLAIN
from app.ledger.ledger import Ledger, Owner, by_node
from app.ledger.model import NODE_ITSELF, Gang, Group, Hold, Placement, Window
from app.ledger.times import FOREVER

Kept = Mapping[tuple[str, str], int]
"""By group and node, how many members were there before."""
_NONE_KEPT: Kept = {}


def violation(ledger: Ledger, owner: Owner, hold: Hold, gang: Gang, *, overruns: bool = False) -> str | None:
    """The first rule that the gang's hold would break, as a clause; None if it may replace the owner's.

    A node that is not ready takes nothing new, except for `every_node` and for work that `overruns` there.
    """
    if not ledger.spans(hold.window):
        return "it lies outside the window of its parent"
    before = ledger.holds.get(owner)
    kept = _NONE_KEPT
    if before is not None and before.window.start_ms == hold.window.start_ms:
        kept = Counter((member.group, member.node) for member in before.placements)
    if broken := misplaced(ledger, gang, hold.placements, kept):
        return broken
    only_ready = not (overruns or gang.ignores_state)
    if before and kept and (broken := _card_change_violation(ledger, gang, before, hold, only_ready)):
        return broken
    if nodes := nodes_over_capacity(ledger, owner, hold, only_ready=only_ready):
        return f"node {quoted(nodes[0])} lacks the room"
    accounts = overdrawn(ledger, owner, hold, gang)
    if overruns and hold.window.end_ms == FOREVER:  # a victim gets back an open end, which pays as it runs
        accounts = [one for one in accounts if not one.is_budget]
    if accounts:
        kind = "a budget" if accounts[0].is_budget else "a quota or a shared resource"
        return f"too little {accounts[0].resource} is left of {kind}"
    return None


def misplaced(
    ledger: Ledger, gang: Gang, placements: Iterable[Placement], kept: Kept = _NONE_KEPT
) -> str | None:
    """A rule that these placements break at any time."""
    members: dict[str, list[Placement]] = {group.name: [] for group in gang.groups}
    for member in placements:
        if member.group not in members:
            return f"it has no group {quoted(member.group)}"
        members[member.group].append(member)
    for group in gang.groups:
        if broken := _group_violation(ledger, group, members[group.name], kept):
            return broken
    return None


def slice_violation(block: Amounts, size: Amounts, index: int) -> str | None:
    """Whether the slice with this index lies outside what its block was granted."""
    for resource, units in size.items():
        end = (index + 1) * units
        if resource == GPU and units < CARD:  # a share lies on one card, so the end of each card is unused
            card, place = divmod(index, CARD // units)
            end = card * CARD + (place + 1) * units
        if end > block.get(resource, 0):
            return f"the block has too little {resource} for the slice"
    return None


def ineligible(ledger: Ledger, group: Group, nodes: Iterable[str]) -> list[str]:
    """Those of the nodes that are gone, are not ready, or that the group's labels and taints rule out."""
    fleet = ledger.fleet
    allowed = fleet.index.allowed(group.demand)
    for label in (group.same, group.apart):
        if label:
            allowed = allowed & (fleet.index.label_codes(label) >= 0)
    return [node for node in nodes if node not in fleet.columns or not allowed.item(fleet.columns[node])]


def nodes_over_capacity(ledger: Ledger, owner: Owner, hold: Hold, *, only_ready: bool = False) -> list[str]:
    """The nodes that lack what the hold adds. With `only_ready`, the others have nothing free."""
    fleet, spans, short = ledger.fleet, _spans(ledger, owner, hold), []
    for node, members in by_node(hold).items():
        column = fleet.columns[node]
        taken = ledger.taken(column, members)
        for span, was_held in spans:
            more = taken - ledger.taken(column, ledger.owners_on(node).get(owner, ())) if was_held else taken
            free, added = ledger.timelines.least(column, span).tolist(), more.tolist()
            if only_ready and fleet.specs[column].state != "ready":
                free = [0] * len(free)
            elif min(free) < 0 and min(free[fleet.first_card_row :], default=0) < 0:
                # It holds more GPU than it has.
                free[fleet.first_card_row :] = [0] * (len(free) - fleet.first_card_row)
            if any(map(gt, added, free)) and any(map(_exceeds, added, free)):
                short.append(node)
                break
    return short


def overdrawn(ledger: Ledger, owner: Owner, hold: Hold, gang: Gang) -> list[Account]:
    """The accounts that lack what the gang's hold adds."""
    accounts = ledger.accounts(gang)
    if not accounts:
        return []
    window = hold.window.since(ledger.now_ms)
    if window.start_ms >= window.end_ms:
        return []
    total, before = hold.total(), ledger.holds.get(owner)
    if before is None:
        return [a for a in accounts if total.get(a.resource) and not a.covers(window, total[a.resource])]
    held, was = before.total(), before.window.since(ledger.now_ms)
    return [
        account
        for account in accounts
        if (units := total.get(account.resource))
        and not account.covers_change((was, held.get(account.resource, 0)), (window, units))
    ]


def spent_budget(ledger: Ledger, hold: Hold) -> Account | None:
    """A budget that a hold with no end draws on, and of which nothing is left."""
    window, total = Window(ledger.now_ms), hold.total()
    budgets = (account for account in ledger.accounts(hold) if account.is_budget)
    return next((one for one in budgets if not one.covers(window, total.get(one.resource, 0))), None)


def infeasible_nodes(ledger: Ledger, owner: Owner, gang: Gang | None = None) -> set[str]:
    """The nodes on which the owner's hold can no longer begin, since they or the pool have changed."""
    hold = ledger.holds[owner]
    span, on_node = hold.window.since(ledger.now_ms), by_node(hold)
    specs = () if gang else (ledger.fleet.specs[ledger.fleet.columns[node]] for node in on_node)
    nodes = {spec.name for spec in specs if spec.state != "ready"}  # for a gang, `ineligible` says
    members: dict[str, list[Placement]] = defaultdict(list)
    for member in hold.placements:
        members[member.group].append(member)
    for group in gang.groups if gang else ():
        own = members[group.name]
        nodes.update(ineligible(ledger, group, (member.node for member in own)))
        nodes.update(member.node for member in own if _card_violation(ledger, group, member))
        if _label_violation(ledger, group, kept := [member for member in own if member.node not in nodes]):
            nodes.update(member.node for member in kept)
    if span.start_ms >= span.end_ms:
        return nodes
    if any(one.resource in hold.total() and one.least(span) < 0 for one in ledger.shared_accounts):
        return set(on_node)
    for node in on_node.keys() - nodes:
        column = ledger.fleet.columns[node]
        if ledger.taken(column, on_node[node])[ledger.short_rows(column, span)].any():
            nodes.add(node)
    return nodes


def _group_violation(ledger: Ledger, group: Group, members: list[Placement], kept: Kept) -> str | None:
    """Only new members must be eligible: a taint or a drain does not stop what is there."""
    new = [member.node for member in members]
    if kept:
        new = [node for node, count in Counter(new).items() if count > kept.get((group.name, node), 0)]
    if len(members) > group.count or (len(members) < group.count and (new or not kept)):
        return f"group {quoted(group.name)} has {len(members)} of its {group.count} members"
    if nodes := new and ineligible(ledger, group, new):
        return f"node {quoted(nodes[0])} is not ready, or its labels or taints rule the work out"
    if broken := new and (group.same or group.apart) and _label_violation(ledger, group, members):
        return broken
    if new and group.demand.exclusive:
        idle = ledger.idle_headroom(np.array([ledger.fleet.columns[node] for node in new]))
        if not fits(idle, ledger.footprint(group.demand)).all():
            return f"a whole node is too small for group {quoted(group.name)}"
    for member in members:
        if not _is_granted(ledger, group, member):
            return f"the grant on node {quoted(member.node)} is not what was asked"
        if (group.name, member.node) not in kept and (broken := _card_violation(ledger, group, member)):
            return broken
    return None


def _card_violation(ledger: Ledger, group: Group, member: Placement) -> str | None:
    if not (member.cards or member.instances or ledger.fleet.instance_rows):
        return None
    broken = card_rules.violation(ledger.fleet.specs[ledger.fleet.columns[member.node]], group.demand, member)
    return broken and f"on node {quoted(member.node)} {broken}"


def _card_change_violation(
    ledger: Ledger, gang: Gang, before: Hold, hold: Hold, only_ready: bool
) -> str | None:
    """For the members that stay on their nodes. A card that is not usable is as a node that is not ready."""
    demands, held = {group.name: group.demand for group in gang.groups}, by_node(before)
    longer = only_ready and hold.window.end_ms > before.window.end_ms
    for member in hold.placements:
        if member.node in held and (member.cards or member.instances):
            spec = ledger.fleet.specs[ledger.fleet.columns[member.node]]
            if broken := card_rules.change_violation(
                spec, demands[member.group], member, held[member.node], lasts_longer=longer
            ):
                return f"on node {quoted(member.node)} {broken}"
    return None


def _label_violation(ledger: Ledger, group: Group, members: list[Placement]) -> str | None:
    if group.same and len(_domains(ledger, group.same, members)) > 1:
        return f"group {quoted(group.name)} does not agree on {quoted(group.same)}"
    if group.apart and len(_domains(ledger, group.apart, members)) < len(members):
        return f"group {quoted(group.name)} does not differ in {quoted(group.apart)}"
    return None


def _domains(ledger: Ledger, label: str, members: list[Placement]) -> set[str | None]:
    specs = (ledger.fleet.specs[ledger.fleet.columns[member.node]] for member in members)
    return {spec.name if label == NODE_ITSELF else spec.labels.get(label) for spec in specs}


def _is_granted(ledger: Ledger, group: Group, member: Placement) -> bool:
    """It has at least what the group asks for, of what the pool has, on as many cards as its GPUs need."""
    fleet, granted, cards = ledger.fleet, member.granted, member.cards
    if member.exclusive != group.demand.exclusive:
        return False
    for name, units in () if member.exclusive else group.demand.resources:
        if granted.get(name, 0) < units:
            return False
    for name in granted:
        if name not in fleet.rows and name not in NOT_PLAIN and name not in ledger.policy.shared:
            return False
    if len(cards) != -(-granted.get(GPU, 0) // CARD):
        return False
    return not cards or (
        len(set(cards)) == len(cards)
        and min(cards) >= 0
        and fleet.first_card_row + max(cards) < len(fleet.offered)
    )


def _exceeds(added: int, free: int) -> bool:
    return added > max(free, 0)


def _spans(ledger: Ledger, owner: Owner, hold: Hold) -> list[tuple[Window, bool]]:
    """What is left of the hold's window, cut into the part that the owner already holds and the others."""
    start_ms, end_ms = max(hold.window.start_ms, ledger.now_ms), hold.window.end_ms
    if owner not in ledger.holds:
        return [(Window(start_ms, end_ms), False)] if start_ms < end_ms else []
    first_ms, last_ms = ledger.holds[owner].window
    spans = [
        (Window(start_ms, min(end_ms, first_ms)), False),
        (Window(max(start_ms, first_ms), min(end_ms, last_ms)), True),
        (Window(max(start_ms, last_ms), end_ms), False),
    ]
    return [(span, was_held) for span, was_held in spans if span.start_ms < span.end_ms]
