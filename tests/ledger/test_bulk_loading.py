"""Holds that are counted in bulk, as at start-up, against sums worked out for each instant."""

import random

import numpy as np
import pytest

from app.ledger.ledger import Ledger
from app.ledger.model import Hold, NodeSpec, Placement, Policy, Window
from app.ledger.timelines import Timelines
from app.ledger.times import FOREVER

INSTANTS = range(13)


def some_window(rng):
    start = rng.randrange(10)
    return Window(start, rng.choice([FOREVER, *range(start + 1, 12)]))


@pytest.mark.parametrize("unit", [1, 2**54])
def test_takes_in_bulk_mix_with_every_other_change(unit):
    for seed in range(30):
        rng = random.Random(seed)
        timelines, offered, takes = Timelines(2), {}, []

        def change(rng=rng, timelines=timelines, offered=offered, takes=takes):
            if not offered or rng.random() < 0.1:
                column = rng.randrange(6)
                offered[column] = np.array([rng.randrange(100) * unit for _ in range(2)])
                takes[:] = [take for take in takes if take[0] != column]
                timelines.reset(column, offered[column])
            else:
                amounts = np.array([rng.randrange(4) * unit for _ in range(2)])
                takes.append((rng.choice(list(offered)), some_window(rng), amounts))
                timelines.take(*takes[-1])

        for _ in range(3):
            with timelines.in_bulk():
                for _ in range(rng.randrange(30)):
                    change()
            for _ in range(5):
                change()
            if takes:
                timelines.give_back(*takes.pop(rng.randrange(len(takes))))
        for column, at in ((column, at) for column in offered for at in INSTANTS):
            held = sum(a for on, window, a in takes if on == column and window[0] <= at < window[1])
            assert timelines.least(column, Window(at, at + 1)).tolist() == (offered[column] - held).tolist()


def test_many_nodes_that_changed_at_once_show_their_true_room():
    rng, ledger = random.Random(1), Ledger(Policy())
    names = [f"n{number}" for number in range(60)]
    holds = [Hold(some_window(rng), (Placement(rng.choice(names), {"cpu": 1}),)) for _ in range(150)]
    for name in names:
        ledger.put_node(NodeSpec(name, {"cpu": 20}))
    for number, hold in enumerate(holds):
        ledger.put(("test", str(number)), hold)

    def free(name, at):
        return 20 - sum(h.placements[0].node == name and h.window[0] <= at < h.window[1] for h in holds)

    columns = np.array([ledger.fleet.columns[name] for name in names])
    for start, end in [(0, 1), (3, 5), (9, 13), (12, 13), (0, 13)]:
        room = ledger.headroom(columns, Window(start, end)).free[ledger.fleet.rows["cpu"]]
        assert room.tolist() == [min(free(name, at) for at in range(start, end)) for name in names]
