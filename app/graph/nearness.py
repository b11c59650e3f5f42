"""`near` in a plan. The compiled search knows no labels, so members are drawn together afterwards.

Every task keeps its window, so `near` neither delays a DAG nor gets it refused.
"""

from app.graph.model import Graph, Task
from app.graph.plans import Plan, Terms
from app.ledger.model import Hold
from app.scheduler.placement import place
from app.scheduler.proposal import fitting
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import StepBudget


def apply_near(snapshot: ScoredLedger, graph: Graph, terms: Terms, plan: Plan) -> Plan:
    """The plan with new placements. Tasks that evict stay where their victims are."""
    if not any(map(_has_near, graph.tasks)):
        return plan
    ledger, movable = snapshot.snapshot(), list[tuple[Task, Hold]]()
    for task, window, placements in zip(graph.tasks, plan.windows, plan.placements, strict=True):
        if window and placements and task.id in plan.evictions:
            ledger.put(("draft", task.id), terms.gang(task).holding(window, placements))
        elif window and placements:
            movable.append((task, terms.gang(task).holding(window, placements)))
    movable.sort(key=lambda pair: (not _has_near(pair[0]), pair[1].window, pair[0].id))
    if not _place_near_first(ledger, terms, movable):
        _place_one_by_one(ledger, terms, movable)
    holds = (ledger.holds.get(("draft", task.id)) for task in graph.tasks)
    return plan._replace(placements=[hold.placements if hold else () for hold in holds])


def _place_near_first(ledger: ScoredLedger, terms: Terms, movable: list[tuple[Task, Hold]]) -> bool:
    """Tasks with `near` choose from the whole pool, and others make way. False if one then lacks room."""
    steps = StepBudget()
    for task, hold in movable:
        if (found := _room_for(ledger, terms, task, hold, steps)) is None:
            return False
        ledger.put(("draft", task.id), found)
    return True


def _place_one_by_one(ledger: ScoredLedger, terms: Terms, movable: list[tuple[Task, Hold]]) -> None:
    """Each makes the best of what the rest of the plan leaves, for as long as one budget lasts."""
    steps = StepBudget()
    for task, hold in movable:
        ledger.put(("draft", task.id), hold)
    for task, hold in movable:
        if _has_near(task) and not steps.is_spent:
            ledger.put(("draft", task.id), None)
            ledger.put(("draft", task.id), _room_for(ledger, terms, task, hold, steps) or hold)


def _room_for(ledger: ScoredLedger, terms: Terms, task: Task, hold: Hold, steps: StepBudget) -> Hold | None:
    with ledger.simulate(terms.more_claims(hold.window)):
        kept = None if _has_near(task) else fitting(ledger, terms.gang(task), hold)
        return kept or place(ledger, terms.gang(task), hold.window, steps=steps)


def _has_near(task: Task) -> bool:
    return bool(task.near) and task.count > 1
