"""Where a DAG's own unstarted tasks make way: for one that overruns, and for one that it pushed back."""

from msgspec.structs import replace

from app.engine.task_index import PLANNED, first
from app.graph.measures import booked_ms
from app.ledger.arrays import Mask
from app.ledger.model import Hold, Window
from app.records.dags import Task
from app.scheduler.placement import place
from app.scheduler.sliding import first_clear, reach
from app.service.dags import replanning
from app.service.dags.run import Run

_MOST_RIVALS = 256
_CATCHING_UP = 4


def displace(run: Run, task: Task, hold: Hold, wanted_end_ms: int, yielding: Mask) -> tuple[int, list[int]]:
    """How far the task's hold reaches if some tasks may yield, and the turns of those that must."""
    ledger = run.ledger
    if reach(ledger, hold, wanted_end_ms) == wanted_end_ms:
        return wanted_end_ms, []
    rivals = _rivals(run, hold, wanted_end_ms, yielding)
    displaced = []
    with ledger.simulate({task.owner: hold} | {rival.owner: None for rival, _ in rivals}):
        end_ms = reach(ledger, hold, wanted_end_ms)
        ledger.put(task.owner, replace(hold, window=Window(hold.window.start_ms, end_ms)))
        for rival, held in rivals:
            # Judged only while the extension lasts: after it, the rival has what it had.
            contested = Window(max(held.window.start_ms, hold.window.end_ms), min(held.window.end_ms, end_ms))
            until_then = replace(held, window=Window(0, contested.start_ms))
            if (
                contested.start_ms >= end_ms
                or reach(ledger, until_then, contested.end_ms) == contested.end_ms
            ):
                ledger.put(rival.owner, held)
            else:
                displaced.append(rival.turn)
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
        window = Window.lasting(now_ms, booked_ms(task.spec.duration_ms, run.dag.options.margin))
        foothold = place(run.ledger, task.gang, Window(now_ms, now_ms + 1))
        at_limit = [table.at_limit(turn, window, run.dag.max_parallel)] if run.dag.max_parallel else []
        if foothold is None or first_clear(at_limit, now_ms, window.end_ms - now_ms) > now_ms:
            continue
        later = table.stage == PLANNED
        later[: turn + 1] = False
        end_ms, displaced = displace(run, task, foothold, window.end_ms, later)
        if end_ms == window.end_ms:
            replanning.unschedule(run, displaced)
            run.book(task, replace(foothold, window=window))
    replanning.reschedule(run)


def _rivals(run: Run, hold: Hold, end_ms: int, yielding: Mask) -> list[tuple[Task, Hold]]:
    """Those that hold, during the extension, one of the same nodes or budgets."""
    table = run.table
    # The ledger counts a hold that has begun from time 0, so it is in the way of a timer that is caught up.
    before_ms = max(end_ms, run.tx.now_ms + 1)
    meeting = yielding & (table.start_ms < before_ms) & (table.end_ms > hold.window.end_ms)
    nodes = {placement.node for placement in hold.placements}
    limited = {account.resource for account in run.ledger.accounts(hold.tenant, False)} & hold.total().keys()
    beside, elsewhere = [], []
    for turn in first(meeting, len(meeting)):
        rival = run.tasks[turn]
        if any(placement.node in nodes for placement in rival.placements):
            beside.append(rival)
        elif any(not limited.isdisjoint(placement.granted) for placement in rival.placements):
            elsewhere.append(rival)
    rivals = sorted(beside + elsewhere[:_MOST_RIVALS], key=lambda rival: rival.turn)
    return [(rival, held) for rival in rivals if (held := rival.hold)]
