"""Making tasks later: taking their windows, finding them new ones, and who gives way to whom.

In a large DAG only the tasks at the front are moved. Those further off keep their holds, even where a need is
now expected to end after such a hold begins: each is checked when its window begins.
"""

import heapq
from collections.abc import Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from app.engine.task_index import BLOCKED, PLANNED, RUNNING, UNPLACED, first
from app.engine.transaction import TURN
from app.ledger.arrays import Mask
from app.ledger.model import Hold, Window
from app.ledger.times import FOREVER
from app.records.dags import Task
from app.scheduler.placement import place
from app.scheduler.proposal import Proposal
from app.scheduler.refusal import Reason
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.sliding import affordable_end, reach
from app.scheduler.steps import ON_WRITER, StepBudget
from app.service.dags import refusals
from app.service.dags.finder import Finder
from app.service.dags.run import SMALL_DAG, Run

FRONT = 16
"""How many descendants of a large DAG's task follow it at once."""
_MOST_ELSEWHERE = 256
_CATCHING_UP = 4


def unschedule(run: Run, ordinals: Iterable[int], name: str = "planned", *, displaced: bool = False) -> None:
    """Take their windows from some tasks, by that transition, and from their nearest descendants."""
    table, roots = run.table, set(ordinals)
    pending, left = sorted(roots), FRONT if run.is_large else SMALL_DAG
    while pending:
        ordinal = heapq.heappop(pending)
        if PLANNED <= table.stage[ordinal] < RUNNING and (left or ordinal in roots):
            task = replace(run.tasks[ordinal], displaced=displaced)
            run.unschedule(task, name if ordinal in roots else "planned")
            left -= ordinal not in roots
            for dependant in np.sort(table.dependants(ordinal))[:left].tolist():
                heapq.heappush(pending, dependant)


def push_back_dependants(run: Run, task: Task) -> None:
    """Unschedule the first of those that are planned to start before the task is expected to end."""
    table, dependants = run.table, run.table.dependants(task.ordinal)
    run.mark_out_of_order()
    if not len(dependants):
        return
    end_ms = table.end_ms[task.ordinal] if task.window else FOREVER
    early = dependants[(table.start_ms[dependants] < end_ms) & (table.stage[dependants] >= PLANNED)]
    unschedule(run, np.sort(early)[: FRONT if run.is_large else SMALL_DAG].tolist(), displaced=task.displaced)


def reschedule(run: Run) -> None:
    """Place the tasks that have no window, in order. Once one finds no room, no harder one is tried.

    One that was accepted with no room joins the queue, unless nobody else is in it.
    """
    if not ((run.table.stage == UNPLACED) | (run.table.stage == BLOCKED)).any():
        return
    if run.tx.state.subpools.is_stale(run.dag):  # or it would take the room of those that are on their way
        run.resume_later()
        return
    tx, has_no_queue, reasons = run.tx, run.is_alone_in_queue, dict[int, tuple[Reason, ...]]()
    ruled_out = np.zeros(len(run.table.stage), bool)
    ends_at, changes = tx.steps_left - TURN * (1 if run.is_large else 4), len(tx.changes)
    while (task := _next_to_place(run, ruled_out, has_no_queue)) is not None:
        if tx.steps_left < ends_at and len(tx.changes) > changes:
            run.resume_later()
            break
        finder, shape = Finder(run, task), run.table.shape.item(task.ordinal)
        if not ruled_out[task.ordinal]:
            may_try = has_no_queue or not (task.queued and task.spec.holds_capacity)
            if may_try and book_found(run, task, finder, finder.anew()):
                continue
            ruled_out |= _no_easier(run, task) if may_try else (run.table.shape == shape) & run.table.queued
            window = Window.lasting(finder.not_before_ms, task.booked_ms)
            ledger = tx.ledger(task.scope, finder.claims)
            reasons[shape] = task.waiting_for or refusals.waiting_for(ledger, task, window)
        if task.waiting_for is None:
            task = replace(task, waiting_for=reasons[shape], could_start_ms=finder.not_before_ms)
            # One that holds nothing has no room to claim in the queue.
            run.change(replace(task, queued=task.queued and task.spec.holds_capacity), "blocked")
            tx.state.agenda.woken.add(task.scope)  # it may now ask for less, or go before the queue


def book_found(run: Run, task: Task, finder: Finder, found: Proposal) -> bool:
    """Book a task that had no window, and note for the estimate how long it was held up."""
    if (hold := found.hold) is None:
        return False
    table, could_start_ms = run.table, None
    if task.waiting_for is not None:
        waited_ms = hold.window.start_ms - (task.could_start_ms or 0)
        run.blame(task, "no_room", waited_ms if task.queued else FOREVER)
    if run.dag.out_of_order:  # the DAG's own later tasks may hold the room before it
        needs_ms = table.earliest_end_ms.take(table.needs(task.ordinal)).max(initial=0)
        from_ms = max(int(needs_ms), run.tx.now_ms, run.dag.options.start_ms or 0, task.not_before_ms)
        competes = table.shape == table.shape[task.ordinal]
        competes |= table.node == (hash(hold.placements[0].node) if hold.placements else 0)
        competes &= (table.stage == PLANNED) & (table.end_ms > from_ms) & ~table.delayed
        earliest_ms = max(from_ms, int(table.start_ms.min(where=competes, initial=hold.window.start_ms)))
        could_start_ms = from_ms if hold.window.start_ms == finder.not_before_ms else earliest_ms
    return run.book(replace(task, could_start_ms=could_start_ms), hold, finder.claims, found.victims)


def catch_up(run: Run) -> None:
    """Give room that is idle now to tasks that were pushed back, ahead of the DAG's later ones.

    Otherwise a full plan has room for them only at its end. This can delay a task, so no finish calls it.
    """
    reschedule(run)
    table, now_ms = run.table, run.tx.now_ms
    waiting = table.delayed & (table.stage == PLANNED) & (table.unmet == 0) & (table.start_ms > now_ms)
    for ordinal in first(waiting, _CATCHING_UP):
        task = run.tasks[ordinal]
        if task.hold is None or task.begun or task.not_before_ms > now_ms:
            continue
        finder, window = Finder(run, task), Window.lasting(now_ms, task.booked_ms)
        ledger = run.tx.ledger(task.scope, finder.claims)
        room_now = place(ledger, task.gang, Window(now_ms, now_ms + 1), steps=StepBudget(ON_WRITER))
        if room_now is None or finder.not_before_ms > now_ms or not finder.is_in_order(window):
            continue
        later = table.stage == PLANNED
        later[: ordinal + 1] = False
        movable = planned_during(run, later, Window(now_ms + 1, window.end_ms))
        end_ms, displaced = displace(ledger, task, room_now, window.end_ms, movable)
        if end_ms == window.end_ms:
            unschedule(run, (other.ordinal for other in displaced))
            finder.book(Proposal(replace(room_now, window=window)))


def displace(
    ledger: ScoredLedger, task: Task, hold: Hold, wanted_end_ms: int, movable: Iterable[Task]
) -> tuple[int, list[Task]]:
    """How far the task's hold reaches if the `movable` tasks give way, and which must: the last first."""
    # A budget charges from now on, but a late timer's extension also covers time that has passed.
    late_ms = max(ledger.now_ms - hold.window.end_ms, 0)
    wanted_end_ms = max(affordable_end(ledger, hold, wanted_end_ms + late_ms) - late_ms, hold.window.end_ms)
    if reach(ledger, hold, wanted_end_ms) == wanted_end_ms:
        return wanted_end_ms, []
    others, displaced = _competitors(ledger, hold, movable), []
    with ledger.simulate({task.owner: hold} | {other.owner: None for other, _ in others}):
        end_ms = reach(ledger, hold, wanted_end_ms)
        ledger.put(task.owner, replace(hold, window=Window(hold.window.start_ms, end_ms)))
        for other, held in others:
            # Judged only while the extension lasts: after it, the other has what it had.
            from_ms, until_ms = max(held.window.start_ms, hold.window.end_ms), min(held.window.end_ms, end_ms)
            if (
                from_ms >= end_ms
                or reach(ledger, replace(held, window=Window(0, from_ms)), until_ms) == until_ms
            ):
                ledger.put(other.owner, held)
            else:
                displaced.append(other)
    return end_ms, displaced


def planned_during(run: Run, chosen: Mask, window: Window) -> Iterator[Task]:
    # The ledger counts a hold that has begun from time 0, so it is in the way of a timer that is caught up.
    table, end_ms = run.table, max(window.end_ms, run.tx.now_ms + 1)
    meeting = chosen & (table.start_ms < end_ms) & (table.end_ms > window.start_ms)
    yield from map(run.tasks.__getitem__, meeting.nonzero()[0].tolist())


def _competitors(ledger: ScoredLedger, hold: Hold, movable: Iterable[Task]) -> list[tuple[Task, Hold]]:
    """Those that hold one of the same nodes or accounts."""
    nodes = {placement.node for placement in hold.placements}
    limited = {account.resource for account in ledger.accounts(hold)} & hold.total().keys()
    competitors, elsewhere = [], 0
    for other in movable:
        is_beside = any(placement.node in nodes for placement in other.placements)
        shares = not is_beside and any(not limited.isdisjoint(one.granted) for one in other.placements)
        elsewhere += shares
        if (is_beside or (shares and elsewhere <= _MOST_ELSEWHERE)) and (held := other.hold):
            competitors.append((other, held))
    return competitors


def _no_easier(run: Run, task: Task) -> Mask:
    """The tasks that ask for the same room. Of the first, not those that are shorter or may start sooner."""
    table, not_before_ms = run.table, run.not_before_ms(task)
    alike: Mask = table.shape == table.shape[task.ordinal]
    for ordinal in first(alike & ((table.stage == UNPLACED) | (table.stage == BLOCKED)), SMALL_DAG):
        other = run.tasks[ordinal]
        alike[ordinal] = other.booked_ms >= task.booked_ms and run.not_before_ms(other) >= not_before_ms
    return alike


def _next_to_place(run: Run, ruled_out: Mask, has_no_queue: bool) -> Task | None:
    table = run.table
    waiting = (table.stage == UNPLACED) & (table.unplaced_needs == 0)
    if not waiting.any():
        waiting = (table.stage == BLOCKED) & (table.unplaced_needs == 0) & (has_no_queue | ~table.queued)
        waiting &= ~ruled_out
    return run.tasks[int(waiting.argmax())] if waiting.any() else None
