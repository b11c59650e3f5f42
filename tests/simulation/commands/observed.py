"""What a bridge reports: work that an outside scheduler already runs, whether or not it fits."""

from app.ledger.times import FOREVER
from app.service import observed
from tests.simulation.commands.world import CARD, Step

LABELS = {"seen": "outside"}


def observe(world):
    """New work, or a correction of what was seen before."""
    nodes, live = world.books.nodes, world.books.live["reservation"].values()
    known = [one for one in live if one.request.labels == LABELS and one.state == "active"]
    old = world.pick(None, *known)
    names = [member.node for member in old.placements] if old else [world.pick(*world.nodes)]
    if not nodes.keys() >= set(names):
        return None
    name = old.request.name if old else world.new_name()
    seen = observed.Observation(
        old and old.id,
        world.tenant(),
        world.user(),
        name,
        LABELS,
        None,
        FOREVER if world.chance(0.1) else world.now_ms + 10_000 + world.span_ms(),
        tuple(_member(world, node) for node in names),
    )

    def decide(tx):
        recorded = observed.record(tx, nodes[names[0]].pool, seen)
        observed.make_way(tx, [recorded])
        return recorded

    return Step(decide, books=name, changes=seen.id, observes=frozenset(names))


def _member(world, name):
    node = world.books.nodes[name]
    whole = [
        at
        for at in range(node.capacity.get("gpu", 0) // CARD)
        if not (node.cards and node.cards[at].instances)
    ]
    cards = (world.pick(*whole),) if whole and world.chance(0.3) else ()
    return observed.Member(name, {"cpu": world.pick(500, 2_000, 4_000)}, cards, exclusive=False)
