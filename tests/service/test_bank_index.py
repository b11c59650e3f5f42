"""Under random commands, dry runs and two replicas, a bank's index equals a rebuild and keeps the rules."""

import random
from collections import Counter
from contextlib import closing, suppress
from functools import partial

import pytest

from app.engine.engine import Engine
from app.engine.state import State
from app.errors import InUseError, NoRoomError
from app.ledger.model import Demand, NodeSpec, Policy
from app.records.banks import Bank, Slice
from app.service import lifecycle, nodes, pools
from app.service.banks import blocks, slices, terms
from app.settings import Settings
from app.store import journal
from app.store.database import Database
from tests.lengths import sized


def random_command(rng):
    name, node, holder = rng.choice("ab"), f"n{rng.randrange(3)}", f"job-{rng.randrange(12)}"
    block, size = Demand.of({"units": rng.choice([4, 4, 6])}), {"units": rng.choice([1, 2, 2])}
    new_terms = Bank("default", "default", name, block, size, rng.randint(1, 4))
    action = rng.choices(["slice", "terms", "delete", "state", "remove", "quantum"], [30, 4, 1, 5, 1, 1])[0]
    ttl_ms, state = rng.choice([None, 5_000]), rng.choice(["ready", "ready", "draining", "down"])
    policy, dry_run = Policy({"units": rng.choice([1, 3])}), rng.random() < 0.15

    def act(tx):
        bank = tx.state.all(Bank).get(name)
        if node not in tx.state.nodes:
            nodes.register(tx, [NodeSpec(node, {"units": 12})])
        elif bank is None or action == "terms":
            terms.put(tx, new_terms)
        elif action == "delete":
            terms.delete(tx, bank)
        elif action == "state":
            nodes.patch(tx, [tx.state.nodes[node]], {"state": state})
        elif action == "remove":
            nodes.delete(tx, tx.state.nodes[node], force=True)
        elif action == "quantum":
            pools.put(tx, "default", policy)
        elif held := blocks.index_of(tx, bank).slices.get(holder):
            slices.release(tx, held)
        else:
            slices.take(tx, bank, holder, ttl_ms)

    return partial(in_trial, act, dry_run)


def in_trial(act, dry_run, tx):
    with tx.trial(dry_run):
        act(tx)


def check_rules(state, bank):
    """Counted from the records alone."""
    held = [item for item in state.all(Slice).values() if item.bank == bank.name]
    assert len({(item.block, item.index) for item in held}) == len(held)
    used, free, empty = Counter(item.block for item in held), 0, []
    for block in (item for item in state.reservations.values() if item.bank == bank.name):
        (placement,) = block.placements
        size = placement.granted["units"] // bank.slice["units"]
        node_state = state.nodes[placement.node].spec.state
        assert all(item.index < size for item in held if item.block == block.id)
        in_use = used.pop(block.id, 0)
        if node_state == "ready" and block.request.gang.groups[0].demand == bank.block:
            free += size - in_use
            empty += [] if in_use else [size]
        else:
            assert bool(in_use) == (node_state != "down")
    assert not used
    assert free == state.bank_indexes.by_bank[bank.name].free
    assert bank.stalled == (free < bank.spare)
    assert all(free - size <= bank.spare for size in empty)


@pytest.mark.parametrize("seed", range(sized(1, 2)))
def test_the_index_equals_a_rebuild_and_the_bank_keeps_its_rules(seed, tmp_path, clock, caplog):
    rng, settings = random.Random(seed), Settings()
    with closing(Database(f"sqlite:///{tmp_path}/berth.db", settings.lock_timeout_seconds)) as database:
        database.migrate()
        replicas = [Engine(database, settings, clock, lifecycle) for _ in range(2)]
        most_in_use = 0
        for _ in range(80):
            engine = rng.choice(replicas)
            for _ in range(rng.randint(1, 10)):
                clock.now_ms += 200
                with suppress(NoRoomError, InUseError):
                    engine.run(random_command(rng))
            with database.snapshot() as connection:
                rebuilt = State(*journal.read_live(connection))
            assert engine.state.bank_indexes.by_bank == rebuilt.bank_indexes.by_bank
            for bank in rebuilt.all(Bank).values():
                check_rules(rebuilt, bank)
            most_in_use = max(most_in_use, len(rebuilt.all(Slice)))
    assert most_in_use > 5
    assert not [record for record in caplog.records if record.exc_info]
