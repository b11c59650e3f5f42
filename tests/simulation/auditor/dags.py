"""DAGs run in order, end for a cause, grow whole, learn only from what happened, and do not sleep on room."""

import json
from collections import Counter, defaultdict

from app.records.requests import Request
from app.store.mappings import MAPPINGS
from tests.simulation.auditor.fitting import as_booked, belongs, surely_fits
from tests.simulation.auditor.parents import Parents

_TASKS_JUDGED = 6
_SATISFYING = ("succeeded", "skipped")


class Dags:
    def __init__(self, books, capacity, tally):
        self._books, self._capacity, self._tally = books, capacity, tally
        self._run_times_ms = defaultdict(list)
        self._parents = Parents(books, tally)
        self._moving = set()
        """The parents that something has yet to follow."""

    def check(self):
        books = self._books
        changes = [one for one in (*books.changes.values(), *books.changes_inside.values()) if one.new]
        for kind, _, new in changes:
            if kind == "task" and new.state == "succeeded" and new.spec.kind:
                kind = new.tenant, books.stored("dag", new.dag).options.workflow, new.spec.kind
                self._run_times_ms[kind].append(new.finished_ms - new.started_ms)
        moved, self._moving = self._moving, self._parents_on_the_move()
        for kind, old, new in changes:
            if kind == "task" and new.finished_ms is None:
                self._check_task(old, new, (books.inside if new.within else books.live)["dag"][new.dag])
            elif kind == "dag" and new.admitting_until_ms is None:
                self._check_dag(old, new, moved | self._moving)
        self._check_giving_way()

    def _parents_on_the_move(self):
        inside = (one for records in self._books.inside.values() for one in records.values())
        return {one.within.parent for one in inside if not self._parents._parent_of(one)}

    def check_totals(self):
        tasks_of, live, inside = defaultdict(dict), self._books.live, self._books.inside
        for task in (live["task"] | inside["task"]).values():
            tasks_of[task.dag][task.spec.id] = task
        for dag in (live["dag"] | inside["dag"]).values():
            tasks = tasks_of.pop(dag.id, {})
            is_growing = dag.options.open or dag.admitting_until_ms or dag.adding_until_ms
            assert tasks or (is_growing and not dag.has_ended), f"leaked: {dag}"
            going = [task for task in tasks.values() if task.state != "waiting"]
            assert all(tasks.keys().isdisjoint(task.spec.needs) for task in going), f"out of order: {dag}"
            lasting = sum(task.spec.duration_ms > 0 for task in going)
            assert lasting <= (dag.max_parallel or lasting), f"past its max_parallel: {dag}"
        assert not tasks_of, f"leaked: {tasks_of}"

    def check_at_rest(self, now_ms):
        """A task that could start does not wait for room that is free.

        Only the queue may go first, and not even that before a task that has lost its room.
        """
        for records in (self._books.live, self._books.inside):
            for task, dag in _offered_room(records, now_ms):
                where = " inside" if task.within else ""
                verdict = "task starts in free room" if task.window else "task waits for a reason"
                self._tally["audit", verdict + where] += 1
                assert not self._fits_now(task, _booked_ms(task, dag), now_ms), f"left waiting: {task}"

    def _fits_now(self, task, length_ms, now_ms):
        request = Request(task.gang, task.pool, duration_ms=length_ms, within=task.within)
        window = (now_ms, now_ms + length_ms)
        if task.within:
            return self._parents._surely_fits(as_booked(request, window, ()), now_ms)
        with self._capacity.supposing({("task", task.key): None}):
            return surely_fits(self._books, self._capacity, request, window, now_ms)

    def _check_task(self, old, new, dag):
        books, spec = self._books, new.spec
        self._tally["audit", "wide task"] += len(new.placements) > 16
        assert not new.window or len(new.placements) == spec.count * spec.holds_capacity, f"not whole: {new}"
        assert new.ordinal < dag.size or not new.begun, f"metered while staged: {new}"
        assert not new.queued or dag.options.when_full == "queue", f"queued unasked: {new}"
        assert not old or set(old.spec.needs) <= set(spec.needs), f"lost a need: {old} became {new}"
        if old and old.attempt == new.attempt:
            assert old.spec.demand == spec.demand, f"other figures with no retry: {old} became {new}"
        if new.state != "waiting" and (old is None or old.state == "waiting") and not spec.always_run:
            for need in (books.stored("task", f"{new.dag}/{name}") for name in spec.needs):
                is_allowed = need.state == "failed" and need.spec.allow_failure
                assert need.state in _SATISFYING or is_allowed, f"ready too soon: {new} needs {need}"
        if new.window and new.state != "running" and new.staged != "ended":
            assert new.window[1] - new.window[0] >= _booked_ms(new, dag), f"booked too briefly: {new}"
            is_placed_well = all(belongs(spec.demand, one.node, books) for one in new.placements)
            assert is_placed_well or not books.has_answered(new), f"misplaced: {new}"
        if new.learned_ms and not (old and old.learned_ms == new.learned_ms):
            self._tally["audit", "learned from runs"] += 1
            times_ms = self._run_times_ms[new.tenant, dag.options.workflow, spec.kind]
            assert dag.options.learn and len(times_ms) >= 3, f"learned from too little: {new}"
            assert new.learned_ms <= max(max(times_ms) + 100, 1_000), f"learned what never happened: {new}"

    def _check_giving_way(self):
        """A task is put off for another DAG's only if it is a forecast's."""
        events = self._books.events
        busy = {event.subject for event in events if event.type in ("task.extended", "task.started")}
        for event in events:
            if event.type == "task.postponed" and busy and event.subject not in busy:
                self._tally["audit", "gave way"] += 1
                dag = self._books.stored("dag", event.subject)
                task = self._books.stored("task", f"{dag.id}/{json.loads(event.data)['task']}")
                assert dag.options.plan == "forecast" or task.spec.guaranteed, f"a promise gave way: {task}"

    def _check_dag(self, old, new, moving):
        head, tasks = self._books.head, self._tasks_of(new)
        self._tally["audit", "large dag"] += len(tasks) > 200
        seen = [task for task in tasks if task.ordinal < sum(new.counts.values())]
        assert Counter(task.state for task in seen) == new.counts, f"miscounted: {new}"
        assert len(seen) == len(tasks) or new.adding_until_ms or new.has_ended, f"added in part: {new}"
        assert old is None or old.fingerprint == new.fingerprint, f"another fingerprint: {new}"
        ends_ms = [task.window[1] for task in seen if task.window and task.finished_ms is None]
        # While its parent moves, its tasks follow it in later turns, and its timer waits.
        is_settled = not (new.has_ended or (new.within and new.within.parent in moving))
        assert not is_settled or new.window[1] >= max(ends_ms, default=0), f"ends before its tasks: {new}"
        if new.options.ttl_ms and is_settled:
            left_ms = new.lease_ms + head.paused_ms - head.time_ms
            assert 0 < left_ms <= new.options.ttl_ms, f"outlives its ttl: {new}"
        if old and old.has_ended:
            assert new.state == old.state, f"changed after its end: {old} became {new}"
        elif new.state == "succeeded":
            are_done = (
                t.state in _SATISFYING or (t.state == "failed" and t.spec.allow_failure) for t in seen
            )
            assert all(are_done) and not new.options.open, f"succeeded too soon: {new}"
        elif new.state == "failed":
            assert any(t.state == "failed" and not t.spec.allow_failure for t in seen), f"no cause: {new}"
            cut_off = [t for t in seen if t.spec.always_run and (t.state == "cancelled" or not t.finished_ms)]
            assert not cut_off, f"did not wait for {cut_off}"

    def _tasks_of(self, dag):
        rows = self._books.connection.execute("SELECT document FROM tasks WHERE dag = ?", (dag.id,))
        return [MAPPINGS["task"].decode(text) for (text,) in rows.fetchall()]


def _offered_room(records, now_ms):
    """Some tasks, each with its DAG, that must have started if there is room."""
    waiting = []
    for task in records["task"].values():
        dag = records["dag"][task.dag]
        has_needs = any(f"{task.dag}/{need}" in records["task"] for need in task.waits_for)
        is_due = max(task.not_before_ms, dag.options.start_ms or 0) <= now_ms
        if is_due and not (has_needs or task.begun):
            waiting.append((task, dag))
    for task, dag in waiting[:_TASKS_JUDGED]:
        if dag.max_parallel or dag.resume_ms or task.ordinal >= dag.size or not task.spec.holds_capacity:
            continue
        # Of those that have a window, only the first few are offered freed room at once.
        if task.window and (len(waiting) > 3 or task.lapses):
            continue
        if task.window and task.within and task.window[0] <= now_ms:  # timers pause while a parent moves
            continue
        if not ((task.queued or task.window) and _has_queue(records, task)):
            yield task, dag


def _has_queue(records, task):
    others = (one for one in records["task"].values() if one.dag != task.dag or task.window)
    waiters = (*records["reservation"].values(), *records.get("bank", {}).values(), *others)
    return any(one.scope == task.scope and one.waiter for one in waiters)


def _booked_ms(task, dag):
    if task.spec.guaranteed and (task.learned_ms or 0) <= task.spec.duration_ms:
        return task.spec.duration_ms
    return int((task.learned_ms or task.spec.duration_ms) * (1 + dag.options.margin))
