"""When a DAG will end, and which tasks made that later.

In a large DAG a delay moves only the nearest descendants, so the last window can end too early. The end is
then reckoned from each task's end and the least time that its descendants need.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, repeat

import numpy as np

from app.engine.task_index import BLOCKED, PLANNED, READY, TaskTable, first
from app.engine.transaction import TURN
from app.ledger.arrays import Ints
from app.ledger.model import Window
from app.ledger.readings import pool_capacity
from app.ledger.times import FOREVER
from app.records.dags import Delay, Task
from app.service.dags import cancellation
from app.service.dags.run import Run

_DELAYS_KEPT = 10
_TAILS_A_TURN = TURN // 6


def window(run: Run) -> Window:
    """From the first start to the last end. Where no task has a window, the last plan stands."""
    dag, table, at_ms, seen = run.dag, run.table, run.tx.at_ms, slice(run.size)
    start_ms = min(dag.first_start_ms or FOREVER, int(table.start_ms[seen].min(initial=FOREVER)))
    if start_ms == FOREVER:
        return Window(at_ms, at_ms) if dag.state == "succeeded" else dag.window
    last_stage = table.stage[seen].max(initial=0)
    end_ms = max(int(table.end_ms[seen].max(initial=0)), at_ms)
    if 0 < last_stage < PLANNED:
        end_ms = max(end_ms, dag.window.end_ms)
    elif dag.out_of_order and not run.is_stopping:
        end_ms = max(end_ms, _least_end_ms(run))
    return Window(start_ms, end_ms)


def delays(run: Run, later_ms: int) -> tuple[Delay, ...]:
    """The longest delays, now that this command has made the end so much later, and what still waits."""
    dag = run.dag
    if dag.options.deadline_ms is None or run.is_stopping:
        return dag.delays
    totals = Counter({(delay.task, delay.cause): delay.ms for delay in dag.delays if delay.ms})
    if run.blamed and (added_ms := min(later_ms, run.blamed[2])) > 0:
        totals[run.blamed[:2]] += added_ms
    stage = run.table.stage[: run.size]
    never_lapses = (stage == READY) & ~run.table.takes_time[: run.size]
    for ordinal in first((stage == BLOCKED) | never_lapses, _DELAYS_KEPT):
        totals[run.tasks[ordinal].spec.id, "not_started" if never_lapses[ordinal] else "no_room"] += 0
    return tuple(Delay(task, cause, ms) for (task, cause), ms in totals.most_common(_DELAYS_KEPT))


def _least_end_ms(run: Run) -> int:
    """Until the tails have been worked out, which takes a very large DAG some turns, the last end stands."""
    table = run.table
    if table.tails is None:
        is_relearning = run.dag.options.learn and run.tx.state.freed_room.of(run.dag.scope).unswept
        if is_relearning or cancellation.is_pending(run):
            return run.dag.window.end_ms  # the next command would change the tails again
        tasks = {ordinal: task for ordinal, task in run.tasks.items() if ordinal < run.size}
        table.tails = _tails(table, tasks, _shares(run, tasks))
    if (tails_ms := next(table.tails)) is None:
        run.tx.steps_left -= TURN
        run.resume_later()
        return run.dag.window.end_ms
    table.tails = repeat(tails_ms)
    return int((table.earliest_end_ms + tails_ms)[: run.size].max(initial=0))


def _tails(table: TaskTable, tasks: dict[int, Task], shares: dict[int, float]) -> Iterator[Ints | None]:
    """For each task, the least time from its end to the DAG's: by its longest chain, or by the work after it.

    A task's work is divided among its needs, so that none is counted twice. Each None ends a turn.
    """
    unseen_dependants = Counter(chain.from_iterable(map(table.needs, tasks)))
    tails_ms, work_ms = [0] * len(table.stage), [0.0] * len(table.stage)
    pending = [ordinal for ordinal in tasks if ordinal not in unseen_dependants]
    for count, ordinal in enumerate(pending, 1):  # it grows as tasks lose their last dependant
        if not count % _TAILS_A_TURN:
            yield None
        needs, length_ms = table.needs(ordinal), tasks[ordinal].booked_ms
        tails_ms[ordinal] = max(tails_ms[ordinal], int(work_ms[ordinal]))
        chain_ms = length_ms + tails_ms[ordinal]
        # A retry may have changed its shape meanwhile.
        share = shares.get(table.shape.item(ordinal), 0)
        part_ms = (work_ms[ordinal] + length_ms * share) / (len(needs) or 1)
        for need in needs:
            if need in tasks:
                work_ms[need] += part_ms
                if tails_ms[need] < chain_ms:
                    tails_ms[need] = chain_ms
                unseen_dependants[need] -= 1
                if not unseen_dependants[need]:
                    pending.append(need)
    yield np.array(tails_ms, np.int64).clip(max=FOREVER // 2)


def _shares(run: Run, tasks: dict[int, Task]) -> dict[int, float]:
    """By shape, the part that a task takes of the one resource, or `max_parallel`, that binds the most."""
    ordinals = np.fromiter(tasks, np.int64, len(tasks))
    shapes, examples, counts = np.unique(run.table.shape[ordinals], return_index=True, return_counts=True)
    capacity = pool_capacity(run.tx.ledger(run.dag.scope))
    limit = run.dag.max_parallel
    shares: dict[str | None, list[float]] = {None: [1 / limit if limit else 0.0] * len(shapes)}
    for number, ordinal in enumerate(ordinals[examples].tolist()):
        spec = tasks[ordinal].spec
        for resource, units in spec.demand.resources if spec.holds_capacity else ():
            if capacity.get(resource):
                share = min(units * spec.count / capacity[resource], 1)
                shares.setdefault(resource, [0.0] * len(shapes))[number] = share
    binding = max(shares.values(), key=lambda some: float(counts @ some))
    return dict(zip(shapes.tolist(), binding, strict=True))
