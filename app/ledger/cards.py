"""What a node's list of cards means: what it adds up to, which cards suit a demand, and what was granted."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from app.errors import quoted
from app.ledger.amounts import CARD, GPU, GPU_MEMORY, Amounts
from app.ledger.gpu_models import is_model
from app.ledger.model import Card, CardDomain, Demand, HeldInstance, NodeSpec, Placement

PICKER, KUBELET = "berth/cards", "kubelet"
"""The label of a node on which Kubernetes hands out the cards."""
MIG = "nvidia.com/mig-"
"""With a profile after it, the resource of which each such instance is one unit."""
MODEL = "model"
"""The label that gives the model of a node's cards, where they name none themselves."""

_PROFILE = re.compile(r"(?:([1-9]\d?)c\.)?([1-9]\d?)g\.([1-9]\d{0,3})gb(?:[+.-][a-z.,+-]{1,24})?", re.ASCII)
_PLAIN = Card()


def read_profile(profile: str) -> tuple[int, int]:
    """The compute slices and the bytes of an instance. `1c.3g.20gb` has one slice of a 3g instance."""
    match = _PROFILE.fullmatch(profile)
    if match is None:
        raise ValueError(f"{quoted(profile)} is not a MIG profile; write it as '3g.20gb'")
    return int(match[1] or match[2]), int(match[3]) * 2**30


def check_cards(cards: Sequence[Card]) -> None:
    instances = [instance for card in cards for instance in card.instances]
    uuids = Counter(filter(None, [card.uuid for card in cards] + [instance.uuid for instance in instances]))
    for uuid, times in uuids.most_common(1):
        if times > 1:
            raise ValueError(f"the uuid {quoted(uuid)} is listed {times} times; list each device once")
    for index, card in enumerate(cards):
        used = sum(read_profile(one.profile)[0] for one in card.instances if not one.withheld)
        if used > card.slices:
            raise ValueError(f"the instances of card {index} take {used} slices, and it has {card.slices}")


def cards_of(spec: NodeSpec) -> tuple[Card, ...]:
    """A node without a list has equal cards."""
    return spec.cards or (_PLAIN,) * (spec.capacity.get(GPU, 0) // CARD)


def with_cards(spec: NodeSpec, cards: Sequence[Card], former: Iterable[Card] = ()) -> NodeSpec:
    """The node with this list, and the capacity that follows from it rather than from the `former` one."""
    stale = instance_counts(former)
    capacity = {resource: units for resource, units in spec.capacity.items() if resource not in stale}
    if cards:
        capacity |= {GPU: len(cards) * CARD, **instance_counts(cards)}
        if all(card.memory for card in cards):
            capacity[GPU_MEMORY] = max(card.memory or 0 for card in cards)
    return replace(spec, capacity=capacity, cards=tuple(cards) or None)


def instance_counts(cards: Iterable[Card]) -> Amounts:
    return dict(Counter(MIG + one.profile for card in cards for one in card.instances if not one.withheld))


def instances_of(spec: NodeSpec) -> Iterator[HeldInstance]:
    """Each of a node's MIG instances, as it would be granted."""
    for index, card in enumerate(spec.cards or ()):
        seen = Counter[str]()
        for instance in card.instances:
            # Rounded down, so that all the instances of a card never count as more than the card.
            share = read_profile(instance.profile)[0] * CARD // card.slices
            if not instance.withheld:
                yield HeldInstance(
                    index, MIG + instance.profile, seen[instance.profile], share, instance.uuid
                )
            seen[instance.profile] += 1


def size_of(spec: NodeSpec, card: Card) -> int:
    """In bytes; 0 where it is not known."""
    return card.memory or spec.capacity.get(GPU_MEMORY, 0)


def model_of(spec: NodeSpec, card: Card) -> str | None:
    return card.model or spec.labels.get(MODEL)


def suits(spec: NodeSpec, card: Card, demand: Demand, instance: HeldInstance | None = None) -> bool:
    """Whether the card, or an instance on it, is of a model and a size that the demand accepts."""
    size = read_profile(instance.resource.removeprefix(MIG))[1] if instance else size_of(spec, card)
    model = model_of(spec, card) or ""
    is_wanted = not demand.gpu_models or any(is_model(model, wanted) for wanted in demand.gpu_models)
    return is_wanted and size >= demand.min_gpu_memory


def domains_of(cards: Sequence[Card], kind: CardDomain) -> list[int]:
    """For each card, the first card of its island or NUMA node.

    Where no card names one, they share it. Where only some do, each of the others stands alone.
    """
    names = [getattr(card, kind) for card in cards]
    is_known = any(name is not None for name in names)
    return [index if name is None and is_known else names.index(name) for index, name in enumerate(names)]


def uuids_of(spec: NodeSpec, cards: Iterable[int], instances: Iterable[HeldInstance]) -> tuple[str, ...]:
    """Those of all these devices, or none: a launcher can do nothing with only some."""
    listed = spec.cards or ()
    uuids = [listed[card].uuid if card < len(listed) else None for card in cards]
    uuids += [instance.uuid for instance in instances]
    return tuple(filter(None, uuids)) if all(uuids) else ()


def is_unnamed(spec: NodeSpec, member: Placement) -> bool:
    """Whether a pod may be given one of the member's devices. Not so if the member has them all."""
    if spec.labels.get(PICKER) != KUBELET:
        return False
    has_some = 0 < len(cards_under(member)) < len(cards_of(spec))
    return has_some or (bool(member.instances) and not member.exclusive)


def cards_under(member: Placement) -> list[int]:
    """The cards that a member has, or has an instance of."""
    return [*member.cards, *dict.fromkeys(instance.card for instance in member.instances)]
