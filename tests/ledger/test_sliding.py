"""Sliding and extending a hold agree with the ledger's own fit, tried at every instant."""

import random

from msgspec.structs import replace

from app.ledger.ledger import Ledger
from app.ledger.model import Hold, NodeSpec, Placement, Policy, Quota, Window
from app.scheduler.sliding import reach, slide

OWNER = ("task", "t")


def hold_of(dice, start):
    placement = Placement(dice.choice("ab"), {"cpu": dice.randint(1, 3)})
    return Hold(Window.lasting(start, dice.randint(1, 12)), (placement,), dice.choice(("ours", "theirs")))


def test_slide_finds_the_first_window_and_reach_the_last_end_that_the_ledger_allows():
    for seed in range(40):
        dice, ledger = random.Random(seed), Ledger(Policy())
        for name in "ab":
            ledger.put_node(NodeSpec(name, {"cpu": 4}))
        ledger.set_quota("ours", Quota({"cpu": 5}))
        for number in range(25):
            if ledger.allows(("other", str(number)), other := hold_of(dice, dice.randint(1, 50))):
                ledger.put(("other", str(number)), other)

        hold, not_before = hold_of(dice, 1), dice.randint(1, 30)
        tried = (
            replace(hold, window=Window.lasting(t, hold.window.duration_ms)) for t in range(not_before, 99)
        )
        earliest = next(later for later in tried if ledger.allows(OWNER, later))
        assert slide(ledger, hold, Window(not_before)) == earliest, seed
        assert slide(ledger, hold, Window(not_before, earliest.window.end_ms - 1)) is None, seed

        start, end = earliest.window
        ends = [t for t in range(end, 100) if ledger.allows(OWNER, replace(hold, window=Window(start, t)))]
        assert reach(ledger, earliest, 99) == max(ends), seed
