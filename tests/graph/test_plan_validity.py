"""Every plan keeps the order and `max_parallel`, and the ledger accepts it hold by hold."""

import random
from itertools import permutations

import pytest
from msgspec.structs import replace

from app.graph import planner
from app.graph.measures import booked_ms
from app.graph.model import Graph, Task
from app.graph.search import memos
from app.ledger import verifier
from app.ledger.model import Demand, Gang, Group, Hold, Policy, Quota, Taint, Toleration, Window
from app.scheduler.earliest import place_earliest
from app.scheduler.scored_ledger import ScoredLedger
from tests.ledger.test_against_naive_model import WHOLE, random_demand, random_node
from tests.lengths import sized

START = 1_000


def random_ledger(rng, nodes, holds):
    strategy = rng.choice(["pack", "best_fit", "spread", "balanced"])
    ledger = ScoredLedger(Policy(rng.choice([{}, {"memory": 3}]), strategy, {"licence": 3}))
    ledger.now_ms = START - 10
    ledger.set_quota("default", Quota(rng.choice([{}, {"licence": 2}, {"cpu": 20, "gpu": 2 * WHOLE}])))
    for number in range(nodes):
        taints = (Taint("spot"),) if rng.random() < 0.15 else ()
        state = "draining" if number and rng.random() < 0.1 else "ready"
        ledger.put_node(replace(random_node(rng, f"n{number}"), taints=taints, state=state))
    for number in range(holds):
        gang = Gang((Group(random_demand(rng)),), rng.choice(["default", "other"]))
        hold = place_earliest(ledger, gang, ledger.now_ms + rng.randint(0, 80), rng.randint(1, 30))
        ledger.put(("other", str(number)), hold)
    return ledger


def placeable_task(rng, ledger, name, needs):
    for _ in range(20):
        demand = replace(random_demand(rng), tolerations=rng.choice([(), (Toleration("spot"),)]))
        count = rng.choice([1, 1, 1, 2, 3])
        if rng.random() < 0.9 and place_earliest(ledger, Gang((Group(demand, count),)), START, 1):
            if count == 1 or not (demand.exclusive or "gpu_memory" in dict(demand.resources)):
                return Task(name, rng.choice([0, 1, 2, 3, 5, 8, 13]), demand, needs, count)
        elif rng.random() < 0.1:
            break
    return Task(name, rng.randint(0, 5), Demand(), needs)


def random_graph(rng, ledger, size):
    tasks = []
    for name in rng.sample(range(1000), size):
        needs = rng.sample([task.id for task in tasks], min(len(tasks), rng.choice([0, 0, 1, 2])))
        tasks.append(placeable_task(rng, ledger, f"t{name}", tuple(needs)))
    return Graph(tuple(tasks), "", None, rng.choice([None, None, 1, 3]))


def plan_of(ledger, graph, effort="fast", margin=0):
    return planner.plan(ledger, graph, planner.Terms("default", START, effort, margin))


def audit(ledger, graph, plan, margin=0):
    ends = {task.id: window.end_ms for task, window in zip(graph.tasks, plan.windows, strict=True)}
    for task, window, placements in zip(graph.tasks, plan.windows, plan.placements, strict=True):
        assert window.end_ms - window.start_ms == booked_ms(task.duration_ms, margin)
        assert window.start_ms >= max([START, *(ends[need] for need in task.needs)])
        running = sum(other.start_ms <= window.start_ms < other.end_ms for other in plan.windows)
        assert running <= (graph.max_parallel or running)
        assert len(placements) == task.count * task.holds_capacity
        if placements:
            hold, gang = Hold(window, placements), Gang((Group(task.demand, task.count),))
            assert verifier.violation(ledger, ("task", task.id), hold, gang) is None
            ledger.put(("task", task.id), hold)
    assert plan.lower_bound_ms <= plan.span.end_ms - plan.span.start_ms


@pytest.mark.parametrize("seed", range(sized(12, 60)))
def test_the_verifier_accepts_every_plan_on_a_busy_pool(seed, monkeypatch):
    rng = random.Random(seed)
    if seed % 3 == 0:  # as in a graph so large that tasks which are only alike share a memo
        monkeypatch.setattr(memos, "EXACT_TASKS", 0)
        monkeypatch.setattr(memos, "_MOST_CLASSES", 0)
    ledger = random_ledger(rng, rng.choice([1, 3, 6, 20]), rng.choice([0, 10, 60]))
    graph, margin = random_graph(rng, ledger, rng.choice([1, 5, 20, 60])), rng.choice([0, 0.25])
    audit(ledger, graph, plan_of(ledger, graph, margin=margin), margin)


@pytest.mark.parametrize("seed", range(sized(12, 60)))
def test_a_lone_task_starts_when_the_ledger_would_start_it(seed):
    rng = random.Random(seed)
    ledger = random_ledger(rng, rng.choice([2, 5]), 60)
    ledger.set_quota("default", None)
    for _ in range(10):
        task = placeable_task(rng, ledger, "only", ())
        if task.holds_capacity:
            hold = place_earliest(ledger, Gang((Group(task.demand, task.count),)), START, task.duration_ms)
            assert plan_of(ledger, Graph((task,), "")).windows == [hold.window]


@pytest.mark.parametrize("seed", range(sized(4, 15)))
def test_the_plan_does_not_depend_on_the_order_of_tasks_needs_nodes_or_holds(seed):
    rng = random.Random(seed)
    ledger = random_ledger(rng, 6, 20)
    ledger.set_quota("default", None)
    graph = random_graph(rng, ledger, 25)
    twin = ScoredLedger(ledger.policy)
    for spec in rng.sample(list(ledger.fleet.specs.values()), 6):
        twin.put_node(replace(spec, capacity=dict(reversed(spec.capacity.items()))))
    for owner, hold in reversed(ledger.holds.items()):
        twin.put(owner, hold)
    order = rng.sample(range(25), 25)
    tasks = tuple(replace(graph.tasks[at], needs=graph.tasks[at].needs[::-1]) for at in order)
    plan, other = plan_of(ledger, graph), plan_of(twin, replace(graph, tasks=tasks))
    assert other == plan._replace(
        windows=[plan.windows[at] for at in order], placements=[plan.placements[at] for at in order]
    )


def shortest_makespan(tasks, max_parallel, capacities):
    """Over every order and every choice of node, each task at the first instant that has room."""

    def finish(order, booked):
        if not order:
            return max(end for _, _, end, _ in booked.values())
        task, cpu = order[0], dict(order[0].demand.resources)["cpu"]

        def has_room(node, instant):
            running = [(on, held) for on, start, end, held in booked.values() if start <= instant < end]
            used = sum(held for on, held in running if on == node)
            return len(running) < max_parallel and used + cpu <= capacities[node]

        ends = []
        for node in (node for node, capacity in enumerate(capacities) if capacity >= cpu):
            start = max((booked[need][2] for need in task.needs), default=0)
            while not all(has_room(node, start + offset) for offset in range(task.duration_ms)):
                start += 1
            ends.append(finish(order[1:], booked | {task.id: (node, start, start + task.duration_ms, cpu)}))
        return min(ends)

    def is_runnable(order):
        return all(set(task.needs) <= {earlier.id for earlier in order[:at]} for at, task in enumerate(order))

    return min(finish(order, {}) for order in permutations(tasks) if is_runnable(order))


@pytest.mark.parametrize("seed", range(sized(8, 30)))
def test_the_optimum_of_a_tiny_graph_lies_between_the_lower_bound_and_the_plan(seed):
    rng = random.Random(seed)
    capacities, max_parallel = rng.choice([[4], [5], [4, 3], [4, 4]]), rng.choice([2, 5, 5])
    ledger = ScoredLedger(Policy())
    for node, cpu in enumerate(capacities):
        ledger.put_node(replace(random_node(rng, f"n{node}"), capacity={"cpu": cpu}))
    tasks = []
    for number in range(5):
        needs = tuple(task.id for task in tasks if rng.random() < 0.25)
        tasks.append(Task(f"t{number}", rng.randint(1, 4), Demand.of({"cpu": rng.randint(1, 4)}), needs))
    plan = plan_of(ledger, Graph(tuple(tasks), "", None, max_parallel), "thorough")
    optimum = shortest_makespan(tasks, max_parallel, capacities)
    assert plan.lower_bound_ms <= optimum <= plan.span.end_ms - START
    assert len(capacities) > 1 or plan.span == Window(START, START + optimum)


@pytest.mark.parametrize("seed", range(sized(1, 4)))
def test_a_thorough_plan_ends_no_later_than_a_fast_one(seed):
    rng = random.Random(seed)
    ledger = random_ledger(rng, 3, 20)
    graph = random_graph(rng, ledger, 25)
    fast, thorough = plan_of(ledger, graph), plan_of(ledger, graph, "thorough")
    assert thorough.span.end_ms <= fast.span.end_ms
    audit(ledger, graph, thorough)
