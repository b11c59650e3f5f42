"""The optimiser against a search of every configuration and every seat, in plain exact arithmetic."""

import random
from collections import Counter
from fractions import Fraction
from itertools import product

import pytest

from app.errors import UnsatisfiableError
from app.ledger.amounts import MIB
from app.ledger.model import Demand, Gang, NodeSpec, Policy, Taint, Window
from app.scheduler.placement import place
from app.scheduler.scored_ledger import ScoredLedger
from app.sizing import optimiser
from app.sizing.budgets import MemoryRules
from app.sizing.costs import Reducers
from app.sizing.grids import grids_for
from app.sizing.idle_pool import IdlePool
from app.sizing.program import Plan, Slot
from tests.lengths import long_case


def round_up(amount, step):
    return -(-amount // step) * step


class Case:
    def __init__(self, seed):
        pick = random.Random(seed).choice
        self.quantum = pick([{}, {}, {"memory": 1536 * MIB}, {"memory": 512 * MIB, "cpu": 1500}])
        self.ledger = ScoredLedger(Policy(self.quantum, pick(["pack", "best_fit", "spread", "balanced"])))
        self.nodes = {}
        for number in range(pick([1, 2, 3, 5])):
            capacity = {"cpu": pick([2, 3, 8, 16]) * 1000, "memory": pick([3, 7, 8, 13, 24]) * 1000 * MIB}
            flaw = pick([{}, {}, {}, {"state": "draining"}, {"taints": (Taint("team"),)}]) if number else {}
            self.ledger.put_node(NodeSpec(f"n{number}", capacity, **flaw))
            if not flaw:
                self.nodes[f"n{number}"] = capacity
        self.members = pick([4, 10_000, 10_000])
        pool = IdlePool(self.ledger.fleet, self.ledger.policy, Demand(), self.members)
        largest = pick([pool.largest_memory_bytes, 6000 * MIB])
        self.rules = MemoryRules(pick([256, 1024]) * MIB, largest, pick([0, 300]) * MIB)
        self.reducers = Reducers(pick([1, 4, 50]), pick([False, True]))

        def plan():
            driver, worker = pick([0, 0, 700, 2500, 6000]), pick([0, 300, 1400, 4000])
            return Plan(driver * MIB, worker * MIB, pick([0, 7, 60]), pick([0, 900]), pick([0, 0, 200]))

        self.slots = [
            Slot(f"s{number}", tuple(plan() for _ in range(pick([0, 1, 2, 3, 3]))), pick([1, 10, 0.25]))
            for number in range(pick([0, 1, 2, 2, 2]))
        ]
        self.problem = optimiser.Problem(self.slots, pool, self.rules, self.reducers)
        self.grids = grids_for(
            pick(["equi", "exp", "memory", "hybrid"]), self.slots, self.rules, pool.mean_cores
        )

    def member(self, heap_mb):
        container = round_up((heap_mb + min(heap_mb // 2, 2048)) * MIB, self.rules.min_allocation_bytes)
        asked = {"cpu": 1000, "memory": container if container <= self.rules.max_allocation_bytes else 2**60}
        return {name: round_up(units, self.quantum.get(name, 1)) for name, units in asked.items()}

    def parallel(self, driver_mb, seat, worker_mb):
        driver, worker = self.member(driver_mb), self.member(worker_mb)
        fitting = sum(
            min((capacity[name] - (node == seat) * driver[name]) // worker[name] for name in worker)
            for node, capacity in self.nodes.items()
        )
        return min(fitting, self.members - 1)

    def slot_seconds(self, slot, driver_mb, seat, worker_mb):
        workers, times = self.parallel(driver_mb, seat, worker_mb), []
        reducers = self.reducers.most if self.reducers.fixed else min(self.reducers.most, workers)
        for driver_bytes, worker_bytes, seconds, maps, reduces in slot.plans or [Plan()]:
            heap = worker_mb * MIB - (self.rules.sort_buffer_bytes if maps else 0)
            if driver_bytes * 10 > driver_mb * MIB * 7 or worker_bytes * 10 > heap * 7:
                continue
            if workers:
                times.append(seconds + Fraction(maps, workers) + Fraction(reduces, reducers))
            elif not (worker_bytes or maps or reduces):
                times.append(seconds)
        return min(times) * Fraction(slot.runs) if times else None

    def every_outcome(self):
        for driver_mb, (seat, capacity) in product(self.grids.driver_mb, self.nodes.items()):
            if all(units <= capacity[name] for name, units in self.member(driver_mb).items()):
                options = [
                    [(mb, self.slot_seconds(slot, driver_mb, seat, mb)) for mb in self.grids.worker_mb]
                    for slot in self.slots
                ]
                for chosen in product(*options):
                    if all(seconds is not None for _, seconds in chosen):
                        yield sum(seconds for _, seconds in chosen), driver_mb, tuple(mb for mb, _ in chosen)

    def check_reservation(self, sizing):
        """The ledger admits it, and what it grants holds the driver and each slot's workers."""
        gang = Gang(tuple(sizing.groups))
        assert gang.members <= self.members
        driver, *rooms = place(self.ledger, gang, Window(0)).placements
        assert driver.granted == self.member(sizing.config.driver_mb)
        for choice in sizing.choices:
            worker = self.member(choice.worker_mb)
            assert (
                sum(min(r.granted[name] // worker[name] for name in worker) for r in rooms) >= choice.workers
            )


@pytest.mark.parametrize("first_seed", [0, long_case(150)])
def test_the_optimiser_equals_brute_force_and_its_reservation_is_admitted(first_seed):
    verdicts = Counter()
    for seed in range(first_seed, first_seed + 150):
        case = Case(seed)
        best = min(case.every_outcome(), default=None)
        verdicts[best is None] += 1
        if best is None:
            with pytest.raises(UnsatisfiableError, match="needs"):
                optimiser.search(case.problem, case.grids)
            continue
        sizing = optimiser.search(case.problem, case.grids)
        assert (sizing.seconds, *sizing.config) == (pytest.approx(float(best[0])), *best[1:]), seed
        case.check_reservation(sizing)
        costed = optimiser.cost(case.problem, sizing.config)
        assert (costed.config, costed.seconds) == (sizing.config, sizing.seconds), seed
        case.check_reservation(costed)
    assert min(verdicts[True], verdicts[False]) >= 10
