"""What keeps each node from taking a member of a group that is stuck, and which node comes closest."""

from collections import Counter

import numpy as np
from msgspec.structs import replace
from typing_extensions import TypedDict

from app.errors import NoRoomError, quoted
from app.ledger.amounts import (
    CARD,
    GPU,
    GPU_MEMORY,
    MEMBW,
    MEMBW_READ,
    MEMBW_WRITE,
    Amounts,
    Number,
    to_numbers,
    to_text,
)
from app.ledger.arrays import Ints, Mask
from app.ledger.fit import EXCLUSIVE, GPUS_SAME, Constraint, Footprint, Headroom, constraints
from app.ledger.model import NODE_ITSELF
from app.ledger.times import instant_or_none
from app.scheduler.gang.groups import PoolGroup, Unplaceable
from app.scheduler.scored_ledger import ScoredLedger


class Reason(TypedDict):
    """A cause, and how many nodes it ruled out."""

    reason: str
    """A resource's name, or a cause such as `membw`, `selector`, `taint` or `state`."""
    nodes: int
    """How many nodes it ruled out."""


class Closest(TypedDict):
    """The node that came nearest to taking one more member, and what it lacks."""

    node: str
    """The node's name."""
    short: dict[str, Number]
    """How much more of each resource it would need."""


class Diagnosis:
    """`among` is for a request that is tied to some nodes: the others are then no part of the story."""

    def __init__(
        self, ledger: ScoredLedger, stuck: Unplaceable, *, any_state: bool, among: Ints | None = None
    ) -> None:
        self._ledger = ledger
        self._group, self._room, self._beside_others = stuck.group, stuck.room, stuck.beside_others
        self._pool_group = PoolGroup(ledger, [stuck.group], any_state=any_state)
        footprint = self._pool_group.footprint
        self._constraints = list(constraints(self._room, footprint))
        self._counts = [self._count(constraint) for constraint in self._constraints]
        self._members: Ints = np.minimum.reduce(self._counts)
        self._causes = self._ineligible(any_state, ledger.fleet.index.order if among is None else among)
        self._causes.update(self._shortages())
        self._closest = self._nearest(footprint)

    def __str__(self) -> str:
        if not self._ledger.fleet.columns:
            return f"{self._ledger.noun} has no nodes"
        clauses = [
            f"{cause} rules out {nodes} node{'s' * (nodes != 1)}" for cause, nodes in self._ranked()[:3]
        ]
        if self._closest:
            node, short = self._closest
            lacks = " and ".join(
                f"{to_text(resource, units)} {resource}" for resource, units in short.items()
            )
            clauses.append(f"the closest, {quoted(node)}, lacks {lacks}")
        return ", ".join(clauses)

    def how_many_fit(self) -> str:
        """For a group of several, a sentence on how many of them fit, and in which domain."""
        if self._group.count == 1:
            return ""
        group, in_domain = self._group, self._in_domain()
        fitting = int(in_domain.max(initial=0))
        if fitting >= group.count:
            return ""
        apart = f", each on another {group.apart}" if group.apart else ""
        beside = ", beside the other groups" if self._beside_others else ""
        if not (group.same and fitting):
            return f" There is room for at most {fitting} of its {group.count} members{apart}{beside}."
        spec = self._room.fleet.specs[self._room.columns.item(in_domain.argmax())]
        name = spec.name if group.same == NODE_ITSELF else spec.labels[group.same]
        return (
            f" The best {group.same} fits {fitting} of {group.count} members{apart}{beside}: {quoted(name)}."
        )

    def error(self, kind: type[NoRoomError], detail: str, earliest_ms: int | None) -> NoRoomError:
        closest = self._closest and Closest(node=self._closest[0], short=to_numbers(self._closest[1].items()))
        reasons = [Reason(reason=cause, nodes=nodes) for cause, nodes in self._ranked()]
        earliest_start = instant_or_none(earliest_ms)
        return kind(
            detail, reasons=reasons, closest=closest, earliest_start=earliest_start, group=self._group.name
        )

    def _count(self, constraint: Constraint) -> Ints:
        """How many members it allows. For a group of one, dividing would say no more than comparing."""
        return constraint.copies() if self._group.count > 1 else constraint.holds().astype(np.int64)

    def _ranked(self) -> list[tuple[str, int]]:
        return sorted(((cause, nodes) for cause, nodes in self._causes.items() if nodes), key=lambda c: -c[1])

    def _in_domain(self) -> Ints:
        """For each node, how many members its domain can take."""
        return self._pool_group.per_domain(self._room.columns, np.minimum(self._members, self._group.count))

    def _ineligible(self, any_state: bool, columns: Ints) -> Counter[str]:
        """Each node is counted under the first of these that rules it out."""
        index, group, causes = self._ledger.fleet.index, self._group, Counter[str]()
        if len(self._room.columns) == len(columns):
            return causes
        rules = [
            ("selector", index.selected(replace(group.demand, on_gpu_node=False))),
            (GPU, index.has_cards | (not group.demand.on_gpu_node)),
            ("gpu_model", index.equipped(replace(group.demand, min_gpu_memory=0))),
            ("min_gpu_memory", index.equipped(group.demand)),
            ("taint", index.tolerated(group.demand)),
            ("state", index.ready | (any_state or group.demand.every_node)),
        ]
        labels = {"same": group.same, "apart": group.apart}
        rules += [(cause, index.label_codes(label) >= 0) for cause, label in labels.items() if label]
        for cause, passes in rules:
            before, columns = len(columns), columns[passes[columns]]
            causes[cause] = before - len(columns)
        return causes

    def _shortages(self) -> dict[str, int]:
        """A node is counted under every resource that it runs out of first."""
        group, members = self._group, self._members
        by_labels = (group.same or group.apart) and sum(members.tolist()) >= group.count
        full = members == 0 if by_labels else np.ones(len(members), bool)
        causes = {"apart" if group.apart else "same": int(np.count_nonzero(~full))}
        unexplained = full.copy()
        for constraint, counts in zip(self._constraints, self._counts, strict=True):
            binding = (counts == members) & (
                unexplained if constraint.cause in (EXCLUSIVE, GPUS_SAME) else full
            )
            causes[constraint.cause] = causes.get(constraint.cause, 0) + int(np.count_nonzero(binding))
            unexplained &= ~binding
        return causes

    def _nearest(self, footprint: Footprint) -> tuple[str, Amounts] | None:
        """The node on which the largest part of one more member would fit; of equals, by all it lacks."""
        if not len(self._members):
            return None
        gaps = {one.cause: self._gap(one) for one in self._constraints if one.cause != EXCLUSIVE}
        largest, total = np.zeros((2, len(self._members)))
        for constraint in self._constraints[:-1]:
            is_share = constraint.cause == GPU and not footprint.whole_cards
            want = footprint.card_share if is_share else constraint.want
            part = gaps[constraint.cause] / want
            largest, total = np.maximum(largest, part), total + part
        largest[(largest == 0) | ~self._worth_naming()] = np.inf
        if (least := largest.min()) == np.inf:
            return None
        position = int(np.where(largest == least, total, np.inf).argmin())
        short: Amounts = {}
        column = self._room.columns.item(position)
        for cause, gap in gaps.items():
            if gap[position]:
                short |= _in_base_units(self._room, column, footprint, cause, int(gap[position]))
        return self._room.fleet.specs[column].name, short

    def _worth_naming(self) -> Mask:
        """The nodes on which one more member would help, and which are of the kind that could take it."""
        group, pool_group, columns = self._group, self._pool_group, self._room.columns
        fleet = self._ledger.fleet
        idle = Headroom(fleet, np.arange(fleet.offered.shape[1]), fleet.offered)
        has_some = [one._replace(want=1).holds() for one in constraints(idle, pool_group.footprint)]
        has_all: Mask = np.logical_and.reduce(has_some).take(columns)
        if not has_all.any():
            return ~has_all
        if group.count == 1:
            return has_all
        could: Mask = pool_group.per_node(idle.only(columns)) > self._members
        if not self._members.any() or not (group.same or group.apart):
            return could if could.any() else has_all
        if (apart := pool_group.apart_domains(columns)) is not None:
            could &= ~np.isin(apart, apart[self._members > 0])
        in_domain = self._in_domain()
        if group.same == NODE_ITSELF:
            could |= has_all
        could &= in_domain == in_domain[could].max(initial=0)
        return could

    def _gap(self, constraint: Constraint) -> Ints:
        """What each node lacks for one member more than it can take, in the constraint's own units."""
        if constraint.have.ndim == 1:
            return np.maximum(constraint.want * (self._members + 1) - constraint.have, 0)
        rest = np.maximum(constraint.have, 0) % constraint.want if self._group.count > 1 else constraint.have
        wants = np.broadcast_to(constraint.want, (1, len(self._members)) if not len(rest) else rest.shape)
        if constraint.cause == GPU:  # a share, of cards that may differ in size
            sizes = self._room.fleet.card_sizes(self._room.columns)
            wants, rest = wants // sizes, rest // sizes
        gap: Ints = (wants - rest).min(axis=0) if len(rest) else wants[0]
        return np.where(self._count(constraint) == self._members, gap, 0)


def _in_base_units(room: Headroom, column: int, footprint: Footprint, cause: str, gap: int) -> Amounts:
    if cause == MEMBW:
        if MEMBW_READ not in room.fleet.specs[column].capacity:
            granted = footprint.granted
            return {name: granted[name] for name in (MEMBW_READ, MEMBW_WRITE) if name in granted}
        read_limit, write_limit = room.fleet.bandwidth[:, column].tolist()
        return (
            {MEMBW_READ: -(-gap // write_limit)} if footprint.read else {MEMBW_WRITE: -(-gap // read_limit)}
        )
    if cause == GPU_MEMORY:
        return {cause: -(-gap // CARD)}
    if cause == GPU:
        return {cause: gap * CARD if footprint.whole_cards else gap}
    if cause == GPUS_SAME:
        return {GPU: gap * CARD} if footprint.whole_cards else dict.fromkeys(footprint.instances, gap)
    return {cause: gap}
