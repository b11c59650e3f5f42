"""Where a search runs. One that passes a small budget leaves the writer, and runs in full on a snapshot.

A command's search is deferred: the command is undone, and decided again once the result is there. A waiter's
search runs in the background, and its last result serves meanwhile.
"""

import logging
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from app.ledger.ledger import Owner
from app.ledger.model import Gang, Window
from app.ledger.times import DAY
from app.scheduler.proposal import Proposal
from app.scheduler.scored_ledger import NO_CLAIMS, Claims, Mark, ScoredLedger
from app.scheduler.steps import IN_FULL, ON_WRITER, StepBudget

Submit = Callable[[Callable[[], Proposal]], Future[Proposal]]
Purpose = tuple[Owner, str]
"""A waiter, and what is sought for it."""
Recheck = Callable[[Proposal, ScoredLedger], Proposal | None]
"""What was found some time ago, brought up to date, or None if it no longer fits. Safe on any thread."""

_MOST_EARLIER = 3
_UNFINISHED = Proposal(is_unfinished=True)

logger = logging.getLogger(__name__)


class Search(NamedTuple):
    """Its answer is a hold, a refusal or no room, or else `is_unfinished`."""

    gang: Gang
    run: Callable[[ScoredLedger, StepBudget], Proposal]
    """It may run on any thread."""
    claims: Claims = NO_CLAIMS
    purpose: Purpose | None = None
    """For a waiter. Without it, the command waits for the answer."""
    window: Window = Window(0)
    previous: Proposal | None = None
    """What stands in while it is unfinished."""
    firm_only: bool = False
    """Whether it sees the pool as if nothing preemptible ran."""
    reads: object = None
    """Anything but freed room on which its answer depends."""
    recheck: Recheck | None = None
    """For a waiter that books what is found."""
    question: Hashable = None
    """What besides the gang is asked. A command that is decided again may ask for other things."""


def search_at_once(search: Callable[[], Proposal]) -> Future[Proposal]:
    future: Future[Proposal] = Future()
    future.set_result(search())
    return future


class DeferredSearchError(Exception):
    """Raised inside a command, to have its search run off the writer."""

    def __init__(self, key: Hashable, search: Callable[[], Proposal]) -> None:
        self.key, self.search = key, search


class CommandSearches:
    """One command's searches. `finished` has what those that left the writer have found so far."""

    def __init__(self, finished: Mapping[Hashable, Proposal]) -> None:
        self._finished = finished
        self._asked: list[Hashable] = []

    def result(self, ledger: ScoredLedger, search: Search) -> Proposal:
        self._asked.append(asked := (search.gang, search.question))
        if self._finished and (key := (asked, self._asked.count(asked))) in self._finished:
            return self._finished[key]
        found = search.run(ledger, steps := StepBudget(ON_WRITER))
        if steps.is_spent:
            key = (asked, self._asked.count(asked))
            raise DeferredSearchError(key, partial(search.run, ledger.snapshot(), StepBudget(IN_FULL)))
        return found


@dataclass(slots=True)
class _Entry:
    search: Search
    found: Proposal | None
    mark: Mark | None = None
    """The state of the ledger in which it was found; None if the search is yet to be run to its end."""
    is_hard: bool = False
    earlier: tuple["_Entry", ...] = ()
    """Of a hard one. A walk may ask under several sets of claims in turn, and must not begin each anew."""


class BackgroundSearches:
    """One pool's searches for what waits there. Each result is kept until something that it read changes."""

    def __init__(self, ledger: ScoredLedger) -> None:
        self._ledger = ledger
        self._entries: dict[Purpose, _Entry] = {}
        self._waiting: dict[Purpose, None] = {}
        self._running: tuple[Purpose, _Entry, Mark, Future[Proposal]] | None = None
        self._steps_left = self._kept = 0
        self.spent = 0
        """All the steps that they have taken on the writer."""

    def renew_budget(self) -> None:
        """The searches of one walk down the queue share a budget on the writer."""
        self._steps_left = 3 * ON_WRITER

    def last(
        self, purpose: Purpose, gang: Gang | None = None, window: Window | None = None
    ) -> Proposal | None:
        """What was last found, if it was for this gang and as long a window."""
        old = self._entries.get(purpose)
        return old.found if old and (not (gang and window) or self._is_for(old, gang, window)) else None

    def result(self, purpose: Purpose, search: Search, *, is_shared: bool = False) -> Proposal:
        """With `is_shared`, it is one of the many in a walk down the queue."""
        old = self._entries.get(purpose)
        if old and not self._is_for(old, search.gang, search.window):
            old = None
        finished = [one for one in (old, *old.earlier) if one.mark] if old else []
        for one in finished:
            found = one.found if self._still_holds(one, search) else None
            if found and found.hold and search.recheck:
                found = search.recheck(found, self._ledger.under(search.claims))
            if found:
                one.mark = self._ledger.mark
                if one is old:
                    self._waiting.pop(purpose, None)
                return found
        earlier = tuple(replace(one, earlier=()) for one in finished[:_MOST_EARLIER] if one.is_hard)
        entry = self._entries[purpose] = _Entry(search, search.previous, earlier=earlier)
        allowed = min(self._steps_left, ON_WRITER) if is_shared and search.previous else ON_WRITER
        allowed = 0 if old and old.is_hard else allowed
        ledger = self._ledger.under(search.claims, firm_only=search.firm_only)
        found = search.run(ledger, steps := StepBudget(allowed))
        self._steps_left = max(self._steps_left - allowed + steps.left, 0)
        self.spent += allowed - steps.left
        entry.is_hard = bool(old and old.is_hard) or (steps.is_spent and allowed == ON_WRITER)
        if steps.is_spent:
            self._waiting[purpose] = None
            return (search.previous or Proposal())._replace(is_unfinished=True)
        entry.found, entry.mark = found, self._ledger.mark
        self._waiting.pop(purpose, None)
        return found

    def rechecked(self, purpose: Purpose, search: Search, recheck: Recheck) -> Proposal:
        """As `result`, with a hold only if that fits now. The last one found is kept while it does."""
        previous = self.last(purpose, search.gang, search.window)

        def run(ledger: ScoredLedger, steps: StepBudget) -> Proposal:
            if previous and previous.hold and (kept := recheck(previous, ledger)):
                return kept
            found = search.run(ledger, steps)
            return (recheck(found, ledger) or _UNFINISHED) if found.hold else found

        found = self.result(purpose, search._replace(run=run, previous=previous))
        return _UNFINISHED if found.is_unfinished else found

    def forget_all_but(self, is_live: Callable[[Owner], object]) -> None:
        if len(self._entries) > 2 * self._kept:
            self._entries = {key: entry for key, entry in self._entries.items() if is_live(key[0])}
            self._kept = len(self._entries)

    def launch(self, submit: Submit, is_live: Callable[[Owner], object]) -> None:
        """Start the search that has waited longest, unless one is running."""
        while self._waiting and self._running is None:
            del self._waiting[key := next(iter(self._waiting))]
            if is_live(key[0]) and (entry := self._entries.get(key)):
                ledger = self._ledger.under(entry.search.claims, firm_only=entry.search.firm_only)
                job = partial(entry.search.run, ledger.snapshot(), StepBudget(IN_FULL))
                self._running = key, entry, self._ledger.mark, submit(job)

    @property
    def is_running(self) -> bool:
        return self._running is not None

    @property
    def has_finished(self) -> bool:
        return self._running is not None and self._running[3].done()

    def collect(self) -> None:
        """Take in the search that has finished."""
        if self._running is not None:
            (key, entry, mark, future), self._running = self._running, None
            if error := future.exception():
                logger.error("A background search failed", exc_info=error)
            entry.found, entry.mark, self._entries[key] = (
                Proposal() if error else future.result(),
                mark,
                entry,
            )

    def _still_holds(self, entry: _Entry, search: Search) -> bool:
        """No room that the gang could use was freed, and none that it found was taken or has passed."""
        old, start_ms = entry.search, search.window.start_ms
        hold = entry.found.hold if entry.found and entry.found.has_start else None
        if (old.claims, old.firm_only, old.reads) != (search.claims, search.firm_only, search.reads):
            return False
        if self._was_moved(old.window, search.window):
            return False
        if start_ms // DAY != old.window.start_ms // DAY:
            return False  # a budget's period may have begun
        if entry.mark is None or (hold and max(hold.window.start_ms, old.window.start_ms) < start_ms):
            return False
        return not self._ledger.changed_for(entry.mark, old.gang, hold)

    def _is_for(self, entry: _Entry, gang: Gang, window: Window) -> bool:
        """A waiting request's window moves with the time, and a booked one only loses its beginning."""
        old = entry.search
        if old.gang != gang or (old.recheck and self._was_moved(old.window, window)):
            return False
        keeps_end = old.recheck is not None and old.window.end_ms == window.end_ms
        return keeps_end or old.window.duration_ms == window.duration_ms

    def _was_moved(self, old: Window, new: Window) -> bool:
        """Other than with the time."""
        return not old.start_ms <= new.start_ms <= max(old.start_ms, self._ledger.now_ms)
