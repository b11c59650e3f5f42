"""What is kept between requests for pools of many nodes, against sums over the holds themselves."""

import random

from app.ledger.model import Demand, Gang, Group, Hold, NodeSpec, Placement, Policy, Window
from app.scheduler.conflicts import in_the_way
from app.scheduler.earliest import place_earliest
from app.scheduler.scored_ledger import ScoredLedger

NODES = [f"n{number:03}" for number in range(300)]


def free_cpu(holds, window):
    free = dict.fromkeys(NODES, 100)
    by_node = {}
    for hold in holds.values():
        by_node.setdefault(hold.placements[0].node, []).append(hold)
    for node, there in by_node.items():
        starts = {max(hold.window.start_ms, window.start_ms) for hold in there}
        free[node] -= max(
            (
                sum(h.total()["cpu"] for h in there if h.window.start_ms <= at < h.window.end_ms)
                for at in starts
                if at < window.end_ms
            ),
            default=0,
        )
    return free


def test_what_is_free_from_now_follows_holds_and_time():
    rng, ledger, holds = random.Random(1), ScoredLedger(Policy()), {}
    for name in NODES:
        ledger.put_node(NodeSpec(name, {"cpu": 100}))
    footprint, columns = ledger.footprint(Demand.of({"cpu": 1})), ledger.fleet.index.order
    for step in range(250):
        owner, start = ("test", str(step)), ledger.now_ms + rng.randrange(300)
        member = Placement(rng.choice(NODES[:5]), {"cpu": rng.randint(1, 3)})
        holds[owner] = Hold(Window.lasting(start, rng.randint(1, 600)), (member,))
        ledger.put(owner, holds[owner])
        if rng.random() < 0.2:
            del holds[gone := rng.choice(list(holds))]
            ledger.put(gone, None)
        for _ in range(2):
            ledger.now_ms += rng.choice([0, 0, 3])
            window = Window.lasting(ledger.now_ms, rng.choice([None, 1, 40, rng.randint(1, 400)]))
            room = ledger.headroom(columns, window, footprint)
            assert room.free[ledger.fleet.rows["cpu"]].tolist() == list(free_cpu(holds, window).values())


def test_a_run_of_later_requests_each_gets_the_earliest_start_and_is_told_what_is_in_the_way():
    rng, ledger, holds = random.Random(2), ScoredLedger(Policy()), {}
    for name in NODES:
        ledger.put_node(NodeSpec(name, {"cpu": 100}))
        holds["test", name] = Hold(
            Window(0, rng.randint(10, 50)), (Placement(name, {"cpu": rng.randint(50, 99)}),)
        )
        ledger.put(("test", name), holds["test", name])
    gang = Gang((Group(Demand.of({"cpu": 60})),))
    nearest = sorted(NODES, key=lambda name: holds["test", name].total()["cpu"])[:3]
    assert in_the_way(ledger, gang, Window(0, 5), 3) == [(("test", name), name) for name in nearest]
    ends = {name: holds["test", name].window.end_ms for name in NODES}
    for step in range(700):
        hold = place_earliest(ledger, gang, 0, rng.randint(1, 30))
        assert hold.window.start_ms == min(ends.values()) == ends[hold.placements[0].node]
        ends[hold.placements[0].node] = hold.window.end_ms
        ledger.put(("test", str(step)), hold)
