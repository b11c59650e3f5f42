"""Large and hard requests give up at once on the writer's budget, and are answered within a full one."""

import random
import tracemalloc

import pytest

from app.ledger.model import Gang, Group, Hold, NodeSpec, Placement, Policy, Window
from app.scheduler import refusal
from app.scheduler.earliest import place_earliest
from app.scheduler.eviction import evict
from app.scheduler.gang import packing, search
from app.scheduler.placement import place
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import ON_WRITER, StepBudget
from tests.ledger.pools import NOW, amounts, demand

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000


def pool_of(nodes, **capacity):
    ledger = ScoredLedger(Policy())
    for n in range(nodes):
        ledger.put_node(NodeSpec(f"n{n}", amounts(capacity), {"rack": f"r{n // 16}"}))
    return ledger


def hold_on(ledger, node, window, cards=(), **resources):
    placement = Placement(f"n{node}", amounts(resources), cards=cards)
    ledger.put(("test", str(len(ledger.holds))), Hold(window, (placement,)))


def blocked_for_a_day(times):
    """Six cards a node are free, which take one member of four or two of three: half a node too few."""
    ledger, rng = pool_of(12 * times, cpu=64, gpu=8), random.Random(0)
    for node in range(12 * times):
        hold_on(ledger, node, Window(0, DAY), (0, 1), gpu=2)
    for number in range(52 * times):
        window = Window.lasting(0, (number + 1) * MINUTE)
        hold_on(ledger, rng.randrange(12 * times), window, cpu=rng.randint(1, 3))
    shapes = {
        "four": (demand(cpu=8, gpu=4), 8),
        "three": (demand(cpu=8, gpu=3), 9),
        "loader": (demand(cpu=4), 2),
    }
    return ledger, Gang(tuple(Group(one, count * times, name) for name, (one, count) in shapes.items()))


def booked_deep(nodes):
    ledger, rng = pool_of(nodes, cpu=64), random.Random(0)
    for node in range(nodes):
        for depth in range(12):
            hold_on(
                ledger,
                node,
                Window.lasting(depth * HOUR, HOUR - rng.randrange(MINUTE)),
                cpu=rng.randint(40, 64),
            )
    return ledger


def racked_gang(groups):
    return Gang(tuple(Group(demand(cpu=30 + n % 30), 4, f"g{n}", same="rack") for n in range(groups)))


def distinct_gang(groups):
    return Gang(tuple(Group(demand(cpu=f"{1_000 + n}m"), 1, f"g{n}") for n in range(groups)))


def calls_to(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given, **named: calls.append(name) or real(*given, **named))
    return calls


def test_a_budget_that_has_refused_once_stays_spent():
    steps = StepBudget(10)
    assert steps.spend(10) and not steps.is_spent
    assert not steps.spend(1) and not steps.spend(0) and steps.is_spent


@pytest.mark.parametrize("times", [1, 10])
def test_the_hard_search_is_not_run_afresh_at_every_start(times, monkeypatch):
    ledger, gang = blocked_for_a_day(times)
    packings, proofs = (calls_to(monkeypatch, packing, name) for name in ("pack", "is_ruled_out"))
    small = StepBudget(ON_WRITER)
    assert place(ledger, gang, Window(0, HOUR), steps=small) is None and small.is_spent and not packings
    steps = StepBudget()
    assert place(ledger, gang, Window(0, HOUR), steps=steps) is None
    assert refusal.unsatisfiable(ledger, gang, steps=steps) is None
    assert place_earliest(ledger, gang, 0, HOUR, steps=steps).window.start_ms == DAY
    assert "does not fit then" in refusal.insufficient(ledger, gang, Window(0, HOUR), DAY, steps=steps).detail
    assert len(packings) + len(proofs) < 25 and not steps.is_spent


@pytest.mark.parametrize("groups", [30, 300])
def test_later_for_many_racked_groups_leaves_the_writer_and_is_booked(groups):
    ledger, gang, small = booked_deep(1_280), racked_gang(groups), StepBudget(ON_WRITER)
    assert place_earliest(ledger, gang, 0, HOUR, steps=small) is None and small.is_spent
    assert 12 * HOUR - MINUTE <= place_earliest(ledger, gang, 0, HOUR).window.start_ms <= 12 * HOUR


def test_ten_thousand_distinct_groups_are_booked():
    ledger, gang = pool_of(5_000, cpu=64), distinct_gang(10_000)
    assert len(place(ledger, gang, NOW).placements) == 10_000


def test_memory_does_not_grow_with_groups_times_nodes():
    ledger, gang = pool_of(5_000, cpu=64), distinct_gang(500)
    tracemalloc.start()
    hold = place(ledger, gang, NOW)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert hold and peak < 500 * 5_000 * 2


@pytest.mark.parametrize("gang", [distinct_gang(10_000), Gang((Group(demand(cpu=1), 1_000),))])
def test_large_work_is_charged_before_it_is_done(gang, monkeypatch):
    ledger = pool_of(100, cpu=64)
    hold_on(ledger, 0, NOW, cpu=1)
    assigned = calls_to(monkeypatch, search.PoolGroup, "assign")
    for attempt in (
        lambda steps: place(ledger, gang, NOW, steps=steps),
        lambda steps: place_earliest(ledger, gang, 0, HOUR, steps=steps),
        lambda steps: evict(ledger, gang, NOW, list(ledger.holds), steps=steps),
        lambda steps: refusal.unsatisfiable(ledger, gang, steps=steps),
    ):
        assert attempt(steps := StepBudget(ON_WRITER)) is None and steps.is_spent and not assigned


def test_one_member_is_never_cut_short():
    ledger, gang, steps = pool_of(1, cpu=4), Gang((Group(demand(cpu=4)),)), StepBudget(0)
    assert place(ledger, gang, NOW, steps=steps)
    hold_on(ledger, 0, Window(0, HOUR), cpu=1)
    assert place_earliest(ledger, gang, 0, HOUR, steps=steps).window.start_ms == HOUR
    assert "cpu rules out 1 node" in refusal.insufficient(ledger, gang, NOW, None, steps=steps).detail
    assert not steps.is_spent
