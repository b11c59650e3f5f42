"""Nothing is overbooked: wherever and whenever a booking takes more than it did, the total is in its limit.

So a shrink or a lowered limit excuses what was already held, and nothing else.
"""

from collections import defaultdict
from contextlib import contextmanager
from fractions import Fraction

from tests.simulation.auditor.cards import MIG, MILLIONTHS, charged, size_of

_NOT_SUMMED = ("gpu", "gpu_memory", "membw_read", "membw_write")
_NO_SUCH_THING = 2
"""More than the whole of a card, a bus or a node."""


def holds(booking):
    if booking is None or booking.finished_ms is not None or getattr(booking, "silent_ms", None) is not None:
        return False
    if getattr(booking, "staged", None) == "ended":
        return False
    return bool(booking.window and booking.placements) and held_window(booking)[0] < held_window(booking)[1]


def held_window(booking):
    """A victim holds nothing from its eviction on."""
    return booking.window[0], getattr(booking, "preempt_at_ms", None) or booking.window[1]


def has_started(booking):
    return booking.state in ("active", "running")


class Capacity:
    def __init__(self, books):
        self._books = books
        self._takers = defaultdict(dict)
        """For each limit, the window and the amount of each booking that counts against it."""
        self._limits_of = {}
        self._terms = None

    def check(self):
        books = self._books
        changed = {at: change for at, change in books.changes.items() if at[0] in ("reservation", "task")}
        sizes = {name: (node.pool, node.capacity) for name, node in books.nodes.items()}
        terms = (sizes, dict(books.live["pool"]), dict(books.live["tenant"]))
        if terms != self._terms:
            self._terms = terms
            for at in self._limits_of.keys() - changed.keys():
                self._enter(at, books.live[at[0]][at[1]])
        for at, change in changed.items():
            self._enter(at, change.new)
        for at, (_, old, new) in changed.items():
            if books.is_observed(new):
                for node in {member.node for member in new.placements}:
                    self._check_resized(node, new)
            elif holds(new) and not (
                holds(old) and (held_window(old), old.placements) == (held_window(new), new.placements)
            ):
                self._check_growth(at, old, new)
        for name, before in books.previous_nodes.items():
            node = books.nodes.get(name)
            if node and node.capacity != before.capacity and not node.relocating:
                self._check_resized(name)

    @contextmanager
    def supposing(self, bookings):
        """Count these bookings, by their kinds and keys, in place of what is stored. None counts nothing."""
        for at, booking in bookings.items():
            self._enter(at, booking)
        try:
            yield
        finally:
            for kind, key in bookings:
                self._enter((kind, key), self._books.live.get(kind, {}).get(key))

    def excess(self, at, now_ms, only_with=None):
        """How a limit of this booking is exceeded in its window, or None. `only_with` must count there."""
        for limit in self._limits_of.get(at, ()):
            (start_ms, end_ms), _ = self._takers[limit][at]
            if only_with is not None:
                (first_ms, last_ms), _ = self._takers[limit].get(only_with, ((0, 0), 0))
                start_ms, end_ms = max(start_ms, first_ms), min(end_ms, last_ms)
            size = self._size(limit, whole_slices=True)
            if found := self._excess(limit, max(start_ms, now_ms), end_ms, size):
                return found
        return None

    def holds_absent_cards(self, node):
        cards = [limit for limit, takers in self._takers.items() if takers and limit[:2] == ("card", node)]
        return not all(self._size(card, whole_slices=True) for card in cards)

    def offers_cards(self, node, window):
        """None is offered while any is held, or claimed, more than once over."""
        cards = [limit for limit, takers in self._takers.items() if takers and limit[:2] == ("card", node)]
        return not any(self._excess(card, *window, self._size(card, whole_slices=True)) for card in cards)

    def _check_growth(self, at, old, new):
        took = self._takes(old) if holds(old) else {}
        for limit in self._limits_of[at]:
            (start_ms, end_ms), amount = self._takers[limit][at]
            spans = [(start_ms, end_ms)]
            if amount <= took.get(limit, 0):
                spans = [(start_ms, min(end_ms, old.window[0])), (max(start_ms, held_window(old)[1]), end_ms)]
            for span in spans:
                self._check_span(at, limit, *span, self._size(limit, whole_slices=True))

    def _check_resized(self, node, observed=None):
        """What has not started must leave a node that has become too small, or that outside work fills."""
        for limit, takers in self._takers.items():
            for at, (window, _) in takers.items() if limit[1] == node else ():
                is_met = not observed or (holds(observed) and window[0] < observed.window[1])
                if is_met and not has_started(self._books.live[at[0]][at[1]]):
                    self._check_span(at, limit, *window, self._size(limit, whole_slices=False))

    def _check_span(self, at, limit, start_ms, end_ms, size):
        excess = self._excess(limit, max(start_ms, self._books.head.time_ms), end_ms, size)
        assert not excess, f"overbooked: {at} makes {excess}"

    def _excess(self, limit, start_ms, end_ms, size):
        meeting = [
            (window, amount)
            for window, amount in self._takers[limit].values()
            if max(window[0], start_ms) < min(window[1], end_ms)
        ]
        for instant_ms in {max(window[0], start_ms) for window, _ in meeting}:
            total = sum(amount for window, amount in meeting if window[0] <= instant_ms < window[1])
            if total > size:
                return f"{total} of {size} in {limit} at {instant_ms}"
        return None

    def _enter(self, at, booking):
        for limit in self._limits_of.pop(at, ()):
            del self._takers[limit][at]
        if holds(booking):
            self._limits_of[at] = takes = self._takes(booking)
            for limit, amount in takes.items():
                self._takers[limit][at] = (held_window(booking), amount)

    def _takes(self, booking):
        """What it takes of each limit. A card, an instance, a bus and a node's seats each count as one."""
        books, takes = self._books, defaultdict(int)
        shared = books.live["pool"][booking.pool].policy.shared
        quotas = self._quotas(booking)
        for placement in booking.placements:
            node, granted = placement.node, placement.granted
            capacity = books.nodes[node].capacity if node in books.nodes else {}
            takes["seats", node, None] += MILLIONTHS if placement.exclusive else 1
            for whose, quota in quotas.items():
                for resource, units in charged(placement).items() if quota else ():
                    if resource in quota:
                        takes["quota", whose, resource] += units
            for held in placement.instances:
                takes["instance", node, (held.card, held.resource, held.number)] += 1
            for resource, units in granted.items():
                if resource in shared:
                    takes["shared", booking.pool, resource] += units
                elif resource.startswith("membw"):
                    takes["bus", node, None] += _share(units, capacity.get(resource))
                elif resource not in _NOT_SUMMED and not resource.startswith(MIG):
                    takes["node", node, resource] += units
            for card in placement.cards:
                if "gpu_memory" in granted:
                    size = size_of(books.nodes[node], card) if node in books.nodes else None
                    takes["card", node, card] += _share(granted["gpu_memory"], size)
                else:
                    takes["card", node, card] += _share(min(granted["gpu"], MILLIONTHS), MILLIONTHS)
        return takes

    def _quotas(self, booking):
        """By tenant, pool and user: its tenant's and its ancestors'. None binds work that may borrow."""
        lineage, pool, user = self._books.lineage(booking.tenant), booking.pool, booking.user
        if booking.gang.preemptible and all(tenant.may_borrow for tenant in lineage):
            return {}
        return {(one.name, pool, None): one.quotas.get(pool, {}) for one in lineage} | {
            (one.name, pool, user): one.user_quotas.get(pool, {}) for one in lineage if user
        }

    def _size(self, limit, whole_slices):
        books, (kind, where, what) = self._books, limit
        if kind == "quota":
            tenant, pool, user = books.live["tenant"][where[0]], *where[1:]
            return (tenant.user_quotas if user else tenant.quotas)[pool][what]
        if kind == "shared":
            return books.live["pool"][where].policy.shared[what]
        node = books.nodes[where]
        if kind == "node":
            step = books.live["pool"][node.pool].policy.quantum.get(what, 1) if whole_slices else 1
            return node.capacity.get(what, 0) // step * step
        if kind == "card":
            return int(what < node.capacity.get("gpu", 0) // MILLIONTHS)
        return MILLIONTHS if kind == "seats" else 1


def _share(units, whole):
    return Fraction(units, whole) if whole else _NO_SUCH_THING
