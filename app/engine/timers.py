"""When each record is next due, earliest first."""

import heapq
from collections.abc import Iterator

from app.records.base import Due
from app.store.journal import Address


class Timers:
    """A timer may ring early, never late: putting a time off, as every heartbeat does, touches no heap."""

    def __init__(self) -> None:
        self._armed: dict[Address, Due] = {}
        self._heap: list[tuple[Due, Address]] = []

    def __bool__(self) -> bool:
        return bool(self._armed)

    def set(self, address: Address, due: Due | None) -> None:
        armed = self._armed.get(address)
        if due is None:
            self._armed.pop(address, None)
        elif armed is None or due < armed:
            self._armed[address] = due
            heapq.heappush(self._heap, (due, address))
            if len(self._heap) > 2 * len(self._armed) + 1_000:
                self._heap = sorted((due, address) for address, due in self._armed.items())

    def next_ms(self) -> int | None:
        while self._heap and self._armed.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0].at_ms if self._heap else None

    def overdue(self, now_ms: int) -> Iterator[Address]:
        """Those that have run out, in no order."""
        heap, pending = self._heap, [0]
        for at in pending:
            if at < len(heap) and heap[at][0].at_ms <= now_ms:
                pending += 2 * at + 1, 2 * at + 2
                if self._armed.get(heap[at][1]) == heap[at][0]:
                    yield heap[at][1]

    def pop(self, now_ms: int) -> tuple[Due, Address] | None:
        """Disarm and return the earliest timer that has run out."""
        next_ms = self.next_ms()
        if next_ms is None or next_ms > now_ms:
            return None
        due, address = heapq.heappop(self._heap)
        del self._armed[address]
        return due, address
