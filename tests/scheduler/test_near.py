"""`near` against trying every set of nodes."""

import random
from itertools import combinations

from app.ledger.model import Demand, Gang, Group, NodeSpec, Policy, Window
from app.scheduler.placement import place
from app.scheduler.scored_ledger import ScoredLedger


def pool(dice):
    specs = []
    for n in range(dice.randint(3, 9)):
        rack = dice.randrange(5)
        labels = {"rack": f"r{rack}", "row": f"w{rack // 2}", "power": f"p{dice.randrange(4)}"}
        specs.append(NodeSpec(f"n{n}", {"slots": dice.randint(1, 3)}, labels))
    ledger = ScoredLedger(Policy(strategy=dice.choice(["pack", "spread"])))
    for spec in specs:
        ledger.put_node(spec)
    return ledger, specs


def spans(specs, label):
    return len({spec.labels[label] for spec in specs})


def takes(specs, group):
    if group.same and spans(specs, group.same) > 1:
        return False
    if group.apart:
        return (len(specs) if group.apart == "node" else spans(specs, group.apart)) >= group.count
    return sum(spec.capacity["slots"] for spec in specs) >= group.count


def test_it_spans_the_fewest_domains_and_refuses_nothing_that_fits():
    placed = 0
    for seed in range(400):
        dice = random.Random(seed)
        ledger, specs = pool(dice)
        rule = dice.choice(
            [{}, {}, {"same": "row"}, {"same": "power"}, {"apart": "node"}, {"apart": "power"}]
        )
        near = dice.choice([("rack",), ("rack", "row")])
        group = Group(Demand.of({"slots": 1}), dice.randint(1, 9), near=near, **rule)
        ways = [way for size in range(1, 10) for way in combinations(specs, size) if takes(way, group)]
        hold = place(ledger, Gang((group,)), Window(0))
        assert bool(hold) == bool(ways), seed
        if hold:
            placed += 1
            used = [spec for spec in specs if any(member.node == spec.name for member in hold.placements)]
            assert takes(used, group), seed
            fewest = min([spans(way, label) for label in near[::-1]] for way in ways)
            found = [spans(used, label) for label in near[::-1]]
            if fewest[0] == 1 and (fewest[-1] == 1 or group.apart != "power"):
                assert found == fewest or (group.same == "power" and found[0] == 1), seed
            elif not rule or group.apart == "node":
                assert found[0] == fewest[0], seed
    assert placed > 200
