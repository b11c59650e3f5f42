"""`near` in a plan. The compiled search knows no labels, so members are drawn together afterwards.

Every task keeps its window, so `near` neither delays a DAG nor gets it refused.
"""

from collections.abc import Container

from msgspec.structs import replace

from app.ledger.ledger import Owner
from app.ledger.model import Hold
from app.records.dags import Task
from app.scheduler.claims import is_brief
from app.scheduler.placement import place
from app.scheduler.proposal import fitting
from app.scheduler.scored_ledger import Claims, ScoredLedger
from app.scheduler.steps import StepBudget


def draw_together(
    snapshot: ScoredLedger, claims_on_long_work: Claims, tasks: list[Task], evicting: Container[str]
) -> list[Task]:
    """The tasks, which come by start, with new placements. Those that evict stay where their victims are."""
    if not any(map(_gains, tasks)):
        return tasks
    plan = _Plan(snapshot.snapshot(), claims_on_long_work)
    for task in tasks:
        plan.add(task, is_fixed=task.spec.id in evicting)
    if not plan.place_near_first():
        plan.place_one_by_one()
    holds = (plan.ledger.holds.get(_owner(task)) for task in tasks)
    return [
        replace(task, placements=hold.placements) if hold else task
        for task, hold in zip(tasks, holds, strict=True)
    ]


class _Plan:
    def __init__(self, ledger: ScoredLedger, claims_on_long_work: Claims) -> None:
        self.ledger, self._claims_on_long_work = ledger, claims_on_long_work
        self._movable: list[tuple[Task, Hold]] = []

    def add(self, task: Task, *, is_fixed: bool) -> None:
        if task.window and task.placements:
            hold = task.holding(task.window, task.placements)
            if is_fixed:
                self.ledger.put(_owner(task), hold)
            else:
                self._movable.append((task, hold))

    def place_near_first(self) -> bool:
        """Tasks with `near` choose from the whole pool, and others make way. False if one then lacks room."""
        steps = StepBudget()
        for task, hold in sorted(self._movable, key=lambda pair: not _gains(pair[0])):
            if (found := self._room_for(task, hold, steps)) is None:
                return False
            self.ledger.put(_owner(task), found)
        return True

    def place_one_by_one(self) -> None:
        """Each makes the best of what the rest of the plan leaves, for as long as one budget lasts."""
        steps = StepBudget()
        for task, hold in self._movable:
            self.ledger.put(_owner(task), hold)
        for task, hold in self._movable:
            if _gains(task) and not steps.is_spent:
                self.ledger.put(_owner(task), None)
                self.ledger.put(_owner(task), self._room_for(task, hold, steps) or hold)

    def _room_for(self, task: Task, hold: Hold, steps: StepBudget) -> Hold | None:
        with self.ledger.simulate({} if is_brief(hold.window.duration_ms) else self._claims_on_long_work):
            kept = None if _gains(task) else fitting(self.ledger, task.gang, hold)
            return kept or place(self.ledger, task.gang, hold.window, steps=steps)


def _gains(task: Task) -> bool:
    return bool(task.spec.near) and task.spec.count > 1


def _owner(task: Task) -> Owner:
    return "draft", task.spec.id
