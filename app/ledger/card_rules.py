"""The verifier's rules for a member's cards and MIG instances. Whether they are free is not asked here."""

from collections.abc import Iterable

from app.ledger.amounts import CARD, GPU, GPU_MEMORY
from app.ledger.cards import cards_of, cards_under, domains_of, instances_of, size_of, suits, uuids_of
from app.ledger.model import Demand, HeldInstance, NodeSpec, Placement


def is_usable(spec: NodeSpec, member: Placement) -> bool:
    """Whether all that the member has on its node would still be offered."""
    if spec.cards is None:
        return not member.instances
    cards = spec.cards
    return (
        all(index < len(cards) and cards[index].usable for index in cards_under(member))
        and not any(cards[index].instances for index in member.cards)
        and (not member.instances or set(member.instances) <= set(instances_of(spec)))
    )


def violation(spec: NodeSpec, demand: Demand, member: Placement) -> str | None:
    """What is wrong with giving a member these cards and instances, as a clause."""
    if spec.cards is None and not (member.instances or member.uuids or any(demand.card_rules)):
        return None
    cards = cards_of(spec)
    if not is_usable(spec, member) or any(index >= len(cards) for index in member.cards):
        return "a card is not usable"
    if member.uuids and member.uuids != uuids_of(spec, member.cards, member.instances):
        return "a card is not the one that was granted"
    if len(set(member.instances)) < len(member.instances) or not _has_its_instances(spec, member):
        return "the instances are not those of the grant"
    if member.exclusive:
        return None
    devices: list[tuple[int, HeldInstance | None]] = [(index, None) for index in member.cards]
    devices += [(instance.card, instance) for instance in member.instances]
    if not all(suits(spec, cards[index], demand, instance) for index, instance in devices):
        return "a card is of another model, or too small"
    if demand.gpus_same and len({domains_of(cards, demand.gpus_same)[index] for index, _ in devices}) > 1:
        return f"the cards are not on one {demand.gpus_same}"
    held_bytes = member.granted.get(GPU_MEMORY, 0)
    if any(member.granted[GPU] * size_of(spec, cards[index]) < held_bytes * CARD for index in member.cards):
        return "the share of the card does not hold the memory"
    return None


def change_violation(
    spec: NodeSpec, demand: Demand, member: Placement, held: Iterable[Placement], *, lasts_longer: bool
) -> str | None:
    """As `violation`, for a member of a group that already has these on the node. It may always shrink."""
    for old in held:
        if {*member.cards, *member.instances} <= {*old.cards, *old.instances}:
            takes_more = lasts_longer or _share(member) > _share(old)
            return "a card is not usable" if takes_more and not is_usable(spec, member) else None
    return violation(spec, demand, member)


def _share(member: Placement) -> int:
    return min(member.granted.get(GPU, 0), CARD)


def _has_its_instances(spec: NodeSpec, member: Placement) -> bool:
    held = [instance.resource for instance in member.instances]
    listed = {instance.resource for instance in instances_of(spec)}
    return member.exclusive or all(held.count(name) == member.granted.get(name, 0) for name in listed)
