"""What a pool has been asked for, as a bounded histogram that `pack` learns from."""

from collections.abc import Iterable

from app.ledger.amounts import GPU, GPU_MEMORY
from app.ledger.model import Demand, Group, Value

_MOST_SHAPES = 128


class Workload(Value, frozen=True):
    shapes: tuple[Demand, ...] = ()
    counts: tuple[int, ...] = ()

    def seeing(self, groups: Iterable[Group]) -> "Workload":
        """The histogram after these groups; itself, if they teach nothing."""
        seen = [
            group for group in groups if any(name in (GPU, GPU_MEMORY) for name, _ in group.demand.resources)
        ]
        if not seen:
            return self
        counts = dict(zip(self.shapes, self.counts, strict=True))
        for group in seen:
            if group.demand not in counts and len(counts) >= _MOST_SHAPES:
                del counts[min(counts, key=counts.__getitem__)]
            counts[group.demand] = counts.get(group.demand, 0) + group.count
        return Workload(tuple(counts), tuple(counts.values()))
