"""Which cards and MIG instances a member gets, once the fit has found its node.

A member's cards span as few islands as they can, and come from those with the fewest free cards, which leaves
the others whole. Then they span as few NUMA nodes as they can, and are the smallest that serve.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from app.ledger.amounts import CARD
from app.ledger.card_index import CardLayout
from app.ledger.fit import Footprint, Headroom, card_want, fits, offered_cards, offered_instances
from app.ledger.model import CardDomain, Group, HeldInstance, Hold, Placement
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.scoring.strategies import Strategy


class _Device(NamedTuple):
    """A card or an instance. The smallest sorts first."""

    size: int
    card: int
    position: int
    island: int
    numa: int


def allocate(
    node: Headroom, footprint: Footprint, strategy: Strategy, group: str, among: Collection[int] | None = None
) -> Placement:
    """One member, in a room of one node that it fits. `among` narrows the cards to some that serve."""
    fleet, column = node.fleet, node.columns.item()
    if footprint.demand.exclusive or not (footprint.takes_cards or footprint.instances):
        return footprint.grant(fleet, column, (), group)
    layout, cards = fleet.layouts.get(column), list[int]()
    if footprint.takes_cards:
        free = _with_room(node, footprint)
        if among is not None:
            free = {card: units for card, units in free.items() if card in among}
        if footprint.shares_a_card:
            cards = [strategy.card(node, footprint, _tightest_island_first(node, layout, free))]
        elif layout is None:
            cards = list(free)[: footprint.whole_cards]
        else:
            cards = _whole_cards(node, layout, footprint, list(free), footprint.whole_cards)
    instances = _instances(node, layout, footprint, ()) if layout else []
    return footprint.grant(fleet, column, tuple(cards), group, tuple(instances))


def allocate_on_its_nodes(ledger: ScoredLedger, group: Group, hold: Hold) -> Hold:
    """A hold that the ledger does not count, with its cards picked anew; unchanged if they are short."""
    footprint, rooms, members = ledger.footprint(group.demand), {}, []
    for member in hold.placements:
        column = ledger.fleet.columns[member.node]
        if column in ledger.fleet.layouts:
            if column not in rooms:
                rooms[column] = ledger.headroom(np.array([column]), hold.window)
            if not fits(rooms[column], footprint).item():
                return hold
            member = allocate(rooms[column], footprint, ledger.strategy, member.group)
            rooms[column].free[:, 0] -= ledger.taken(column, [member])
        members.append(member)
    return replace(hold, placements=tuple(members))


def reallocate(node: Headroom, footprint: Footprint, member: Placement) -> Placement | None:
    """A member with another footprint, on what it has as far as that goes, or None if cards are lacking.

    The room counts what the member holds now. The verifier says whether a larger share fits.
    """
    fleet, column = node.fleet, node.columns.item()
    layout = fleet.layouts.get(column) or CardLayout(fleet.specs[column])
    wanted = footprint.whole_cards or int(footprint.shares_a_card)
    cards = [card for card in member.cards if card < len(layout.cards)]
    if wanted < len(cards):
        sound = [card for card in cards if card in layout.offered]
        devices = [_device(layout, card, card) for card in (sound if len(sound) >= wanted else cards)]
        cards = [device.card for device in _together(devices, wanted)] if wanted else []
    elif wanted > len(cards):
        spare = [card for card in _with_room(node, footprint) if card not in cards]
        cards += _whole_cards(node, layout, footprint, spare, wanted - len(cards), beside=cards)
    instances = _instances(node, layout, footprint, member.instances)
    listed = sum(units for resource, units in footprint.instances.items() if resource in layout.instances)
    if len(cards) < wanted or len(instances) < listed:
        return None
    return footprint.grant(fleet, column, tuple(sorted(cards)), member.group, tuple(instances))


def allocate_overcommitted(node: Headroom, footprint: Footprint, group: str) -> Placement:
    """For work that runs on the node although it does not fit: the emptiest cards and instances."""
    fleet, column = node.fleet, node.columns.item()
    wanted = footprint.whole_cards + footprint.shares_a_card
    emptiest = np.argsort(-node.cards[:, 0], kind="stable").tolist()
    cards = [*emptiest, *range(len(emptiest), wanted)][:wanted]
    instances: list[HeldInstance] = []
    for resource, listed in fleet.layouts[column].instances.items() if column in fleet.layouts else ():
        order = np.argsort(-node.free[fleet.instance_rows[resource][: len(listed)], 0], kind="stable")
        instances += [listed[at] for at in order[: footprint.instances.get(resource, 0)].tolist()]
    return footprint.grant(fleet, column, tuple(sorted(cards)), group, tuple(instances))


def _with_room(node: Headroom, footprint: Footprint) -> dict[int, int]:
    """The cards that suit and have room, and what each has free."""
    free, wants = offered_cards(node, footprint).ravel().tolist(), card_want(node, footprint).ravel().tolist()
    return {card: units for card, units in enumerate(free) if units >= wants[card % len(wants)]}


def _free_by_island(node: Headroom, layout: CardLayout) -> Counter[int]:
    cards = zip(layout.domains["island"], layout.sizes, node.cards[:, 0].tolist(), strict=False)
    return Counter(island for island, size, free in cards if free >= size * CARD)


def _tightest_island_first(node: Headroom, layout: CardLayout | None, free: dict[int, int]) -> dict[int, int]:
    """Of the cards that it likes equally, a strategy takes the first."""
    if layout is None:
        return free
    counts, islands = _free_by_island(node, layout), layout.domains["island"]
    return {card: free[card] for card in sorted(free, key=lambda card: counts[islands[card]])}


def _whole_cards(
    node: Headroom,
    layout: CardLayout,
    footprint: Footprint,
    free: list[int],
    count: int,
    beside: Sequence[int] = (),
) -> list[int]:
    devices, kept = ([_device(layout, card, card) for card in cards] for cards in (free, beside))
    chosen = _choose(devices, count, footprint.demand.gpus_same, _free_by_island(node, layout), kept)
    return sorted(device.card for device in chosen)


def _instances(
    node: Headroom, layout: CardLayout, footprint: Footprint, held: Sequence[HeldInstance]
) -> list[HeldInstance]:
    instances: list[HeldInstance] = []
    for resource, count in footprint.instances.items():
        kept = [instance for instance in held if instance.resource == resource][:count]
        instances += kept
        if len(kept) < count and (listed := layout.instances.get(resource)):
            free = offered_instances(node, footprint, resource).ravel().nonzero()[0].tolist()
            # An instance's size is the share of a GPU that its tenant is charged.
            devices = [_device(layout, listed[at].card, at)._replace(size=listed[at].share) for at in free]
            beside = [_device(layout, one.card, 0) for one in kept if one.card < len(layout.cards)]
            counts = Counter(device.island for device in devices)
            chosen = _choose(devices, count - len(kept), footprint.demand.gpus_same, counts, beside)
            instances += [listed[at] for at in sorted(device.position for device in chosen)]
    return instances


def _device(layout: CardLayout, card: int, position: int) -> _Device:
    return _Device(
        layout.sizes[card], card, position, layout.domains["island"][card], layout.domains["numa"][card]
    )


def _choose(
    devices: list[_Device], count: int, same: CardDomain | None, free: Counter[int], kept: list[_Device]
) -> list[_Device]:
    """The best devices to join those that are kept; none if `same` cannot be met."""
    sets = [devices, *_split(devices, attrgetter("island")), *_split(devices, attrgetter("numa"))]
    ways = [
        _together(some, count) for some in {tuple(some): some for some in sets if len(some) >= count}.values()
    ]

    def spans(way: list[_Device], kind: CardDomain) -> set[int]:
        return {getattr(device, kind) for device in (*kept, *way)}

    def cost(way: list[_Device]) -> tuple[int, int, int, list[_Device]]:
        islands = spans(way, "island")
        return len(islands), sum(free[island] for island in islands), len(spans(way, "numa")), sorted(way)

    return min((way for way in ways if not same or len(spans(way, same)) == 1), key=cost, default=[])


def _together(devices: list[_Device], count: int) -> list[_Device]:
    """Whole islands, the largest first, until one has the rest; then the tightest that has."""
    chosen: list[_Device] = []
    islands = sorted(_split(devices, attrgetter("island")), key=len)
    while len(islands[-1]) < count - len(chosen):
        chosen += islands.pop()
    last = next(island for island in islands if len(island) >= count - len(chosen))
    return chosen + sorted(last)[: count - len(chosen)]


def _split(devices: list[_Device], domain_of: Callable[[_Device], int]) -> list[list[_Device]]:
    domains = defaultdict(list)
    for device in devices:
        domains[domain_of(device)].append(device)
    return list(domains.values())
