"""A fleet's cards as tables, with a row for each card or instance. Nodes whose cards are alike share one."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from app.ledger.amounts import CARD, GPU, GPU_MEMORY
from app.ledger.arrays import Ints, Mask
from app.ledger.cards import MODEL, cards_of, domains_of, instances_of, model_of, size_of, suits
from app.ledger.model import CardDomain, Demand, HeldInstance, NodeSpec

_CACHED = 512
_NO_NODE = NodeSpec("", {})


class CardLayout:
    """One node's cards, worked out once."""

    def __init__(self, spec: NodeSpec) -> None:
        self.spec, self.cards = spec, cards_of(spec)
        self.sizes = [size_of(spec, card) or 1 for card in self.cards]
        """In bytes; 1 where it is not known."""
        self.domains: dict[CardDomain, list[int]] = {
            "island": domains_of(self.cards, "island"),
            "numa": domains_of(self.cards, "numa"),
        }
        instances = defaultdict(list)
        for instance in instances_of(spec):
            instances[instance.resource].append(instance)
        self.instances: dict[str, list[HeldInstance]] = dict(instances)
        """By resource, in the order of their rows."""
        self.offered = [index for index, card in enumerate(self.cards) if card.usable and not card.instances]
        """The cards that take new work themselves."""
        models = [model_of(spec, card) for card in self.cards]
        parts = [(one.card, one.resource, one.share) for some in instances.values() for one in some]
        self.kind: Hashable = (*self.sizes, *self.domains["island"], *self.domains["numa"], *models, *parts)

    def position_of(self, held: HeldInstance) -> int | None:
        """Where an instance that was granted now is among those of its resource, if its card still has it."""
        listed = self.instances.get(held.resource, ())
        on_card = {instance.number: at for at, instance in enumerate(listed) if instance.card == held.card}
        same = (at for at in on_card.values() if held.uuid and listed[at].uuid == held.uuid)
        return next(same, on_card.get(held.number))


class CardIndex:
    """Look-ups over one unchanging state of a fleet. `resource` names instances, and None the cards."""

    def __init__(
        self,
        specs: Mapping[int, NodeSpec],
        layouts: Mapping[int, CardLayout],
        heights: Mapping[str | None, int],
        width: int,
    ) -> None:
        self._heights = heights
        self._examples = [CardLayout(_NO_NODE)]
        self._tables: dict[Hashable, Ints] = {}
        self.kinds: Ints = np.zeros(width, np.int64)
        """For each column, a number that nodes share if their cards differ only in uuid and health."""
        numbers: dict[Hashable, int] = {}
        for column, spec in specs.items():
            layout, has = layouts.get(column), spec.capacity
            kind = layout.kind if layout else (has.get(GPU), has.get(GPU_MEMORY), spec.labels.get(MODEL))
            if kind not in numbers:
                numbers[kind] = len(self._examples)
                self._examples.append(layout or CardLayout(spec))
            self.kinds[column] = numbers[kind]

    @cached_property
    def has_mixed_sizes(self) -> bool:
        """Whether some node has cards of different sizes."""
        return any(len(set(layout.sizes)) > 1 for layout in self._examples)

    @cached_property
    def has_islands(self) -> bool:
        """Whether some node has more than one."""
        return any(any(layout.domains["island"]) for layout in self._examples)

    def sizes(self, columns: Ints) -> Ints:
        """A card that a node lacks counts as its largest."""

        def of(layout: CardLayout) -> list[int]:
            return layout.sizes + [max(layout.sizes, default=1)] * (self._heights[None] - len(layout.sizes))

        return self._table("sizes", self._heights[None], of, columns)

    def suiting(self, columns: Ints, demand: Demand, resource: str | None = None) -> Ints:
        """1 for each card or instance that is of a model and a size that the demand accepts."""
        key = "suiting", demand.gpu_models, demand.min_gpu_memory, resource
        return self._table(key, self._heights[resource], partial(_suiting, demand, resource), columns)

    def equipped(self, demand: Demand) -> Mask:
        """The columns that have a card or an instance that suits, whatever its health."""

        def of(layout: CardLayout) -> list[int]:
            return [any(any(_suiting(demand, resource, layout)) for resource in (None, *layout.instances))]

        key = "equipped", demand.gpu_models, demand.min_gpu_memory
        equipped: Mask = self._table(key, 1, of, slice(None))[0] > 0
        return equipped

    def domains(self, columns: Ints, kind: CardDomain, resource: str | None = None) -> Ints:
        """The island or NUMA node of each card or instance, numbered from 0 on each node."""

        def of(layout: CardLayout) -> list[int]:
            domains = layout.domains[kind]
            if resource is not None:
                domains = [domains[instance.card] for instance in layout.instances.get(resource, ())]
            return list(map(sorted(set(domains)).index, domains))

        return self._table((kind, resource), self._heights[resource], of, columns)

    def lists(self, columns: Ints, resource: str) -> Mask:
        """The nodes that have the resource as instances. Others may have it as a plain number."""
        table = self._table(("lists", resource), 1, lambda layout: [resource in layout.instances], columns)
        lists: Mask = table[0] > 0
        return lists

    def least_share(self, resource: str, demand: Demand) -> int:
        """The least `gpu` that one unit of the resource counts as, on the nodes that list it."""
        shares = (
            instance.share
            for layout in self._examples
            for instance in layout.instances.get(resource, ())
            if suits(layout.spec, layout.cards[instance.card], demand, instance)
        )
        return min(shares, default=CARD)

    def _table(
        self, key: Hashable, height: int, of: Callable[[CardLayout], Sequence[int]], columns: Ints | slice
    ) -> Ints:
        table = self._tables.get(key)
        if table is None:
            if len(self._tables) >= _CACHED:
                self._tables.clear()
            table = np.zeros((height, len(self._examples)), np.int64)
            for number, values in enumerate(map(of, self._examples)):
                table[: len(values), number] = values
            self._tables[key] = table
        return table.take(self.kinds[columns], axis=1)


def _suiting(demand: Demand, resource: str | None, layout: CardLayout) -> list[bool]:
    spec, cards = layout.spec, layout.cards
    if resource is None:
        return [suits(spec, card, demand) for card in cards]
    return [suits(spec, cards[one.card], demand, one) for one in layout.instances.get(resource, ())]
