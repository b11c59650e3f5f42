import random

import pytest

from app.ledger.model import Demand, Gang, Group, NodeSpec, Policy, Window
from app.scheduler.placement import place
from app.scheduler.scored_ledger import ScoredLedger


@pytest.mark.parametrize("strategy", ["pack", "best_fit", "spread", "balanced"])
def test_what_is_kept_between_requests_never_changes_the_choice(strategy):
    rng = random.Random(strategy)
    ledger = ScoredLedger(Policy(strategy=strategy))
    gangs = [Gang((Group(Demand.of({"cpu": cpu, "memory": 4 - cpu})),)) for cpu in (1, 3)]
    gang = gangs[0]
    for step in range(400):
        if step < 5 or rng.random() < 0.03:
            capacity = {"cpu": rng.randint(20, 60), "memory": rng.randint(20, 60)}
            ledger.put_node(NodeSpec(f"n{rng.randrange(8)}", capacity))
        if ledger.holds and rng.random() < 0.3:
            ledger.put(rng.choice(list(ledger.holds)), None)
        gang = rng.choice(gangs) if rng.random() < 0.2 else gang
        hold = place(ledger, gang, Window(0))
        assert hold == place(ledger, gang, Window(0), among=ledger.fleet.index.order)
        ledger.put(("test", str(step)), hold)
