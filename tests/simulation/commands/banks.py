"""Slice banks, and the holders that come and go."""

from app.ledger.model import Demand
from app.records.banks import Bank, Slice
from app.service.banks import slices, terms
from tests.simulation.commands.world import CARD, GIB, Step

_CUTS = {
    "drivers": ({"memory": 2 * GIB}, {"memory": 400 * 2**20}),
    "notebooks": ({"cpu": 1_000, "gpu": CARD}, {"cpu": 250, "gpu": CARD // 4}),
}


def put_bank(world):
    name = world.pick(*_CUTS)
    block, size = _CUTS[name]
    scale = world.pick(1, 1, 2)
    demand = Demand.of({resource: units * scale for resource, units in block.items()})
    old = world.books.live["bank"].get(name)
    pool, tenant = (old.pool, old.tenant) if old and world.chance(0.7) else (world.pool(), world.tenant())
    bank = Bank(pool, tenant, name, demand, size, world.pick(1, 1, 3))
    return Step(lambda tx: terms.put(tx, bank))


def delete_bank(world):
    name = world.pick(*_CUTS)
    return Step(lambda tx: terms.delete(tx, terms.get(tx, name)))


def take_slice(world):
    if (bank := world.any_live("bank")) is None:
        return None
    holder, ttl_ms = f"h{world.dice.randrange(8)}", world.pick(None, world.span_ms())

    def decide(tx):
        held = tx.state.all(Slice).get(f"{bank.name}/{holder}")
        return (
            slices.renew(tx, held, ttl_ms)
            if held
            else slices.take(tx, terms.get(tx, bank.name), holder, ttl_ms)
        )

    return Step(decide)


def release_slice(world):
    if (target := world.any_live("slice")) is None:
        return None
    return Step(lambda tx: (held := tx.state.all(Slice).get(target.key)) and slices.release(tx, held))
