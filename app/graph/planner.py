"""Plans a whole DAG around what a pool has already promised.

It works on a snapshot, off the writer. The ledger may move on meanwhile, so a plan is only a proposal.

The compiled search is imported on first use, so importing this module costs nothing.
"""

from typing import NamedTuple

from app.graph import measures
from app.graph.model import Graph
from app.graph.search.effort import Effort
from app.graph.search.pool import NO_PRIOR_TASKS, PoolSteps, PriorTasks
from app.graph.search.problem import Problem
from app.ledger.amounts import Amounts
from app.ledger.ledger import Ledger
from app.ledger.model import Gang, Placement, Window

__all__ = ["Effort", "NoPlaceError", "Plan", "PriorTasks", "plan", "warm_up"]


class Plan(NamedTuple):
    windows: list[Window]
    """For each task, in the graph's order."""
    placements: list[tuple[Placement, ...]]
    """For each task, one for each member; none if it holds nothing."""
    lower_bound_ms: int
    """A makespan that no plan on these nodes can beat, even if nothing else were booked."""
    critical_path: tuple[str, ...]
    peak: Amounts

    @property
    def span(self) -> Window:
        """From the first task's start to the last one's end."""
        starts_ms, ends_ms = zip(*self.windows, strict=True)
        return Window(min(starts_ms), max(ends_ms))


class NoPlaceError(Exception):
    """A task fits at no time: it is too large for the nodes or an account, or what blocks it never ends."""

    def __init__(self, task_id: str) -> None:
        super().__init__(task_id)
        self.task_id = task_id


def plan(
    snapshot: Ledger,
    graph: Graph,
    tenant: str,
    start_ms: int,
    effort: Effort = "fast",
    margin: float = 0,
    prior: PriorTasks = NO_PRIOR_TASKS,
    user: str | None = None,
    soon_enough_ms: int = 0,
) -> Plan:
    """The plan with the earliest end that the search finds. The same input gives the same plan."""
    from app.graph.search.search import Search

    chains = measures.Chains(graph.tasks, margin)
    problem = Problem(
        chains, graph.max_parallel, PoolSteps(snapshot, Gang((), tenant, user=user), start_ms, prior)
    )
    search = Search(problem, effort, soon_enough_ms - start_ms)
    if (stuck := search.run()) is not None:
        raise NoPlaceError(chains.tasks[stuck].id)
    windows, placements = problem.bookings(search.best)
    peak = measures.peak(zip(windows, placements, strict=True))
    return Plan(windows, placements, search.lower_bound_ms, chains.critical_path(), peak)


def warm_up() -> None:
    """Load the compiled search, compiling it first if no cache holds it. Safe on any thread."""
    from app.graph.search.compiled import load

    load()
