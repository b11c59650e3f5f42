"""A running task that needs longer than it was booked for. Only its own DAG makes way for it."""

from msgspec.structs import replace

from app.ledger.model import Hold, Window
from app.ledger.sliding import reach
from app.ledger.times import MINUTE, SECOND
from app.service.dags import replanning
from app.service.dags.board import SILENCE_MS, first
from app.service.dags.run import Run
from app.store.records.dags import Task

_LEAST_TIMEOUT_MS = 10 * MINUTE
_MOST_RIVALS = 256


def timeout_ms(task: Task) -> int:
    given_ms = task.spec.timeout_ms
    return max(3 * task.spec.duration_ms, _LEAST_TIMEOUT_MS) if given_ms is None else given_ms


def overrun(run: Run, task: Task, window: Window, started_ms: int) -> None:
    """Its window has ended. Each extension is longer than the last, so a long overrun takes few."""
    now_ms, duration_ms = run.tx.now_ms, task.spec.duration_ms
    step_ms = max(SECOND, duration_ms // 4, (now_ms - started_ms - duration_ms) // 2)
    if extend(run, task, window, min(now_ms + step_ms, started_ms + timeout_ms(task))):
        return
    task = run.put(replace(task, silent_ms=run.tx.uptime_ms + SILENCE_MS))
    run.emit("overdue", task)
    replanning.lift(run, replanning.too_early_after(run, task))
    replanning.mend(run)


def extend(run: Run, task: Task, window: Window, wanted_end_ms: int) -> bool:
    """Extend the hold as far towards an end as others' promises allow. False if that is not at all."""
    if wanted_end_ms <= window.end_ms:
        return False
    end_ms, displaced = _make_way(run, task, Hold(window, task.placements, task.tenant), wanted_end_ms)
    if end_ms == window.end_ms:
        return False
    replanning.lift(run, displaced)
    task = run.put(replace(task, window=Window(window.start_ms, end_ms)))
    run.emit("extended", task)
    replanning.lift(run, replanning.too_early_after(run, task))
    replanning.mend(run)
    return True


def _make_way(run: Run, task: Task, hold: Hold, wanted_end_ms: int) -> tuple[int, list[int]]:
    """How far the hold reaches if its DAG's unstarted tasks yield, and the turns of those that must."""
    ledger = run.ledger
    if reach(ledger, hold, wanted_end_ms) == wanted_end_ms:
        return wanted_end_ms, []
    rivals = _rivals(run, hold, wanted_end_ms)
    displaced = []
    with ledger.supposing({task.owner: hold} | {rival.owner: None for rival, _ in rivals}):
        end_ms = reach(ledger, hold, wanted_end_ms)
        ledger.put(task.owner, replace(hold, window=Window(hold.window.start_ms, end_ms)))
        for rival, held in rivals:
            # Judged only while the extension lasts: after it, the rival has what it had.
            contested = Window(max(held.window.start_ms, hold.window.end_ms), min(held.window.end_ms, end_ms))
            from_then = replace(held, window=Window(0, contested.start_ms))
            if contested.start_ms >= end_ms or reach(ledger, from_then, contested.end_ms) == contested.end_ms:
                ledger.put(rival.owner, held)
            else:
                displaced.append(rival.turn)
    return end_ms, displaced


def _rivals(run: Run, hold: Hold, end_ms: int) -> list[tuple[Task, Hold]]:
    """The unstarted tasks that hold, during the extension, one of the same nodes or budgets."""
    chart = run.chart
    meeting = chart.movable() & (chart.start_ms < end_ms) & (chart.end_ms > hold.window.end_ms)
    nodes = {placement.node for placement in hold.placements}
    budgeted = {budget.resource for budget in run.ledger.budgets(hold.tenant, False)} & hold.total().keys()
    beside, elsewhere = [], []
    for turn in first(meeting, len(meeting)):
        rival = run.tasks[turn]
        if any(placement.node in nodes for placement in rival.placements):
            beside.append(rival)
        elif any(not budgeted.isdisjoint(placement.granted) for placement in rival.placements):
            elsewhere.append(rival)
    rivals = sorted(beside + elsewhere[:_MOST_RIVALS], key=lambda rival: rival.turn)
    return [(rival, held) for rival in rivals if (held := rival.hold)]
