"""Making tasks earlier, once the queue has been served, and booking them for newly learned durations.

What can start now is seen to at once. The windows further off only say what is expected, so the sweep that
moves those up gets a small part of the writer's time, however often room is freed.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice

import numpy as np
from msgspec.structs import replace

from app.engine.agenda import Job
from app.engine.freed_room import FreedRoom
from app.engine.task_index import FINISHED, PLANNED, RUNNING, first
from app.engine.transaction import Transaction
from app.ledger.arrays import Ints
from app.ledger.fit import Headroom, fits
from app.ledger.model import Demand, Placement, Window
from app.ledger.times import FOREVER
from app.records.dags import Dag, Task
from app.scheduler.scored_ledger import ScoredLedger
from app.service.dags import learning
from app.service.dags.finder import Finder
from app.service.dags.replanning import FRONT
from app.service.dags.run import SMALL_DAG, Run
from app.service.dags.settling import editing, editing_any

_MISSES = 3
"""How many tasks may fail to start in freed room: of those that were planned next to it, and of the rest."""
_MOST_NODES_READ = 2_048
_STEPS_A_LOOK = 50


def compress(tx: Transaction, scope: str) -> Job:
    freed = tx.state.freed_room.of(scope)
    searching, freed.searching = freed.searching, set()
    with editing_any(tx) as open_run:
        for task in filter(None, map(tx.state.all(Task).get, sorted(searching))):
            _move_up(open_run(task.dag), task, freed)
    while (freed := tx.state.freed_room.of(scope)).is_due:
        if small := next((key for key in freed.ended if _is_small(tx, key)), None):
            del freed.ended[small]
            _compress_small(tx, small, freed)
        elif freed.nodes is not None or freed.ended:
            _start_now(tx, scope, freed)
        else:
            _sweep(tx, freed)
        tx = yield


def _move_up(run: Run, task: Task, freed: FreedRoom, *, only_now: bool = False) -> bool:
    if task.window is None or run.not_before_ms(task) >= task.window.start_ms or run.dag.has_ended:
        return False
    finder = Finder(run, task)
    if finder.book(found := finder.earlier(only_now=only_now)):
        return True
    freed.searching |= {task.key} if found.is_unfinished else set()
    return False


def _is_movable(dag: Dag | None) -> bool:
    return dag is not None and not (dag.is_staged or dag.has_ended)


def _is_small(tx: Transaction, dag_id: str) -> bool:
    return len(tx.state.task_indexes.get(dag_id, ())) <= SMALL_DAG


def _compress_small(tx: Transaction, dag_id: str, freed: FreedRoom) -> None:
    """Its whole plan follows at once, first the tasks that could start."""
    if not _is_movable(tx.state.all(Dag).get(dag_id)):
        return
    with editing(tx, dag_id) as run:
        table, ends_at = run.table, tx.steps_left - 2_000 * SMALL_DAG
        planned = (table.stage == PLANNED).nonzero()[0]
        keys = table.end_ms[planned], table.start_ms[planned], table.unmet[planned] > 0
        for ordinal in planned[np.lexsort(keys)].tolist():
            if tx.steps_left < ends_at:  # searches are dear in so full a pool
                freed.add(Window(0))
                break
            _move_up(run, run.tasks[ordinal], freed)


def _start_now(tx: Transaction, scope: str, freed: FreedRoom) -> None:
    """Offer what is free now to tasks whose needs are met. None is tried after a shorter one like it."""
    offers, freed.ended = sorted(set(_offers(tx, freed))), {}
    misses, too_long, started = Counter[bool](), dict[Hashable, int](), Counter[str]()
    room = _RoomNow(tx.ledger(scope))
    with editing_any(tx) as open_run:
        for *_, dag_id, ordinal, is_near in offers:
            if tx.is_turn_over and started:
                break
            index, dag = tx.state.task_indexes[dag_id], tx.state.all(Dag)[dag_id]
            task, shape = index.tasks[ordinal], index.table.shape.item(ordinal)
            like = shape, dag.tenant, dag.user, dag.max_parallel and dag_id
            length_ms = index.table.end_ms.item(ordinal) - index.table.start_ms.item(ordinal)
            is_hopeless = not is_near and length_ms >= too_long.get(like, FOREVER)
            if misses[is_near] == _MISSES or is_hopeless:
                continue
            columns = room.columns_for(task.spec.demand) if task.spec.holds_capacity else None
            if columns is not None and not len(columns):
                too_long[like] = 0
            elif _start(open_run(dag_id), task, freed, columns):
                started[dag_id] += 1
                room.read_again(index.tasks[ordinal].placements)
            else:
                misses[is_near] += 1
                too_long[like] = min(length_ms, too_long.get(like, FOREVER))
    has_more = started and (tx.is_turn_over or max(started.values()) >= FRONT // 2)
    freed.nodes = {} if has_more else None
    freed.ended |= {key: [] for key in started if _is_small(tx, key)}


def _start(run: Run, task: Task, freed: FreedRoom, columns: Ints | None) -> bool:
    """For a lone member, only the nodes that have room now are read."""
    if columns is None or task.spec.count > 1:
        return _move_up(run, task, freed, only_now=True)
    finder = Finder(run, task)
    return finder.book(finder.now_on(columns))


class _RoomNow:
    """What each node has free at this instant. That rules out most tasks with no search."""

    def __init__(self, ledger: ScoredLedger) -> None:
        self._ledger, self._instant = ledger, Window(ledger.now_ms, ledger.now_ms + 1)
        self._room: Headroom | None = None
        self._columns: dict[Demand, Ints] = {}

    def columns_for(self, demand: Demand) -> Ints | None:
        """Those with room for a member; None where evicting may make room, or nodes are too many to read."""
        ledger, columns = self._ledger, self._ledger.fleet.index.order
        if ledger.preemptible or len(columns) > _MOST_NODES_READ:
            return None
        if self._room is None:
            self._room = Headroom(ledger.fleet, columns, ledger.timelines.least_of(columns, self._instant))
        if demand not in self._columns:
            self._columns[demand] = columns[fits(self._room, ledger.footprint(demand))]
        return self._columns[demand]

    def read_again(self, taken: Iterable[Placement]) -> None:
        fleet, timelines = self._ledger.fleet, self._ledger.timelines
        self._columns.clear()
        if self._room is not None:
            for column in {fleet.columns[member.node] for member in taken}:
                self._room.free[:, fleet.index.rank[column]] = timelines.least(column, self._instant)


def _offers(tx: Transaction, freed: FreedRoom) -> Iterator[tuple[bool, int, int, str, int, bool]]:
    """A DAG has the first call on room that it gave up itself. Then they go by priority and planned start."""
    dags, now_ms, nodes = tx.state.all(Dag), tx.now_ms, freed.nodes or ()
    for dag_id in freed.dags:
        index, dag = tx.state.task_indexes.get(dag_id), dags[dag_id]
        if not (index and (waiting := index.table.waiting_for_room()).size and _is_movable(dag)):
            continue
        table, ordinals, followers = index.table, waiting[:FRONT].tolist(), set[int]()
        for ended in freed.ended.get(dag_id, [])[-FRONT:]:
            dependants = table.dependants(ended)
            followers.update(dependants[table.unmet[dependants] == 0][:FRONT].tolist())
        if len(waiting) > FRONT:
            ordinals += [one for one in followers if table.stage[one] == PLANNED]
            for node in islice(nodes, FRONT):
                ordinals += waiting[first(table.node[waiting] == node, _MISSES)].tolist()
        for ordinal in ordinals if (dag.options.start_ms or 0) <= now_ms else ():
            if index.tasks[ordinal].not_before_ms <= now_ms < (start_ms := table.start_ms.item(ordinal)):
                is_near = ordinal in followers or table.node.item(ordinal) in nodes
                yield dag_id not in freed.ended, -dag.priority, start_ms, dag_id, ordinal, is_near


def _sweep(tx: Transaction, freed: FreedRoom) -> None:
    """In order of start, one pass is enough: a task that moves frees room only for those after it."""
    began_with, priorities = tx.steps_left, {tx.state.all(Dag)[key].priority for key in freed.dags}
    if not freed.unswept:
        freed.unswept = _sweep_order(tx, freed)
        freed.from_ms, freed.has_learned = FOREVER, False
    from_ms, ends_at = freed.from_ms, max(began_with - freed.credit, 0)
    with editing_any(tx) as open_run:
        while freed.unswept and tx.steps_left > ends_at:
            tx.steps_left -= _STEPS_A_LOOK
            _sweep_task(tx, *freed.unswept.pop(), open_run, freed)
    if len(priorities) == 1:
        freed.from_ms = from_ms
    freed.spend(began_with - tx.steps_left)


def _sweep_order(tx: Transaction, freed: FreedRoom) -> list[tuple[str, int]]:
    """The next task comes last."""
    ids, keys = sorted(freed.dags), [np.zeros((5, 0), np.int64)]
    for number, dag in enumerate(map(tx.state.all(Dag).__getitem__, ids)):
        if _is_movable(dag):
            table, relearns = Run(tx, dag).table, freed.has_learned and dag.options.learn
            later = (table.stage == PLANNED) & (table.start_ms > max(freed.from_ms, tx.now_ms))
            chosen = ((table.stage > FINISHED) & (table.stage < RUNNING) if relearns else later).nonzero()[0]
            keys.append(own := np.empty((5, len(chosen)), np.int64))
            own[0], own[1], own[4] = chosen, number, -dag.priority
            own[2], own[3] = table.end_ms[chosen], table.start_ms[chosen]
    last_key_first = np.hstack(keys)
    ordinals, numbers = last_key_first[:2, np.lexsort(last_key_first)[::-1]].tolist()
    tx.steps_left -= _STEPS_A_LOOK * len(ids) + len(ordinals)
    return list(zip(map(ids.__getitem__, numbers), ordinals, strict=True))


def _sweep_task(
    tx: Transaction, dag_id: str, ordinal: int, open_run: Callable[[str], Run], freed: FreedRoom
) -> None:
    dag, index = tx.state.all(Dag).get(dag_id), tx.state.task_indexes.get(dag_id)
    task = index.tasks.get(ordinal) if index and dag_id in freed.dags and _is_movable(dag) else None
    if dag is None or task is None or task.state == "running":
        return
    if dag.options.learn:
        if (learned_ms := learning.learned_for(tx, dag.options, task)) != task.learned_ms:
            task = _resize(open_run(dag_id), replace(task, learned_ms=learned_ms))
        run = Run(tx, dag)
        if task.window and not run.is_large and run.table.needs_end_ms(ordinal) > task.window.start_ms:
            task = open_run(dag_id).unschedule(task)
    if task.window and not task.begun and Run(tx, dag).not_before_ms(task) < task.window.start_ms:
        _move_up(open_run(dag_id), task, freed)


def _resize(run: Run, task: Task) -> Task:
    if task.window is None:
        return run.put(task)
    window = Window.lasting(task.window.start_ms, task.booked_ms)
    if is_longer := window.end_ms > task.window.end_ms:
        run.blame(task, "learned")
        run.mark_out_of_order()
    may_stay = run.tx.now_ms < window.end_ms <= run.tx.horizon_ms and not (is_longer and run.dag.max_parallel)
    if not (may_stay and run.try_put(replace(task, window=window))):
        return run.unschedule(task)
    run.moved = True
    return run.tasks[task.ordinal]
