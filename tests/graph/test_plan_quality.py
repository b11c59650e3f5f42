"""What a plan looks like: its figures, its choice of nodes, its refusals, and how it compares with HEFT."""

import random

import pytest

from app.graph import planner
from app.graph.measures import booked_ms
from app.graph.model import Graph, Task
from app.graph.search import memos, search
from app.graph.search.effort import Allowance
from app.ledger.amounts import CARD
from app.ledger.model import Demand, Hold, NodeSpec, Placement, Policy, Quota, Window
from app.scheduler.scored_ledger import ScoredLedger
from benchmarks.heft import heft
from benchmarks.plan_audit import Booking, Job, audited_makespan
from tests.lengths import sized


def pool(strategy="pack", shared=None, **nodes):
    ledger = ScoredLedger(Policy(strategy=strategy, shared=shared or {}))
    for name, capacity in nodes.items():
        ledger.put_node(NodeSpec(name, capacity, {"name": name}))
    return ledger


def task(name, duration, needs="", count=1, selector=None, **resources):
    return Task(name, duration, Demand.of(resources, selector), tuple(needs.split()), count)


def plan_of(ledger, *tasks, max_parallel=None, margin=0):
    graph = Graph(tasks, "", None, max_parallel)
    return planner.plan(ledger, graph, planner.Terms(margin=margin))


def nodes_of(plan):
    return [placement.node for placements in plan.placements for placement in placements]


def test_a_diamond_has_its_critical_path_bound_and_peak():
    plan = plan_of(
        pool(a={"cpu": 8}),
        task("end", 1, "long short", cpu=5),
        task("long", 10, "begin", cpu=2),
        task("short", 3, "begin", cpu=2, count=2),
        task("begin", 0, cpu=8),
    )
    assert plan.windows == [(10, 11), (0, 10), (0, 3), (0, 0)]
    assert [len(placements) for placements in plan.placements] == [1, 1, 2, 0]
    assert (plan.critical_path, plan.lower_bound_ms, plan.peak) == (("begin", "long", "end"), 11, {"cpu": 6})


@pytest.mark.parametrize(("duration", "margin", "booked"), [(100, 0.1, 110), (10, 0.25, 13), (0, 2, 0)])
def test_a_margin_is_exact_and_rounds_up(duration, margin, booked):
    assert booked_ms(duration, margin) == booked
    assert plan_of(pool(a={"cpu": 1}), task("t", duration, cpu=1), margin=margin).span == (0, booked)


@pytest.mark.parametrize(
    ("resources", "options", "bound"),
    [
        ({"cpu": 3}, {}, 30),  # a node's last core seats nobody
        ({"cpu": 1}, {"max_parallel": 4}, 20),
        ({"licence": 1}, {}, 60),
        ({"cpu": 4, "selector": {"name": ["a"]}}, {}, 60),
        ({"gpu": 600_000}, {}, 60),
        ({}, {"max_parallel": 1}, 60),
    ],
)
def test_the_bound_counts_what_limits_six_independent_tasks(resources, options, bound):
    ledger = pool(shared={"licence": 1}, a={"cpu": 4}, b={"cpu": 4, "gpu": CARD})
    plan = plan_of(ledger, *(task(f"t{n}", 10, **resources) for n in range(6)), **options)
    assert plan.lower_bound_ms == plan.span.end_ms == bound


def test_a_task_takes_the_tightest_node_and_one_with_cards_only_to_start_sooner():
    ledger = pool(cards={"cpu": 2, "gpu": CARD}, large={"cpu": 3}, small={"cpu": 2})
    tasks = [task(f"t{n}", 10, cpu=2) for n in range(3)]
    assert nodes_of(plan_of(ledger, *tasks)) == ["small", "large", "cards"]


@pytest.mark.parametrize(("strategy", "used"), [("pack", 1), ("best_fit", 1), ("spread", 3), ("balanced", 3)])
def test_the_pools_strategy_decides_between_equally_early_nodes(strategy, used):
    ledger = pool(strategy, a={"cpu": 8}, b={"cpu": 8}, c={"cpu": 8})
    assert len(set(nodes_of(plan_of(ledger, *(task(f"t{n}", 10, cpu=1) for n in range(3)))))) == used


def test_a_share_waits_for_one_card_that_is_free_throughout():
    ledger = pool(a={"gpu": 2 * CARD})
    for card, window in enumerate([Window(0, 5), Window(5, 10)]):
        ledger.put(("other", str(card)), Hold(window, (Placement("a", {"gpu": CARD}, cards=(card,)),)))
    plan = plan_of(ledger, task("t", 8, gpu=CARD // 2))
    assert (plan.span, plan.placements[0][0].cards) == ((5, 13), (0,))


def test_gpu_memory_goes_to_cards_of_which_the_quota_can_pay_the_share():
    ledger = pool(small={"gpu": CARD, "gpu_memory": 10}, large={"gpu": CARD, "gpu_memory": 40})
    ledger.set_quota("default", Quota({"gpu": CARD // 4}))
    plan = plan_of(ledger, task("a", 5, gpu_memory=10), task("b", 5, gpu_memory=10))
    assert (nodes_of(plan), plan.span) == (["large", "large"], (0, 10))


def test_a_short_task_is_put_first_when_only_an_early_gap_fits_it():
    ledger = pool(a={"cpu": 2})
    ledger.put(("other", "for good"), Hold(Window(5), (Placement("a", {"cpu": 1}),)))
    plan = plan_of(ledger, task("long", 20, cpu=1), task("wide", 5, cpu=2))
    assert plan.windows == [(5, 25), (0, 5)]


@pytest.mark.parametrize(
    "asks",
    [
        {"cpu": 9},
        {"cpu": 8},
        {"cpu": 1, "count": 8},
        {"fpga": 1},
        {"licence": 2},
        {"gpu": 2**52 // CARD * CARD},
        {"gpu_memory": 1},
        {"membw_read": 1},
        {"cpu": 1, "selector": {"name": ["elsewhere"]}},
    ],
)
def test_a_task_that_never_fits_is_named(asks):
    ledger = pool(shared={"licence": 1}, a={"cpu": 8})
    ledger.put(("other", "for good"), Hold(Window(0), (Placement("a", {"cpu": 1}),)))
    with pytest.raises(planner.NoPlaceError) as refusal:
        plan_of(ledger, task("fine", 1, cpu=1), task("stuck", 1, "fine", **asks))
    assert refusal.value.task_id == "stuck"


def test_a_pool_without_nodes_takes_only_tasks_that_hold_nothing():
    assert plan_of(pool(), task("a", 2), task("b", 3, "a")).span == (0, 5)
    with pytest.raises(planner.NoPlaceError):
        plan_of(pool(), task("a", 2, cpu=1))


def test_a_snapshot_is_untouched_by_what_the_ledger_does_next():
    ledger = pool(a={"cpu": 1})
    graph = Graph((task("t", 5, selector={"name": ["a"]}, cpu=1),), "")
    snapshot = ledger.snapshot()
    ledger.put(("other", "later"), Hold(Window(0, 9), (Placement("a", {"cpu": 1}),)))
    ledger.drop_node("a")
    ledger.put_node(NodeSpec("b", {"cpu": 4}))
    plan = planner.plan(snapshot, graph, planner.Terms())
    assert (plan.span, nodes_of(plan)) == ((0, 5), ["a"])


def makespans(rng, size, nodes):
    """Berth's and HEFT's, both audited, on a random workflow."""
    jobs = {}
    for number in range(size):
        needs = {f"t{rng.randrange(number)}" for _ in range(rng.randint(0, 2) if number else 0)}
        resources = {"cpu": rng.randint(1, 6), "memory": rng.randint(1, 30)}
        jobs[f"t{number}"] = Job(rng.randint(1, 10**6), resources, tuple(needs))
    capacities = {f"n{number}": {"cpu": 8, "memory": 64} for number in range(nodes)}
    tasks = [Task(name, job.duration, Demand.of(job.resources), job.needs) for name, job in jobs.items()]
    plan = plan_of(pool(**capacities), *tasks)
    booked = {
        name: Booking(*window, node)
        for name, window, node in zip(jobs, plan.windows, nodes_of(plan), strict=True)
    }
    return [audited_makespan(jobs, capacities, bookings) for bookings in (booked, heft(jobs, capacities))]


@pytest.mark.parametrize("seed", range(sized(2, 10)))
def test_a_fast_plan_is_never_longer_than_hefts(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(search, "allowances", lambda *_: [Allowance(work=0, orders=0)])
    ours, hefts = makespans(random.Random(seed), 150, 4)
    assert ours <= hefts if seed % 2 else ours < hefts


@pytest.mark.parametrize("nodes", [2, 30])
def test_shared_memos_keep_a_large_plan_valid_and_close_to_hefts(nodes, monkeypatch):
    monkeypatch.setattr(memos, "EXACT_TASKS", 100)
    ours, hefts = makespans(random.Random(nodes), 1_000, nodes)
    assert ours <= hefts * 1.05
