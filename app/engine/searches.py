"""Searches that pass a small budget leave the writer, and run in full on a snapshot.

A command's search is deferred: the command is undone, and decided again once the result is there. A search
that no command waits for runs in the background, and its last result serves meanwhile.
"""

import logging
from collections.abc import Callable, Container, Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from app.ledger.model import Gang, Window
from app.scheduler.proposal import Proposal
from app.scheduler.scored_ledger import Claims, Mark, ScoredLedger
from app.scheduler.steps import IN_FULL, ON_WRITER, StepBudget

Search = Callable[[ScoredLedger, StepBudget, Proposal | None], Proposal]
"""It is also given its last result, which it may be able to keep."""
Submit = Callable[[Callable[[], Proposal]], Future[Proposal]]
Key = tuple[str, str]
"""A reservation's id, and what is sought for it."""

logger = logging.getLogger(__name__)


class DeferredSearchError(Exception):
    """Raised inside a command, to have its search run off the writer."""

    def __init__(self, key: Hashable, search: Callable[[], Proposal]) -> None:
        self.key, self.search = key, search


@dataclass(slots=True)
class _Entry:
    gang: Gang
    window: Window
    claims: Claims
    firm_only: bool
    search: Search
    found: Proposal | None
    mark: Mark | None = None
    """The state of the ledger in which it was found; None if the search is yet to be run to its end."""
    is_hard: bool = False


class BackgroundSearches:
    """One pool's searches for what waits there. Each result is kept until something that it read changes."""

    def __init__(self, ledger: ScoredLedger) -> None:
        self._ledger = ledger
        self._entries: dict[Key, _Entry] = {}
        self._waiting: dict[Key, None] = {}
        self._running: tuple[Key, _Entry, Mark, Future[Proposal]] | None = None
        self._steps_left = self._kept = 0

    def renew_budget(self) -> None:
        """The searches of one walk down the queue share a budget on the writer."""
        self._steps_left = 3 * ON_WRITER

    def last(self, key: Key) -> Proposal | None:
        return self._entries[key].found if key in self._entries else None

    def is_unfinished(self, key: Key) -> bool:
        return key in self._entries and self._entries[key].mark is None

    def result(
        self,
        key: Key,
        gang: Gang,
        window: Window,
        claims: Claims,
        search: Search,
        *,
        seed: Proposal | None = None,
        firm_only: bool = False,
    ) -> Proposal | None:
        """What the search finds; or, while it runs in the background, its last result or else `seed`."""
        old = self._entries.get(key)
        if old and not (old.gang == gang and _is_as_long(old.window, window)):
            old = None
        if old and (old.claims, old.firm_only) == (claims, firm_only) and self._still_holds(old, window):
            old.mark = self._ledger.mark
            self._waiting.pop(key, None)
            return old.found
        before = (old and old.found) or seed
        entry = self._entries[key] = _Entry(gang, window, claims, firm_only, search, before)
        allowed = 0 if old and old.is_hard else min(self._steps_left, ON_WRITER) if before else ON_WRITER
        found = search(self._ledger.under(claims, firm_only=firm_only), steps := StepBudget(allowed), before)
        self._steps_left = max(self._steps_left - allowed + steps.left, 0)
        entry.is_hard = bool(old and old.is_hard) or (steps.is_spent and allowed == ON_WRITER)
        if steps.is_spent:
            self._waiting[key] = None
        else:
            entry.found, entry.mark = found, self._ledger.mark
            self._waiting.pop(key, None)
        return entry.found

    def forget_all_but(self, ids: Container[str]) -> None:
        if len(self._entries) > 2 * self._kept:
            self._entries = {key: entry for key, entry in self._entries.items() if key[0] in ids}
            self._kept = len(self._entries)

    def launch(self, submit: Submit) -> None:
        """Start the search that has waited longest, unless one is running."""
        while self._waiting and self._running is None:
            del self._waiting[key := next(iter(self._waiting))]
            if entry := self._entries.get(key):
                snapshot = self._ledger.under(entry.claims, firm_only=entry.firm_only).snapshot()
                job = partial(entry.search, snapshot, StepBudget(IN_FULL), entry.found)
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

    def _still_holds(self, entry: _Entry, window: Window) -> bool:
        """No room that the gang could use was freed, and none that it found was taken or has passed."""
        hold = entry.found.hold if entry.found and entry.found.has_start else None
        if entry.mark is None or window.start_ms < entry.window.start_ms:
            return False
        if hold and hold.window.start_ms < window.start_ms:
            return False
        return not self._ledger.changed_for(entry.mark, entry.gang, hold)


def _is_as_long(before: Window, after: Window) -> bool:
    """A waiting request's window moves with the time, and a booked one only loses its beginning."""
    return before.duration_ms == after.duration_ms or before.end_ms == after.end_ms
