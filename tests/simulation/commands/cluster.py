"""What operators and agents do to nodes and pools."""

from hashlib import sha256

from app.engine.caller import Caller
from app.ledger.model import NodeSpec, Policy, Taint
from app.service import agents, nodes, pools
from tests.simulation.commands import cards
from tests.simulation.commands.world import CARD, GIB, Step


def register_nodes(world, names=None):
    absent = [name for name in world.nodes if name not in world.books.live["node"]]
    specs = [_spec(world, name) for name in names or absent or [world.pick(*world.nodes)]]
    reset = world.chance(0.5)
    return Step(lambda tx: nodes.register(tx, specs, reset=reset))


def take_inventory(world):
    live = world.books.live["node"].values()
    specs = [node.declared for node in live if node.pool == "default" and world.chance(0.8)]
    return Step(lambda tx: nodes.take_inventory(tx, specs, "default", "", drain_missing=True))


def resize_node(world):
    smaller = {"cpu": 2_000}, {"memory": 4 * GIB}, {"gpu": CARD}, {"gpu_memory": 12 * GIB}
    slower = {"membw_read": 21, "membw_write": 10}
    sizes = smaller[:2] if world.lists_cards else smaller
    return _patch(world.pick(*world.nodes), {"capacity": world.pick(*sizes, slower, None, None)})


def drain_node(world):
    if world.chance(0.3):
        return _patch_rack(world, "draining")
    return _patch(world.pick(*world.nodes), {"state": world.pick("draining", "down")})


def drain_dry_run(world):
    drain = drain_node(world)

    def decide(tx):
        with tx.trial():
            drain.decide(tx)

    return Step(decide, dry_run=True)


def reopen_node(world):
    closed = [name for name, node in world.books.nodes.items() if node.state != "ready"]
    if closed and world.chance(0.3):
        return _patch_rack(world, "ready")
    return _patch(world.pick(*closed), {"state": "ready"}) if closed else None


def heartbeat(world):
    name = world.pick(*world.nodes)
    return Step(lambda tx: nodes.heartbeat(tx, nodes.get(tx, name)))


def agent_heartbeat(world):
    """From one of two agents, for some of the nodes."""
    name, key = world.pick(*world.nodes[::3]), world.pick("one", "other")

    def decide(tx):
        owner = nodes.get(tx, name).agent
        with tx.acting_as(Caller("agent", "agent")):
            nodes.heartbeat(tx, nodes.get(tx, name), key)
        assert nodes.get(tx, name).agent == sha256(key.encode()).hexdigest(), "another agent was heard"
        assert owner in (None, nodes.get(tx, name).agent), "a node changed hands"

    return Step(decide)


def hand_over(world):
    name = world.pick(*world.nodes[::3])
    return Step(lambda tx: agents.hand_over(tx, nodes.get(tx, name)))


def delete_node(world):
    name, force = world.pick(*world.nodes), world.chance(0.7)
    return Step(lambda tx: _remove(tx, name, force))


def put_pool(world, name=None):
    name = name or world.pick("side", *world.books.live["pool"])
    policy = Policy(
        world.pick({}, {}, {"memory": GIB}, {"cpu": 1_500, "gpu": CARD // 2}),
        world.pick("pack", "best_fit", "spread", "balanced"),
        world.pick({}, {"licence": 1}, {"licence": 4}, {"licence": 4}),
        auto_preempt=world.chance(0.25),
        max_grace_ms=world.pick(5_000, 20_000, 20_000),
        queue_order=world.pick("arrival", "smallest"),
        patience_ms=world.pick(None, 30_000),
        half_life_ms=world.pick(0, 60_000, Policy().half_life_ms),
        share_weights=world.pick({}, {}, {"cpu": 0.1, "gpu": 10}),
    )
    return Step(lambda tx: pools.put(tx, name, policy))


def delete_pool(world):
    """It takes the pool's nodes away first, or it would hardly ever be allowed."""

    def decide(tx):
        for node in sorted(tx.state.nodes.values(), key=lambda node: node.key):
            if node.pool == "side":
                _remove(tx, node.key, force=True)
        pools.delete(tx, "side")

    return Step(decide)


def _patch(name, change):
    return Step(lambda tx: nodes.patch(tx, [nodes.get(tx, name)], change))


def _patch_rack(world, state):
    rack = world.pick("r0", "r1")

    def decide(tx):
        chosen = [node for _, node in sorted(tx.state.nodes.items()) if node.spec.labels.get("rack") == rack]
        return nodes.patch_many(tx, chosen, {"state": state})

    return Step(decide)


def _spec(world, name):
    number = world.nodes.index(name)
    capacity = {"cpu": world.pick(4_000, 8_000, 8_000), "memory": world.pick(8, 16) * GIB + GIB // 2}
    listed = None
    if number % 2 == 0 and world.lists_cards:
        listed = cards.with_some_ill(world, cards.listed(name, number))
    elif number % 2 == 0:
        capacity |= {"gpu": world.pick(2, 4) * CARD, "gpu_memory": world.pick(16, 24) * GIB}
    if number % 3 != 2:
        capacity |= {"membw_read": world.pick(21, 40), "membw_write": 19}
    if world.chance(0.2):
        capacity["licence"] = 2
    return NodeSpec(
        name,
        capacity,
        {"rack": f"r{number % 2 + number // 12 * 2}"},
        (Taint("team"),) if world.chance(0.1) else (),
        pool="side" if (number % 6 >= 4) != world.chance(0.05) else "default",
        heartbeat_timeout_ms=world.pick(None, None, 15_000 * len(world.nodes) // 6),
        cards=listed,
    )


def _remove(tx, name, force):
    while not nodes.delete(tx, nodes.get(tx, name), force=force):
        pass
