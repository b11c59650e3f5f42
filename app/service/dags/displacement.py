"""Where a DAG's own unstarted tasks make way: for one that overruns, and for one that it pushed back."""

from msgspec.structs import replace

from app.engine.task_index import PLANNED, first
from app.ledger.arrays import Mask
from app.ledger.model import Hold, Window
from app.records.dags import Task
from app.scheduler.placement import place
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.sliding import affordable_end, reach
from app.scheduler.steps import ON_WRITER, StepBudget
from app.service.dags import replanning
from app.service.dags.finder import Finder
from app.service.dags.run import Run

_MOST_ELSEWHERE = 256
_CATCHING_UP = 4


def displace(
    run: Run, ledger: ScoredLedger, task: Task, hold: Hold, wanted_end_ms: int, movable: Mask
) -> tuple[int, list[int]]:
    """How far the task's hold reaches if the `movable` tasks give way, and the turns of those that must."""
    # A budget charges from now on, but a late timer's extension also covers time that has passed.
    late_ms = max(ledger.now_ms - hold.window.end_ms, 0)
    wanted_end_ms = max(affordable_end(ledger, hold, wanted_end_ms + late_ms) - late_ms, hold.window.end_ms)
    if reach(ledger, hold, wanted_end_ms) == wanted_end_ms:
        return wanted_end_ms, []
    others = _competitors(run, hold, wanted_end_ms, movable)
    displaced = []
    with ledger.simulate({task.owner: hold} | {other.owner: None for other, _ in others}):
        end_ms = reach(ledger, hold, wanted_end_ms)
        ledger.put(task.owner, replace(hold, window=Window(hold.window.start_ms, end_ms)))
        for other, held in others:
            # Judged only while the extension lasts: after it, the other has what it had.
            contested = Window(max(held.window.start_ms, hold.window.end_ms), min(held.window.end_ms, end_ms))
            until_then = replace(held, window=Window(0, contested.start_ms))
            if (
                contested.start_ms >= end_ms
                or reach(ledger, until_then, contested.end_ms) == contested.end_ms
            ):
                ledger.put(other.owner, held)
            else:
                displaced.append(other.turn)
    return end_ms, displaced


def catch_up(run: Run) -> None:
    """Give room that is idle now to tasks that were pushed back, ahead of those whose turn is later.

    Otherwise a full plan has room for them only at its end. This can delay a task, so no finish calls it.
    """
    table, now_ms = run.table, run.tx.now_ms
    waiting = table.delayed & (table.stage == PLANNED) & (table.unmet == 0) & (table.start_ms > now_ms)
    for turn in first(waiting, _CATCHING_UP):
        task = run.tasks[turn]
        if task.hold is None or task.begun or task.not_before_ms > now_ms:
            continue
        ledger, window = run.ledger_for(task), Window.lasting(now_ms, run.booked_ms(task))
        room_now = place(ledger, task.gang, Window(now_ms, now_ms + 1), steps=StepBudget(ON_WRITER))
        if room_now is None or not Finder(run).is_in_order(replace(task, window=window)):
            continue
        later = table.stage == PLANNED
        later[: turn + 1] = False
        end_ms, displaced = displace(run, ledger, task, room_now, window.end_ms, later)
        if end_ms == window.end_ms:
            replanning.unschedule(run, displaced)
            run.book(task, replace(room_now, window=window))
    replanning.reschedule(run)


def _competitors(run: Run, hold: Hold, end_ms: int, movable: Mask) -> list[tuple[Task, Hold]]:
    """Those that hold, during the extension, one of the same nodes or budgets."""
    table = run.table
    # The ledger counts a hold that has begun from time 0, so it is in the way of a timer that is caught up.
    before_ms = max(end_ms, run.tx.now_ms + 1)
    meeting = movable & (table.start_ms < before_ms) & (table.end_ms > hold.window.end_ms)
    nodes = {placement.node for placement in hold.placements}
    limited = {
        account.resource for account in run.tx.ledger(run.dag.scope).accounts(hold)
    } & hold.total().keys()
    beside, elsewhere = [], []
    for turn in first(meeting, len(meeting)):
        other = run.tasks[turn]
        if any(placement.node in nodes for placement in other.placements):
            beside.append(other)
        elif any(not limited.isdisjoint(placement.granted) for placement in other.placements):
            elsewhere.append(other)
    others = sorted(beside + elsewhere[:_MOST_ELSEWHERE], key=lambda other: other.turn)
    return [(other, held) for other in others if (held := other.hold)]
