"""Holds that an outside scheduler has already given. They are recorded whether or not they fit."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import InUseError, InvalidRequestError, quoted
from app.ledger.amounts import CARD, GPU, Amounts
from app.ledger.cards import uuids_of
from app.ledger.model import Demand, Gang, Group, Placement, Window
from app.ledger.times import FOREVER
from app.records.requests import Request
from app.records.reservations import Reservation
from app.scheduler.allocator import allocate_overcommitted
from app.service import nodes, relocation, tenants
from app.service.reservations import admission, eviction, states


class Member(NamedTuple):
    node: str
    amounts: Amounts
    cards: tuple[int, ...]
    exclusive: bool


class Observation(NamedTuple):
    id: str | None
    """The reservation that it corrects."""
    tenant: str
    user: str | None
    name: str | None
    labels: dict[str, str]
    start_ms: int | None
    end_ms: int
    members: tuple[Member, ...]


def record(tx: Transaction, pool: str, seen: Observation) -> Reservation:
    """Nothing gives way yet, since a later observation may end the conflict: see `make_way`."""
    end_ms = seen.end_ms if seen.end_ms <= tx.horizon_ms else FOREVER
    window = Window(max(seen.start_ms or 0, tx.now_ms), end_ms)
    tx.check_horizon("start", window.start_ms)
    admission.check_end(tx, window, "end")
    admission.check_members(tx, len(seen.members))
    groups, placements = _placed(tx, pool, seen.members, window)
    old = _corrected(tx, pool, seen)
    if old and old.window and old.state == "active" and window.start_ms == tx.now_ms:
        window = window._replace(start_ms=old.window.start_ms)
        if _is_covered(old, placements) and (old.within or old.window == window):
            return old
    if old and (
        old.within or old.state == "queued" or (old.state == "active" and window.start_ms > tx.now_ms)
    ):
        states.finish(tx, old, "released", "Its work was seen elsewhere.")
        old = None
    if old is None:
        gang = Gang(groups, tenants.get(tx, seen.tenant).name, user=seen.user)
        request = Request(gang, pool, seen.name, seen.labels, seen.start_ms)
        old = Reservation(pool, gang.tenant, tx.new_id(), request, "queued", tx.now_ms)
    request = replace(
        old.request,
        gang=replace(old.gang, groups=groups, may_overdraw=window.duration_ms is None),
        duration_ms=window.duration_ms,
        count_range=None,
        duration_range=None,
        alternatives=(),
    )
    new = replace(old, request=request, alternative=None, member_numbers=(), numbers_used=0, postponed=None)
    if old.preempt_at_ms:
        new = replace(new, window=window)
        if window.end_ms <= old.preempt_at_ms:  # it ends in time, so it is not evicted after all
            new = replace(new, preempt_at_ms=None, reason=None)
    if old.state == "active":
        new = replace(new, member_numbers=_numbers(old, placements), numbers_used=old.next_member)
        new = replace(new, window=window, placements=placements, degraded=False)
    else:
        new = states.booked(tx, new, request.gang.holding(window, placements))
    if new.state == old.state and new != old:
        tx.emit("reservation.changed", old.id, old.tenant)
    tx.put_observed(new)
    eviction.reprieve(tx, new)  # it may be where nobody needs its room
    return tx.state.reservations[new.id]


def make_way(tx: Transaction, recorded: Iterable[Reservation]) -> None:
    """What has not started gives way to these, and the queue's claims do too."""
    pools, strained = set(), set()
    for reservation in recorded:
        tx.state.agenda.woken.add(reservation.pool)
        ledger, hold = tx.ledger(reservation.pool), reservation.hold
        if hold and ledger.policy.shared.keys() & hold.total():
            pools.add(reservation.pool)
        for node in {member.node for member in reservation.placements}:
            is_short = (
                hold and ledger.short_rows(ledger.fleet.columns[node], hold.window.since(tx.now_ms)).any()
            )
            if is_short or tx.state.nodes[node].is_lost:
                strained.add(node)
    affected = relocation.affected(tx, sorted(strained))
    affected += [owner for pool in sorted(pools) for owner in relocation.short_of_shared(tx, pool)]
    relocation.react_each(tx, affected)


def _corrected(tx: Transaction, pool: str, seen: Observation) -> Reservation | None:
    old = tx.booking(Reservation, seen.id) if seen.id else None
    if old is None:
        return None
    states.check_changeable(old)
    tx.check_not_moving(old)
    if old.pool != pool:
        raise InvalidRequestError.at("id", f"this reservation is in pool {quoted(old.pool)}")
    if old.open_to:
        raise InUseError("This is a parent, which others book inside; leave out `id`.")
    return old


def _numbers(old: Reservation, placements: Sequence[Placement]) -> tuple[int, ...]:
    """A member that is still on its node keeps its number."""
    unused, on_node = count(old.next_member), defaultdict[str, list[int]](list)
    for number, member in zip(old.members, old.placements, strict=False):
        on_node[member.node].append(number)
    return tuple(on_node[one.node].pop(0) if on_node[one.node] else next(unused) for one in placements)


def _is_covered(old: Reservation, placements: Sequence[Placement]) -> bool:
    """Inside a parent it may use less than it booked, since it would otherwise be counted twice."""
    held = {member.node: member for member in old.placements}
    if len(held) != len(old.placements) or held.keys() != {member.node for member in placements}:
        return False
    return all(
        member.cards == held[member.node].cards
        and (
            all(units <= held[member.node].granted.get(name, 0) for name, units in member.granted.items())
            if old.within
            else member.granted == held[member.node].granted
        )
        for member in placements
    )


def _placed(
    tx: Transaction, pool: str, members: Sequence[Member], window: Window
) -> tuple[tuple[Group, ...], tuple[Placement, ...]]:
    """Members that take the same form a group."""
    ledger, alike = tx.ledger(pool), defaultdict(list)
    for member in members:
        alike[_demand(tx, pool, member)].append(member)
    groups, placements = [], []
    for number, (demand, some) in enumerate(alike.items()):
        name = "main" if len(alike) == 1 else f"group-{number}"
        names = tuple(sorted({member.node for member in some}))
        # Work that is yet to begin stays on its nodes, whatever their state.
        pinned = replace(demand, nodes=names, every_node=window.start_ms > tx.now_ms)
        groups.append(Group(pinned, len(some), name))
        for member in some:
            room = ledger.headroom(np.array([ledger.fleet.columns[member.node]]), window)
            placed = allocate_overcommitted(room, ledger.footprint(demand), name)
            if not member.exclusive:
                uuids = uuids_of(tx.state.nodes[member.node].spec, member.cards, placed.instances)
                placed = replace(placed, cards=member.cards, uuids=uuids)
            placements.append(placed)
    return tuple(groups), tuple(placements)


def _demand(tx: Transaction, pool: str, member: Member) -> Demand:
    """Each amount is capped at twice the node's: still overcommitted if it was, but too small to overflow."""
    node = nodes.get(tx, member.node)
    if node.pool != pool:
        raise InvalidRequestError.at("placements", f"node {quoted(node.key)} is in pool {quoted(node.pool)}")
    there = node.spec.capacity | tx.ledger(pool).policy.shared
    if member.cards and member.cards[-1] >= there.get(GPU, 0) // CARD:
        raise InvalidRequestError.at("placements", f"node {quoted(node.key)} has no card {member.cards[-1]}")
    amounts = {name: min(units, 2 * there.get(name, 0)) for name, units in member.amounts.items()}
    return Demand.of(amounts | {GPU: len(member.cards) * CARD}, exclusive=member.exclusive)
