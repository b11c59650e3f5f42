"""Sliding and extending a hold agree with a naive count of cores, tried at every instant."""

import random

from msgspec.structs import replace

from app.ledger.ledger import Ledger
from app.ledger.model import Hold, NodeSpec, Placement, Policy, Quota, Window
from app.scheduler.sliding import reach, slide
from tests.lengths import sized


def allows(ledger, hold):
    """Each node has 4 cores, and tenant `ours` a quota of 5."""
    (member,) = hold.placements
    for instant in range(*hold.window):
        held = [h for h in (hold, *ledger.holds.values()) if h.window[0] <= instant < h.window[1]]
        on_node = sum(h.placements[0].granted["cpu"] for h in held if h.placements[0].node == member.node)
        if on_node > 4 or sum(h.placements[0].granted["cpu"] for h in held if h.tenant == "ours") > 5:
            return False
    return True


def hold_of(dice, start):
    placement = Placement(dice.choice("ab"), {"cpu": dice.randint(1, 3)})
    return Hold(Window.lasting(start, dice.randint(1, 12)), (placement,), dice.choice(("ours", "theirs")))


def test_slide_finds_the_first_window_and_reach_the_last_end_that_fit():
    for seed in range(sized(12, 40)):
        dice, ledger = random.Random(seed), Ledger(Policy())
        for name in "ab":
            ledger.put_node(NodeSpec(name, {"cpu": 4}))
        ledger.set_quota("ours", Quota({"cpu": 5}))
        for number in range(25):
            if allows(ledger, other := hold_of(dice, dice.randint(1, 50))):
                ledger.put(("other", str(number)), other)

        hold, not_before = hold_of(dice, 1), dice.randint(1, 30)
        tried = (
            replace(hold, window=Window.lasting(t, hold.window.duration_ms)) for t in range(not_before, 99)
        )
        earliest = next(later for later in tried if allows(ledger, later))
        assert slide(ledger, hold, Window(not_before)) == earliest, seed
        assert slide(ledger, hold, Window(not_before, earliest.window.end_ms - 1)) is None, seed

        start, end = earliest.window
        ends = [t for t in range(end, 100) if allows(ledger, replace(hold, window=Window(start, t)))]
        assert reach(ledger, earliest, 99) == max(ends), seed
