"""Members get cards and instances that exist, are well, suit them, and lie on one island if they can."""

from collections import Counter

MIG = "nvidia.com/mig-"
MILLIONTHS = 1_000_000


def charged(member):
    """An instance of N g counts as N sevenths of a GPU."""
    units = Counter(member.granted)
    for held in member.instances:
        units["gpu"] += int(held.resource.removeprefix(MIG)[0]) * MILLIONTHS // 7
    return units


def size_of(node, index):
    return node.cards[index].memory if node.cards else node.capacity.get("gpu_memory")


def offered(node, demand):
    """The cards that a demand may be given, whole or in part."""
    if not node.cards:
        has_size = (size_of(node, 0) or 0) >= demand.min_gpu_memory
        return range(node.capacity.get("gpu", 0) // MILLIONTHS if has_size and not demand.gpu_models else 0)
    return [
        index
        for index, card in enumerate(node.cards)
        if not card.instances and _suits(card, card.memory, demand)
    ]


def domains(node, indexes, kind):
    """Where only some cards name their island or NUMA node, each of the others is alone."""
    if not any(getattr(card, kind) is not None for card in node.cards):
        return {None}
    names = [getattr(node.cards[index], kind) for index in indexes]
    return {("alone", index) if name is None else name for index, name in zip(indexes, names, strict=True)}


def flaw(node, demand, member):
    """What is wrong with a member's cards and instances, or None."""
    if member.exclusive:
        is_well = all(node.cards[index].usable for index in member.cards) if node.cards else True
        return None if is_well else "a card that is ill"
    if not set(member.cards) <= set(offered(node, demand)):
        return "a card that is not offered"
    uuids = [node.cards[index].uuid for index in member.cards if node.cards]
    for held in member.instances:
        card, profile = node.cards[held.card], held.resource.removeprefix(MIG)
        if not _suits(card, int(profile.split(".")[1].removesuffix("gb")) * 2**30, demand):
            return "an instance that is not offered"
        uuids.append([one.uuid for one in card.instances if one.profile == profile][held.number])
    asked = {name: units for name, units in member.granted.items() if name.startswith(MIG)}
    if Counter(held.resource for held in member.instances) != asked:
        return "other instances than it was granted"
    if tuple(uuids) != member.uuids:
        return "the wrong uuids"
    under = [*member.cards, *(held.card for held in member.instances)]
    return "cards apart" if demand.gpus_same and len(domains(node, under, demand.gpus_same)) > 1 else None


def _suits(card, size, demand):
    return card.usable and card.model in (demand.gpu_models or [card.model]) and size >= demand.min_gpu_memory
