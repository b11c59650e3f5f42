"""What a heap lets a plan use, and what it takes of a node. Heaps are whole MB (2^20 bytes)."""

from fractions import Fraction
from typing import NamedTuple

from app.ledger.amounts import MIB

_MOST_OVERHEAD_MB = 2048


class MemoryRules(NamedTuple):
    min_allocation_bytes: int
    max_allocation_bytes: int
    sort_buffer_bytes: int = 0
    budget_ratio: Fraction = Fraction(7, 10)
    container_ratio: Fraction = Fraction(3, 2)

    def budget_bytes(self, heap_mb: int, *, maps: bool = False) -> int:
        """Below zero if the sort buffer alone is too much for the heap."""
        return (heap_mb * MIB - maps * self.sort_buffer_bytes) * self.budget_ratio // 1

    def heap_bytes_for(self, budget_bytes: int, *, maps: bool = False) -> int:
        """The least heap that has this budget."""
        ratio = self.budget_ratio
        return -(-budget_bytes * ratio.denominator // ratio.numerator) + maps * self.sort_buffer_bytes

    def container_bytes(self, heap_mb: int) -> int:
        """The heap and its overhead, in whole allocations."""
        padded_mb = min(heap_mb * self.container_ratio // 1, heap_mb + _MOST_OVERHEAD_MB)
        return -(-padded_mb * MIB // self.min_allocation_bytes) * self.min_allocation_bytes
