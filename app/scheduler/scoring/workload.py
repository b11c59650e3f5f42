"""The GPU work that a pool has been asked for, as a bounded histogram of shapes that `pack` learns from.

Counts change with every request. The mix, which is all that `pack` sees, changes only when a review finds
that the counts have drifted from it, so that rankings stay cached under a steady workload.
"""

from collections.abc import Iterable

import msgspec

from app.ledger.amounts import BUILT_IN, CARD, GPU, GPU_MEMORY
from app.ledger.model import Demand, Group, Value

_MIX_SHAPES = 128
_MOST_SHAPES = 192
_RUNNERS_UP = 32
_LARGEST_SHAPE_BYTES = 512
_SIGNIFICANT_BITS = 3
_ONE_MEMBER = 16
"""Counts are in sixteenths, so that a shape seen once outlives a few reviews."""
_REVIEW_EVERY = 1_024
_KEPT_AT_REVIEW = 0.75
_TOLERATED_DRIFT = 0.1


class Workload(Value, frozen=True):
    shapes: tuple[Demand, ...] = ()
    counts: tuple[int, ...] = ()
    mix: tuple[int, ...] = ()
    """The published counts of the first shapes. Those shapes keep their places until it changes."""
    members: int = 0
    review_at: int = 0

    def seeing(self, groups: Iterable[Group]) -> "Workload":
        """The histogram after these groups; itself, if none of them asks for a GPU."""
        workload = self
        for group in groups:
            for resource, _ in group.demand.resources:
                if resource in (GPU, GPU_MEMORY):
                    workload = workload._counting(_shape(group.demand), group.count)
                    break
        if workload is self or workload.members < workload.review_at:
            return workload
        return workload._reviewed()

    def published(self) -> list[tuple[Demand, int]]:
        return list(zip(self.shapes, self.mix, strict=False))

    def _counting(self, shape: Demand, members: int) -> "Workload":
        shapes, counts = self.shapes, list(self.counts)
        try:
            counts[shapes.index(shape)] += members * _ONE_MEMBER
        except ValueError:
            if len(msgspec.json.encode(shape)) > _LARGEST_SHAPE_BYTES:
                built_in = tuple(item for item in shape.resources if item[0] in BUILT_IN)
                return self._counting(Demand(built_in), members)
            if len(shapes) < _MOST_SHAPES:
                shapes += (shape,)
                counts.append(members * _ONE_MEMBER)
        return Workload(shapes, tuple(counts), self.mix, self.members + members, self.review_at)

    def _reviewed(self) -> "Workload":
        """Publish if need be, make room for new shapes, and age the counts. A new pool reviews often."""
        counts, mixed = self.counts, len(self.mix)
        ranked = sorted(range(len(counts)), key=lambda at: -counts[at] * _cards(self.shapes[at]))
        kept = [at for at in ranked[:_MIX_SHAPES] if counts[at]]
        if _drift(dict(enumerate(self.mix)), {at: counts[at] for at in kept}) > _TOLERATED_DRIFT:
            mix = tuple(counts[at] for at in kept)
        else:
            mix, kept = self.mix, [*range(mixed), *[at for at in ranked if at >= mixed][:_RUNNERS_UP]]
        return Workload(
            tuple(self.shapes[at] for at in kept),
            tuple(int(counts[at] * _KEPT_AT_REVIEW) for at in kept),
            mix,
            self.members,
            self.members + min(3 * self.members, _REVIEW_EVERY),
        )


def _shape(demand: Demand) -> Demand:
    """The demand without its node names, and all but its GPU rounded down, so that like counts as one."""
    resources = []
    for resource, units in demand.resources:
        dropped = 0 if resource in (GPU, GPU_MEMORY) else max(units.bit_length() - _SIGNIFICANT_BITS, 0)
        resources.append((resource, units >> dropped << dropped))
    return Demand(
        tuple(resources),
        demand.selector,
        demand.tolerations,
        gpu_models=demand.gpu_models,
        min_gpu_memory=demand.min_gpu_memory,
    )


def _cards(shape: Demand) -> int:
    return dict(shape.resources).get(GPU, 0) // CARD or 1


def _drift(before: dict[int, int], after: dict[int, int]) -> float:
    """The share of one histogram that would have to move to give the other."""
    total_before, total_after = sum(before.values()), sum(after.values())
    both = before.keys() & after.keys()
    return 1 - sum(min(before[at] / total_before, after[at] / total_after) for at in sorted(both))
