"""What becomes of bookings when their nodes drain, fail, shrink, return or are removed."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import cast

from msgspec.structs import replace

from app.engine.agenda import Job
from app.engine.caller import BERTH
from app.engine.transaction import Transaction
from app.ledger.ledger import Owner
from app.ledger.model import Window
from app.records.base import Booking, Record
from app.records.reservations import Reservation
from app.service import kinds
from app.service.parents import allotments

_STEPS_A_LOOK = 100
_STEPS_A_MOVE = 400
"""For its search, besides the change itself."""


@dataclass
class Fates:
    """What became of the bookings, each given as it was before."""

    moved: list[Booking] = field(default_factory=list)
    degraded: list[Booking] = field(default_factory=list)
    left_a_node: set[str] = field(default_factory=set)
    """The topics of those that have moved to other nodes, and not just to other cards."""
    to_relocate: list[Owner] = field(default_factory=list)
    """Those that the turn had no time for."""
    affected: list[Owner] = field(default_factory=list)
    """All that were to answer, if one turn was too short."""

    def add(self, more: "Fates") -> None:
        """Those of the next turn."""
        self.to_relocate = more.to_relocate
        self.affected += more.affected
        self.moved += more.moved
        self.degraded += more.degraded
        self.left_a_node |= more.left_a_node


def react(tx: Transaction, nodes: Collection[str], *, is_resumed: bool = False) -> Fates:
    """Let the bookings on these changed nodes answer, for one turn. The nodes' timers see to the rest.

    A turn that `is_resumed` begins at the first booking again, so it does not count those that stay.
    """
    fates = take_turn(tx, owners := affected(tx, nodes), 0 if is_resumed else _STEPS_A_LOOK)
    if fates.to_relocate:
        fates.affected = owners
        set_timers(tx, [node for node in nodes if owners_on(tx, node)], tx.now_ms)
    return fates


def take_turn(tx: Transaction, owners: list[Owner], steps_a_look: int = _STEPS_A_LOOK) -> Fates:
    fates, left = Fates(), iter(owners)
    with tx.own_turn():
        for owner in left:
            fates.add(_answer(tx, owner, may_move=True))
            tx.steps_left -= steps_a_look
            if tx.is_turn_over:
                break
    fates.to_relocate = list(left)
    return fates


def set_timers(tx: Transaction, nodes: Iterable[str], at_ms: int | None) -> None:
    """When the bookings on these nodes are to answer again."""
    for node in filter(None, map(tx.state.nodes.get, nodes)):
        if node.relocates_at_ms != at_ms:
            tx.put(replace(node, relocates_at_ms=at_ms))


def affected(tx: Transaction, nodes: Iterable[str]) -> list[Owner]:
    """In the order in which they answer, which puts parents before what is inside them.

    Where all must leave, the oldest looks for room first. Where a node shrank, the newest gives way.
    """
    leaving, squeezed = defaultdict[str, set[Owner]](set), defaultdict[str, set[Owner]](set)
    for node in nodes:
        by_parent = squeezed if tx.state.nodes[node].spec.state == "ready" else leaving
        by_parent[""].update(owners_on(tx, node))
        for subpool in tx.state.subpools.on_node(node):
            by_parent[subpool.within.parent].update(subpool.ledger.owners_on(node))
    return [
        owner
        for parent in sorted(leaving.keys() | squeezed.keys())
        for owner in sorted(leaving[parent]) + sorted(squeezed[parent] - leaving[parent], reverse=True)
    ]


def _answer(tx: Transaction, owner: Owner, *, may_move: bool) -> Fates:
    """One booking's answer. One whose parent has moved gives it when it has followed."""
    booking, fates = tx.state.get(owner), Fates()
    if not isinstance(booking, Booking):
        return fates
    if booking.within and tx.state.subpool(booking.within).allotment is None:
        return fates
    with tx.acting_as(BERTH):
        fate = kinds.on_node(booking).node_changed(tx, booking, may_move)
        if isinstance(parent := tx.state.get(owner), Reservation) and parent.allotment:
            allotments.follow(tx, parent)  # before a timer starts anything inside
    if fate is not None:
        tx.steps_left -= _STEPS_A_MOVE
        (fates.moved if fate == "moved" else fates.degraded).append(booking)
    if fate == "moved" and _nodes_of(booking) != _nodes_of(tx.state.get(owner)):
        fates.left_a_node.add(booking.topic)
    return fates


def react_each(tx: Transaction, owners: Iterable[Owner]) -> None:
    """All answer at once. Those that the turn has no time to move want room, and the pass finds it."""
    with tx.own_turn():
        for owner in owners:
            _answer(tx, owner, may_move=not tx.is_turn_over)


def short_of_shared(tx: Transaction, pool: str) -> list[Owner]:
    """Those that draw on a shared resource which is overbooked. The newest gives way first."""
    ledger = tx.ledger(pool)
    short = {one.resource for one in ledger.shared_accounts if one.least(Window(tx.now_ms)) < 0}
    holds = ledger.holds.items() if short else ()
    return sorted((owner for owner, hold in holds if not short.isdisjoint(hold.total())), reverse=True)


def clear(tx: Transaction, node: str) -> bool:
    """Clear a node that is being removed by force, for one turn. True once it has no booking."""
    for owner in sorted(owners_on(tx, node)):
        if tx.is_turn_over:
            return False
        if booking := tx.state.get(owner):
            kinds.on_node(booking).node_removed(tx, booking, node)
    return True


def recover(tx: Transaction, scope: str) -> Job:
    """Try the waiters of the first rank, by priority and arrival. No claim of the queue binds them."""
    index = tx.pool(scope)
    mark, freed = (
        index.ledger.mark,
        index.ledger.freed_since(index.recovered_at) if index.wanting_room else None,
    )
    bookings = (cast(Booking, tx.state.get(owner)) for owner in index.wanting_room)
    for *_, owner in sorted(
        (-one.priority, one.key, one.owner) for one in bookings if _may_gain(tx, one, freed)
    ):
        tx = yield
        if owner in index.wanting_room:
            kinds.KINDS[owner[0]].recover(tx, tx.state.get(owner))
    index.recovered_at = mark


def _may_gain(tx: Transaction, booking: Booking, freed: set[int] | None) -> bool:
    """A victim can only get back the room that it had, so most changes are nothing to it."""
    if freed is None or not isinstance(booking, Reservation) or booking.lacks_room or booking.postponed:
        return True
    ledger = tx.ledger(booking.scope)
    columns = (ledger.fleet.columns.get(placement.node) for placement in booking.placements)
    return bool(freed) and (bool(ledger.accounts(booking.gang)) or not freed.isdisjoint(columns))


def _nodes_of(booking: Record | None) -> list[str]:
    hold = booking.hold if isinstance(booking, Booking) else None
    return sorted(member.node for member in hold.placements) if hold else []


def owners_on(tx: Transaction, node: str) -> list[Owner]:
    return list(tx.ledger(tx.state.nodes[node].pool).owners_on(node))
