"""Nodes that list their cards, cards that fall ill, and demands that are particular about them."""

from msgspec.structs import replace

from app.ledger.model import Card, Instance

GIB = 2**30
PROFILES = ("1g.5gb", "3g.20gb")


def listed(name, number):
    """Two islands of equal cards, mixed cards, or a card cut into MIG instances beside a whole one."""
    if number % 6 == 0:
        cards = [Card(24 * GIB, "A100", island=f"nv{index // 2}", numa=index // 3) for index in range(4)]
    elif number % 6 == 2:
        cards = [
            Card(24 * GIB, "A100", island="nv0"),
            Card(8 * GIB, "T4"),
            Card(16 * GIB, "A100", island="nv0"),
        ]
    else:
        profiles = (PROFILES[0], *PROFILES)
        instances = tuple(Instance(profile, f"MIG-{name}-{index}") for index, profile in enumerate(profiles))
        cards = [Card(40 * GIB, "A100", instances=instances), Card(16 * GIB, "T4")]
    return tuple(replace(card, uuid=f"GPU-{name}-{index}") for index, card in enumerate(cards))


def with_some_ill(world, cards):
    return tuple(replace(card, usable=not world.chance(0.15)) for card in cards)


def particular(world, demand):
    rule = world.pick(
        {"gpus_same": world.pick("island", "numa")},
        {"gpu_models": world.pick(("A100",), ("T4",), ("A100", "T4"))},
        {"min_gpu_memory": world.pick(10, 20) * GIB},
    )
    takes_cards = any(name == "gpu" or "mig-" in name for name, _ in demand.resources)
    return replace(demand, **rule) if takes_cards and not demand.exclusive else demand
