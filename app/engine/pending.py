"""A pool's queued reservations, indexed so that no question about them costs more as they grow."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping
from itertools import groupby, islice

import numpy as np

from app.ledger.amounts import CPU, GPU, MEMORY, Amounts, add_to
from app.ledger.arrays import Ints, widened
from app.ledger.model import Gang
from app.ledger.times import FOREVER
from app.records.reservations import Reservation

Shares = Mapping[str, float]
"""Each waiting tenant's weighted dominant share."""
_Subqueue = tuple[int, str]
_Shape = tuple[Gang, int, int | None]
_SCREENED = (CPU, MEMORY, GPU)
_SHORTEST_ROW = len(_SCREENED)


class PendingQueue:
    """Ids are in order of arrival, so a lane (one priority, one tenant) is a sorted list of them."""

    def __init__(self) -> None:
        self.head: Reservation | None = None
        """The reservation that has the claim."""
        self.length = 0
        self._subqueues: dict[_Subqueue, list[str]] = {}
        # Requests of one shape differ only in duration: if the shortest cannot start, none can.
        self._slots: dict[_Shape, int] = {}
        self._by_duration: dict[int, list[tuple[int, str]]] = {}
        self._vacant: list[int] = []
        self._screen: Ints = np.full((len(_SCREENED) + 1, 8), FOREVER)

    @property
    def tenants(self) -> set[str]:
        return {tenant for _, tenant in self._subqueues}

    def add(self, reservation: Reservation) -> None:
        self.length += 1
        insort(self._subqueues.setdefault(_subqueue(reservation), []), reservation.id)
        slot = self._slots.get(_shape(reservation))
        if slot is None:
            slot = self._open_slot(reservation)
        insort(self._by_duration[slot], _entry(reservation))
        self._screen[_SHORTEST_ROW, slot] = self._by_duration[slot][0][0]
        if reservation.claim is not None:
            self.head = reservation

    def remove(self, reservation: Reservation) -> None:
        self.length -= 1
        subqueue = self._subqueues[_subqueue(reservation)]
        del subqueue[bisect_left(subqueue, reservation.id)]
        if not subqueue:
            del self._subqueues[_subqueue(reservation)]
        slot = self._slots[_shape(reservation)]
        entries = self._by_duration[slot]
        del entries[bisect_left(entries, _entry(reservation))]
        if entries:
            self._screen[_SHORTEST_ROW, slot] = entries[0][0]
        else:
            del self._slots[_shape(reservation)], self._by_duration[slot]
            self._screen[:, slot] = FOREVER
            self._vacant.append(slot)
        if self.head is not None and self.head.id == reservation.id:
            self.head = None

    def in_order(self, shares: Shares, depth: int | None = None) -> Iterator[str]:
        """Ids by priority, fair share and arrival, up to `depth` a lane. The line must not change."""
        subqueues = sorted(self._subqueues, key=lambda subqueue: _precedence(subqueue, shares))
        for _, equals in groupby(subqueues, key=lambda subqueue: _precedence(subqueue, shares)):
            yield from heapq.merge(*(islice(self._subqueues[subqueue], depth) for subqueue in equals))

    def subqueue_length(self, reservation: Reservation) -> int:
        return len(self._subqueues[_subqueue(reservation)])

    def position(self, reservation: Reservation, shares: Shares) -> int:
        """Its place in `in_order`, from 1."""
        own = _precedence(_subqueue(reservation), shares)
        ahead = 0
        for subqueue, ids in self._subqueues.items():
            precedence = _precedence(subqueue, shares)
            if precedence <= own:
                ahead += len(ids) if precedence < own else bisect_left(ids, reservation.id)
        return ahead + 1

    def shapes_within(self, free: Amounts, limit: int) -> list[int]:
        """The slots of the shapes, shortest first, that ask no more in all than is free."""
        ceilings = np.array([[min(free.get(resource, 0), FOREVER - 1)] for resource in _SCREENED])
        slots = np.flatnonzero((self._screen[:_SHORTEST_ROW] <= ceilings).all(axis=0))
        if len(slots) > limit:
            slots = slots[self._screen[_SHORTEST_ROW, slots].argpartition(limit)[:limit]]
        return sorted(slots.tolist(), key=self.shortest)

    def shortest(self, slot: int) -> tuple[int, str]:
        """The duration and id of the shortest request in a slot; no id once the slot is empty."""
        return self._by_duration[slot][0] if slot in self._by_duration else (FOREVER, "")

    def _open_slot(self, reservation: Reservation) -> int:
        slot = self._vacant.pop() if self._vacant else len(self._slots)
        if slot >= self._screen.shape[1]:
            self._screen = widened(self._screen, slot + 1, FOREVER)
        asked: Amounts = {}
        if reservation.not_before_ms is None:  # what is free now says nothing about a later start
            for group in reservation.gang.groups:
                add_to(asked, dict(group.demand.resources), group.count)
        self._screen[:_SHORTEST_ROW, slot] = [min(asked.get(name, 0), FOREVER - 1) for name in _SCREENED]
        self._slots[_shape(reservation)], self._by_duration[slot] = slot, []
        return slot


def _subqueue(reservation: Reservation) -> _Subqueue:
    return reservation.priority, reservation.tenant


def _precedence(subqueue: _Subqueue, shares: Shares) -> tuple[int, float]:
    return -subqueue[0], shares[subqueue[1]]


def _shape(reservation: Reservation) -> _Shape:
    return reservation.gang, reservation.priority, reservation.not_before_ms


def _entry(reservation: Reservation) -> tuple[int, str]:
    return reservation.request.duration_ms or FOREVER, reservation.id
