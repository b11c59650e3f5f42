"""Finding one task of a live DAG its earliest window: along the nodes that it has, then in the whole pool."""

from contextlib import AbstractContextManager
from functools import partial

from msgspec.structs import replace

from app.engine.searches import Search
from app.ledger.arrays import Ints
from app.ledger.model import Hold, Window
from app.ledger.times import MINUTE, SECOND
from app.ledger.verifier import misplaced
from app.records.dags import Task
from app.scheduler import refusal
from app.scheduler.claims import Rank
from app.scheduler.earliest_room import earliest_room
from app.scheduler.placement import is_single, place
from app.scheduler.preemption import may_evict
from app.scheduler.proposal import Proposal
from app.scheduler.scored_ledger import Claims, ScoredLedger
from app.scheduler.sliding import Spans, first_clear, slide
from app.scheduler.steps import ON_WRITER, StepBudget
from app.service.dags.run import Run, longest_hold_ms

_STEPS_TO_LOOK = 300
_HOLDS_A_STEP = 8


class Finder:
    def __init__(self, run: Run, task: Task, claims: Claims | None = None) -> None:
        self._run, self._tx, self._task = run, run.tx, task
        self.claims = run.claims_on(task) if claims is None else claims
        self._ledger = run.tx.ledger(task.scope, self.claims)
        self._rank = Rank(task.priority, evicts=self._ledger.policy.auto_preempt)
        self.not_before_ms = max(run.not_before_ms(task), self._ledger.span.start_ms)

    def book(self, found: Proposal) -> bool:
        return found.hold is not None and self._run.book(self._task, found.hold, self.claims, found.victims)

    def is_in_order(self, window: Window) -> bool:
        """Whether the window follows those of the task's needs, and keeps to `max_parallel`."""
        at_limit = self._at_limit(window) if self._task.spec.duration_ms else []
        is_clear = first_clear(at_limit, window.start_ms, window.end_ms - window.start_ms) == window.start_ms
        return is_clear and self._run.table.needs_end_ms(self._task.ordinal) <= window.start_ms

    def earlier(self, *, only_now: bool = False) -> Proposal:
        """Room that starts before the task's present hold. It evicts only once the task could start."""
        task, not_before_ms = self._task, self.not_before_ms
        if task.window is None or not_before_ms >= task.window.start_ms:
            return Proposal()
        could_start = not_before_ms == self._tx.now_ms and not self._run.table.unmet[task.ordinal]
        last_start_ms = task.window.start_ms - 1
        if only_now and not may_evict(self._ledger, self._rank):  # victims' grace may put it off
            last_start_ms = not_before_ms
        # If its own window is far off, any node is as good.
        is_far_off = only_now and task.window.start_ms >= not_before_ms + task.booked_ms
        present = task.holding(task.window, () if is_far_off else task.placements)
        return self._earliest(present, last_start_ms, "earlier" if could_start else None, could_start)

    def now_on(self, columns: Ints) -> Proposal:
        """As `earlier`, for one member that must start now on one of these nodes, and evicts nothing."""
        task, ledger, now_ms = self._task, self._ledger, self._tx.now_ms
        if task.window is None or self.not_before_ms > now_ms:
            return Proposal()
        window = Window.lasting(now_ms, task.window.duration_ms)
        if not self.is_in_order(window):
            return Proposal()
        self._tx.steps_left -= 2 * _STEPS_TO_LOOK
        own = columns[columns == ledger.fleet.columns.get(task.placements[0].node)]
        stays = len(own) and task.window.start_ms < window.end_ms  # or any node is as good
        with _without_its_hold(ledger, task, window):
            hold = place(ledger, task.gang, window, own) if stays else None
            return Proposal(hold or place(ledger, task.gang, window, columns))

    def anew(self, purpose: str | None = "anew") -> Proposal:
        """Room for a task that has none. What it has just lost comes first, if that still fits.

        With no purpose the command waits for a long search. Otherwise that goes on in the background.
        """
        task, tx, lost = self._task, self._tx, self._run.unscheduled.get(self._task.ordinal)
        if lost and lost.window.duration_ms == task.booked_ms and lost.window[0] >= self.not_before_ms:
            is_inside = self._ledger.spans(lost.window)  # its parent may have moved since
            if is_inside and self._slide(lost, lost.window):
                return Proposal(lost)
        length_ms = self._length_ms()
        wanted = Window.lasting(self.not_before_ms, length_ms)
        last_start_ms = min(tx.horizon_ms, self._ledger.span.end_ms) - length_ms
        if self.not_before_ms > last_start_ms or self._is_over_budget(wanted):
            return Proposal()
        return self._earliest(task.holding(wanted, lost.placements if lost else ()), last_start_ms, purpose)

    def _earliest(
        self, like: Hold, last_start_ms: int, purpose: str | None, matters: bool = True
    ) -> Proposal:
        """A move that starts nothing does not matter enough for an eviction, or for a long search."""
        tx, task, length_ms = self._tx, self._task, like.window.end_ms - like.window.start_ms
        within = Window(self.not_before_ms, last_start_ms + length_ms)
        slid = self._slide(like, within)
        if not task.spec.holds_capacity or (slid and slid.window.start_ms == within.start_ms):
            return Proposal(slid)
        within = Window(within.start_ms, slid.window.end_ms - 1) if slid else within
        tx.steps_left -= _STEPS_TO_LOOK + len(self._ledger.holds) // _HOLDS_A_STEP
        at_limit = self._at_limit(within)
        run = partial(_search, task, self._rank if matters else None, within, length_ms, at_limit)
        if not matters:
            found = run(self._ledger, StepBudget(ON_WRITER))
        else:
            reads = [ends_ms.tobytes() for _, ends_ms in at_limit], (task.window or slid) and within.end_ms
            window, borrowing = Window.lasting(within.start_ms, length_ms), self._ledger.book.borrowing()
            search = Search(task.gang, run, self.claims, window=window, reads=(reads, borrowing))
            found = self._in_full(search._replace(question=task.spec.id), purpose, within)
        return found if found.hold else found._replace(hold=slid)

    def _in_full(self, search: Search, purpose: str | None, within: Window) -> Proposal:
        """The answer may come from off the writer, and so have been found some time ago."""
        task = self._task
        if purpose:
            key, searches = (task.owner, purpose), self._tx.pool(task.scope).searches
            search = search._replace(purpose=key, previous=searches.last(key, search.gang, search.window))
        found = self._tx.search(task.scope, search).retimed(search.window)
        if found.hold is None or (is_single(search.gang) and not found.is_unfinished):
            return found
        if found.victims and found.hold.window.end_ms <= within.end_ms:
            return found
        slid = self._slide(found.hold, within)
        return found._replace(hold=slid, is_unfinished=slid is None)

    def _slide(self, hold: Hold, within: Window) -> Hold | None:
        """The hold on the nodes that it has, at the earliest time inside a span at which it fits."""
        task, ledger = self._task, self._ledger
        if task.spec.holds_capacity and not hold.placements:
            return None
        self._tx.steps_left -= _STEPS_TO_LOOK
        if not task.spec.duration_ms:
            return replace(hold, window=Window(within.start_ms, within.start_ms))
        if task.spec.holds_capacity and misplaced(ledger, task.gang, hold.placements):
            return None
        with _without_its_hold(ledger, task, within):
            return slide(ledger, hold, within, self._at_limit(within))

    def _is_over_budget(self, window: Window) -> bool:
        """Then it waits, and says why, rather than take room in the next period."""
        task, ledger = self._task, self._tx.ledger(self._task.scope)
        has_budget = task.spec.holds_capacity and any(one.is_budget for one in ledger.accounts(task.gang))
        return has_budget and refusal.over_budget(ledger, task.gang, window) is not None

    def _length_ms(self) -> int:
        """A short task that nobody starts is offered for ever longer, or it would keep the writer busy.

        One that found no room asks only for what it needs.
        """
        task = self._task
        if task.waiting_for or not (task.booked_ms and task.lapses):
            return task.booked_ms
        longest_ms = min(longest_hold_ms(self._tx, self._run.dag.options), MINUTE)
        return max(task.booked_ms, min(SECOND << min(task.lapses - 1, 6), longest_ms))

    def _at_limit(self, within: Window) -> list[Spans]:
        if not (limit := self._run.dag.max_parallel):
            return []
        self._tx.steps_left -= len(self._run.tasks) // _HOLDS_A_STEP
        return [self._run.table.at_limit(self._task.ordinal, within, limit)]


def _without_its_hold(ledger: ScoredLedger, task: Task, within: Window) -> AbstractContextManager[None]:
    """A budget counts it wherever it lies."""
    is_in_the_way = task.window and (task.window.start_ms < within.end_ms or ledger.accounts(task.gang))
    return ledger.simulate({task.owner: None} if is_in_the_way else {})


def _search(
    task: Task,
    rank: Rank | None,
    within: Window,
    length_ms: int,
    avoiding: list[Spans],
    ledger: ScoredLedger,
    steps: StepBudget,
) -> Proposal:
    with _without_its_hold(ledger, task, within):
        return earliest_room(ledger, task.gang, within, length_ms, steps, rank, avoiding)
