"""How a block divides into slices."""

from app.ledger.amounts import CARD, GPU, GPU_MEMORY, Amounts
from app.ledger.model import HeldInstance, Placement


def slices_in(granted: Amounts, size: Amounts) -> int:
    return min(_fits(resource, granted.get(resource, 0), units) for resource, units in size.items())


def devices_of(block: Placement, size: Amounts, index: int) -> tuple[list[int], list[str]]:
    """The cards that the slice with this index lies on, and the uuids of its cards and instances."""
    if block.unnamed:
        return [], []
    devices: list[int | HeldInstance] = [*_cards_of(block, size, index)]
    for resource, units in size.items():
        instances = [instance for instance in block.instances if instance.resource == resource]
        devices += instances[index * units : (index + 1) * units]
    uuids = dict(zip((*block.cards, *block.instances), block.uuids, strict=False))
    cards = dict.fromkeys(device if isinstance(device, int) else device.card for device in devices)
    return list(cards), [uuids[device] for device in devices if device in uuids]


def _cards_of(block: Placement, size: Amounts, index: int) -> tuple[int, ...]:
    """The cards of its node that the slice with this index lies on."""
    if GPU not in size:
        return block.cards if GPU_MEMORY in size else ()
    if whole := size[GPU] // CARD:
        return block.cards[index * whole : (index + 1) * whole]
    return (block.cards[index // (CARD // size[GPU])],)


def _fits(resource: str, granted: int, units: int) -> int:
    if resource == GPU and units < CARD < granted:  # shares never pool across cards
        return granted // CARD * (CARD // units)
    return granted // units
