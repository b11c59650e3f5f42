"""The rules that the compiled search lacks: budgets, `same`, `apart`, listed cards, claims and eviction."""

import heapq
from collections import Counter

from app.graph.measures import length_ms
from app.graph.model import Graph
from app.graph.plans import NoPlaceError, Plan, Terms
from app.graph.validation import topological_order
from app.ledger.model import Window
from app.ledger.periods import periods_in
from app.scheduler.allocator import allocate_on_its_nodes
from app.scheduler.claims import Rank
from app.scheduler.earliest_room import earliest_room
from app.scheduler.over_limit import budget_lacks
from app.scheduler.placement import least_granted
from app.scheduler.preemption import put_evicting
from app.scheduler.proposal import Proposal, fitting
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import StepBudget


def check_budgets(ledger: ScoredLedger, graph: Graph, terms: Terms, plan: Plan) -> None:
    """A plan does not wait for the next period's budget. A task with no window counts from the start."""
    for budget in ledger.book.budgets(terms.tenant):
        charges: Counter[Window] = Counter()
        for task, planned, placements in zip(graph.tasks, plan.windows, plan.placements, strict=True):
            gang = terms.gang(task)
            window = planned or Window.lasting(terms.start_ms, length_ms(task, terms.margin))
            granted = gang.holding(window, placements).total() if planned else least_granted(ledger, gang)
            for period in periods_in(budget.period, window) if task.holds_capacity else ():
                charges[period] += granted.get(budget.resource, 0) * window.overlap_ms(period)
        for period, charge in sorted(charges.items()):
            if charge and charge > budget.left(period):
                raise budget_lacks(ledger, budget, period, charge)


def enforce(snapshot: ScoredLedger, graph: Graph, terms: Terms, plan: Plan, rank: Rank | None) -> Plan:
    """Go through a plan in order of start, and place anew each task that breaks a rule. A rank evicts."""
    demands = {task.demand for task in graph.tasks} if snapshot.fleet.layouts else ()
    choosing = {one.demand for one in map(snapshot.footprint, demands) if one.takes_cards or one.instances}
    if not (rank or choosing or terms.claims_on_long_work or any(t.same or t.apart for t in graph.tasks)):
        return plan
    ledger, evictions, ends_ms = snapshot.snapshot(), dict[str, Proposal](), dict[str, int]()
    exact = plan._replace(windows=[None] * len(graph.tasks), placements=[()] * len(graph.tasks))
    last_ends_ms = [0] * min(graph.max_parallel or 0, len(graph.tasks))
    for position in sorted(topological_order(graph.tasks), key=lambda at: plan.windows[at] or ()):
        task, window = graph.tasks[position], plan.windows[position]
        if window is None or not all(need in ends_ms for need in task.needs):
            continue
        gang, length = terms.gang(task), window.end_ms - window.start_ms
        from_ms = max(
            terms.start_ms, terms.prior.release_ms.get(task.id, 0), *map(ends_ms.__getitem__, task.needs)
        )
        if last_ends_ms and length:  # once the first of the last `max_parallel` has ended, one may start
            from_ms = max(from_ms, last_ends_ms[0])
        hold = gang.holding(Window.lasting(max(window.start_ms, from_ms), length), plan.placements[position])
        if hold.placements:
            with ledger.simulate(terms.more_claims(window)):
                hold = allocate_on_its_nodes(ledger, task.group, hold) if task.demand in choosing else hold
                if (found := Proposal(fitting(ledger, gang, hold))).hold is None:
                    within = Window(hold.window.start_ms if rank else from_ms)
                    found = earliest_room(ledger, gang, within, length, StepBudget(), rank)
            if found.hold is None:
                if terms.may_leave_out:
                    continue
                raise NoPlaceError(task.id)
            put_evicting(ledger, ("draft", task.id), hold := found.hold, found.victims)
            evictions |= {task.id: found} if found.victims else {}
        if last_ends_ms and length:
            heapq.heappushpop(last_ends_ms, hold.window.end_ms)
        ends_ms[task.id] = hold.window.end_ms
        exact.windows[position], exact.placements[position] = hold.window, hold.placements
    return exact._replace(evictions=evictions)
