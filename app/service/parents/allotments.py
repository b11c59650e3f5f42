"""Keeping a parent's allotment true to its hold, and working out how what is inside gets to a new one."""

from collections.abc import Mapping

from msgspec.structs import replace

from app.engine.subpools import SubPool
from app.engine.transaction import Transaction
from app.errors import InUseError, OverloadedError, quoted
from app.ledger.cards import uuids_of
from app.ledger.model import Placement, Window
from app.ledger.portions import Portion, cut_down, most_used, policy_inside, portions
from app.ledger.times import FOREVER, format_instant
from app.records.parents import Allotment, Move, Within
from app.records.reservations import Reservation
from app.scheduler.scored_ledger import NO_CLAIMS

_NOWHERE = Move(0, {}, {})


def follow(tx: Transaction, parent: Reservation, *, is_asked: bool = False) -> Allotment:
    """Bring the allotment up to date. A change that its owner `is_asked` for must hold all that is inside."""
    old, window = parent.allotment, parent.window or Window(0)
    if parent.preempt_at_ms is not None:
        window = Window(window.start_ms, max(parent.preempt_at_ms, window.start_ms))
    is_open = parent.state == "active" or not parent.degraded
    placements = parent.placements if is_open or old is None else old.placements
    allotment = Allotment(old.number if old else 0, window, placements, is_open, old.moves if old else {})
    if allotment == old:
        return allotment
    if old is not None and parent.id in tx.state.subpools.by_parent:
        subpool = tx.state.subpool(Within(parent.id, old.number))
        move = _move(tx, subpool, allotment) if is_open else _NOWHERE
        move = replace(move, shift_ms=_shift_ms(old.window, window))
        if is_asked:
            _check_holds(tx, subpool, allotment, move)
        keeps_start = window.start_ms == old.window.start_ms
        if not (keeps_start and all(_stays(move, node) for node in _nodes_in_use(subpool))):
            allotment = replace(allotment, number=old.number + 1, moves=_moves(tx, parent, old, move))
    tx.put(replace(parent, allotment=allotment))
    return allotment


def check_settled(tx: Transaction, parent: Reservation) -> None:
    """Nothing new may take the room of the bookings that are on their way to it."""
    if tx.state.subpools.stale(parent.id):
        raise OverloadedError("The parent has just moved, and its bookings are following it; retry shortly.")


def nodes_in_use(tx: Transaction, parent: Reservation) -> set[str]:
    """Those on which something is booked inside it."""
    subpool = parent.allotment and tx.state.subpool(Within(parent.id, parent.allotment.number))
    return set(_nodes_in_use(subpool)) if subpool else set()


def amended(tx: Transaction, before: Reservation, parent: Reservation) -> Reservation:
    """Take in a change that the owner asked for, or refuse it."""
    if parent.allotment is None:
        return parent
    ledger = tx.state.subpool(Within(parent.id, parent.allotment.number)).ledger
    used = {node: most_used(ledger, node).cards for node in nodes_in_use(tx, parent)}
    had = dict(zip(before.members, before.placements, strict=False))
    members = tuple(
        _keeping(tx, member, had.get(number, member), used.get(member.node, set()))
        for number, member in zip(parent.members, parent.placements, strict=False)
    )
    if not tx.violation(rearranged := replace(parent, placements=members), NO_CLAIMS):
        parent = tx.put(rearranged, NO_CLAIMS)
    follow(tx, parent, is_asked=True)
    return tx.state.reservations[parent.id]


def _keeping(tx: Transaction, member: Placement, old: Placement, used: set[int]) -> Placement:
    """A member that gives up cards keeps those that are booked inside."""
    if member.node != old.node or not set(member.cards) < set(old.cards):
        return member
    cards = tuple(sorted(sorted(old.cards, key=lambda card: card not in used)[: len(member.cards)]))
    return replace(member, cards=cards, uuids=uuids_of(tx.state.nodes[member.node].spec, cards, ()))


def _shift_ms(before: Window, after: Window) -> int:
    """A parent that keeps its end has grown or shrunk at the front, and has not moved."""
    return 0 if before.end_ms == after.end_ms != FOREVER else after.start_ms - before.start_ms


def _nodes_in_use(subpool: SubPool) -> list[str]:
    return [node for node in subpool.portions if subpool.ledger.owners_on(node)]


def _stays(move: Move, node: str) -> bool:
    return move.nodes.get(node) == node and all(old == new for old, new in move.cards[node].items())


def _move(tx: Transaction, subpool: SubPool, allotment: Allotment) -> Move:
    """Give each node in use a counterpart that can host all its bookings, so that their packing survives."""
    ledger, offered = subpool.ledger, portions(allotment.placements)
    needs = {node: most_used(ledger, node) for node in _nodes_in_use(subpool) if node in ledger.fleet.columns}

    def can_host(node: str, need: Portion) -> bool:
        capacity = cut_down(tx.state.nodes[node].spec, offered[node], ledger.policy).capacity
        has_amounts = all(units <= capacity.get(resource, 0) for resource, units in need.amounts.items())
        has_instances = node not in subpool.portions or need.instances <= offered[node].instances
        return has_amounts and has_instances and len(need.cards) <= len(offered[node].cards)

    nodes = {
        node: node
        for node, need in needs.items()
        if node in offered and (offered[node] == subpool.portions[node] or can_host(node, need))
    }
    # Nodes that are new to the parent come first: they replace those that it has left.
    spare = sorted(offered.keys() - nodes.keys(), key=lambda node: (node in subpool.portions, node))
    for node in sorted(needs.keys() - nodes.keys(), key=lambda node: (-len(needs[node].cards), node)):
        if found := next((other for other in spare if can_host(other, needs[node])), None):
            nodes[node] = found
            spare.remove(found)
    cards = {node: _pair(needs[node].cards, offered[other].cards) for node, other in nodes.items()}
    return Move(0, nodes, cards)


def _pair(used: set[int], offered: set[int]) -> dict[int, int]:
    kept = {card: card for card in sorted(used & offered)}
    return kept | dict(zip(sorted(used - offered), sorted(offered - used), strict=False))


def _moves(tx: Transaction, parent: Reservation, old: Allotment, move: Move) -> dict[int, Move]:
    earlier: Mapping[int, Move] = old.moves if tx.state.subpools.stale(parent.id) else {}
    moves = {number: replace(one, shift_ms=one.shift_ms + move.shift_ms) for number, one in earlier.items()}
    return moves | {old.number: move}


def _check_holds(tx: Transaction, subpool: SubPool, allotment: Allotment, move: Move) -> None:
    ledger, shift_ms = subpool.ledger, move.shift_ms
    start_ms, end_ms = allotment.window.start_ms - shift_ms, allotment.window.end_ms - shift_ms
    is_shorter = start_ms > ledger.span.start_ms or end_ms < ledger.span.end_ms
    for hold in ledger.holds.values() if is_shorter else ():
        first_ms, last_ms = hold.window
        if not start_ms <= first_ms < end_ms or end_ms < last_ms < FOREVER:
            edge_ms = last_ms if end_ms < last_ms < FOREVER else first_ms
            raise _in_use(f"has room at {format_instant(edge_ms + shift_ms)}, outside that window")
    for node in _nodes_in_use(subpool):
        if node not in move.nodes or (not _stays(move, node) and _moves_running_work(subpool, node, move)):
            raise _in_use(f"needs more of node {quoted(node)} than would be left")
    shared = policy_inside(ledger.policy, portions(allotment.placements).values()).shared
    for account in ledger.shared_accounts:
        if account.limit - account.least(Window(tx.now_ms)) > shared[account.resource]:
            raise _in_use(f"needs more {quoted(account.resource)} than would be left")


def _moves_running_work(subpool: SubPool, node: str, move: Move) -> bool:
    ledger, cards = subpool.ledger, move.cards[node]
    return any(
        move.nodes[node] != node or any(cards[card] != card for member in members for card in member.cards)
        for owner, members in ledger.owners_on(node).items()
        if ledger.holds[owner].window.start_ms <= ledger.now_ms
    )


def _in_use(clause: str) -> InUseError:
    return InUseError(f"What is booked inside {clause}; release or change that first.")
