"""Plans a whole DAG around what a pool has already promised.

It works on a snapshot, off the writer. The ledger may move on meanwhile, so a plan is only a proposal.
The compiled search is imported on first use, so importing this module costs nothing.
"""

from collections.abc import Sequence

from app.graph import exact_fit, measures, nearness
from app.graph.model import Graph, Task
from app.graph.plans import NoPlaceError, Plan, Terms
from app.graph.search.pool import PoolSteps
from app.graph.search.problem import Problem
from app.ledger.ledger import Owner
from app.ledger.model import Gang, Window
from app.scheduler import preemption
from app.scheduler.claims import Rank
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import StepBudget

_PLANS_WITH_BLOCKED_TASKS = 8


def plan(snapshot: ScoredLedger, graph: Graph, terms: Terms) -> Plan:
    """The plan with the earliest end that the search finds. The same input gives the same plan.

    Preemptible work is evicted only for a plan that places more tasks, or ends sooner.
    """
    rank = Rank(0, evicts=snapshot.policy.auto_preempt)
    evictable = preemption.candidates(snapshot, Window(terms.start_ms), rank, StepBudget())
    try:
        in_free_room = _plan(snapshot, graph, terms, (), None)
    except NoPlaceError:
        if not evictable:
            raise
        return _plan(snapshot, graph, terms, evictable, rank)
    if not evictable or _worth(in_free_room) >= (0, -terms.start_ms - in_free_room.lower_bound_ms):
        return in_free_room
    return max(in_free_room, _plan(snapshot, graph, terms, evictable, rank), key=_worth)


def warm_up() -> None:
    """Load the compiled search, compiling it first if no cache holds it. Safe on any thread."""
    from app.graph.search.compiled import load

    load()


def _worth(found: Plan) -> tuple[int, int]:
    return -found.windows.count(None), -span.end_ms if (span := found.span) else 0


def _plan(
    snapshot: ScoredLedger, graph: Graph, terms: Terms, evictable: Sequence[Owner], rank: Rank | None
) -> Plan:
    with snapshot.simulate(dict.fromkeys(evictable)):
        found = _search(snapshot, graph, terms)
    exact_fit.check_budgets(snapshot, graph, terms, found)
    found = exact_fit.enforce(snapshot, graph, terms, found, rank)
    return nearness.apply_near(snapshot, graph, terms, found)


def _search(snapshot: ScoredLedger, graph: Graph, terms: Terms) -> Plan:
    """By the compiled search, which knows amounts and little else."""
    from app.graph.search.search import Search

    found, kept = Plan([None] * len(graph.tasks), [()] * len(graph.tasks)), list(range(len(graph.tasks)))
    for _ in range(_PLANS_WITH_BLOCKED_TASKS):
        if not kept:
            break
        chains = measures.Chains([graph.tasks[position] for position in kept], terms.margin)
        steps = PoolSteps(snapshot, Gang((), terms.tenant, user=terms.user), terms.start_ms, terms.prior)
        problem = Problem(chains, graph.max_parallel, steps)
        search = Search(problem, terms.effort, terms.soon_enough_ms - terms.start_ms)
        if (stuck := search.run()) is None:
            for position, window, placements in zip(kept, *problem.bookings(search.best), strict=True):
                found.windows[position], found.placements[position] = window, placements
            return found._replace(lower_bound_ms=search.lower_bound_ms, critical_path=chains.critical_path())
        if not terms.may_leave_out:
            raise NoPlaceError(chains.tasks[stuck].id)
        left_out = _blocked_with(chains.tasks, chains.tasks[stuck])
        kept = [position for position in kept if graph.tasks[position].id not in left_out]
    return found


def _blocked_with(in_order: Sequence[Task], blocked: Task) -> set[str]:
    """The tasks that ask for the same as one that is blocked, and their descendants."""
    ids: set[str] = set()
    for task in in_order:
        if (task.holds_capacity and task.group == blocked.group) or not ids.isdisjoint(task.needs):
            ids.add(task.id)
    return ids
