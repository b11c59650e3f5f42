"""Room for a request with `min_count`, `min_duration` or `alternatives`. The searches are safe on any thread.

The minimum is sought as any other request is, and only then stretched into free room. A proposal keeps the
minimum's window, since time may pass before it is taken; `accept` then lengthens it.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

from msgspec.structs import replace

from app.engine.searches import Search
from app.engine.transaction import Transaction
from app.errors import NoRoomError, RejectedHoldError
from app.ledger import verifier
from app.ledger.model import Hold, Window
from app.ledger.times import DAY, FOREVER
from app.records.base import Booking
from app.records.requests import CountRange, DurationRange, Request
from app.records.reservations import Reservation
from app.scheduler import refusal
from app.scheduler.choices import BindingClaims, Choice
from app.scheduler.placement import place
from app.scheduler.preemption import is_affordable, is_entitled, may_lose
from app.scheduler.proposal import NEWCOMER, Proposal, fitting
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import StepBudget
from app.scheduler.stretching import free_until, longest, most_members
from app.service.reservations import eviction, search


class Options(NamedTuple):
    """A request as it stands at one start. Its searches take a ledger under the `lasting` claims."""

    request: Request
    choices: Sequence[Choice]
    claims: BindingClaims
    horizon_ms: int
    evicts: bool = True
    claim: Proposal | None = None
    """Its own, if that is due. It may begin a moment ago."""

    def propose(self, ledger: ScoredLedger, steps: StepBudget) -> Proposal:
        """For a new request: a hold or a refusal, or neither if it is to wait."""
        if (found := self._first_that_fits(ledger, steps)).hold:
            return self._stretched(found, ledger, steps)
        outcomes = []
        for choice in self.choices:
            with self.claims.applied(ledger, choice.window, steps):
                found = search.propose(self._plain(choice), choice.window, self.horizon_ms, ledger, steps)
            outcomes.append(found._replace(alternative=choice.alternative))
            if found.hold and found.hold.window.start_ms == choice.window.start_ms:
                break
        found = min(outcomes, key=self._preference)
        if found.refusal and self.request.alternatives:
            return found._replace(refusal=_of_alternative(found.refusal, found.alternative))
        if found.claim:
            return found._replace(claim=found.claim._replace(alternative=found.alternative))
        return self._stretched(found, ledger, steps)

    def seek(self, tx: Transaction, seeker: Booking, purpose: str) -> Proposal:
        """For one that waits or has lost its room: a hold from now, as if it held nothing."""
        owner, scope = seeker.owner, seeker.scope
        gang, window = self.request.all_groups, self.choices[0].window
        claimed = self.claim.hold if self.claim else None

        def run(ledger: ScoredLedger, steps: StepBudget) -> Proposal:
            with ledger.simulate({owner: None}):
                return self._start(ledger, steps)

        def recheck(found: Proposal, ledger: ScoredLedger) -> Proposal | None:
            with ledger.simulate({owner: None}):
                if not (claimed and found.hold and found.hold.window.start_ms == claimed.window.start_ms):
                    found = self.refreshed(found, ledger)
                return found if self.is_sound(found, ledger) else None

        key, claims, reads = (owner, purpose), self.claims.lasting, tx.ledger(scope).book.borrowing()
        return tx.search(scope, Search(gang, run, claims, key, window, reads=reads, recheck=recheck))

    def refreshed(self, found: Proposal, ledger: ScoredLedger) -> Proposal:
        """After a search off the writer: from the present start, and less the members that no longer fit."""
        if window := self._window_of(found):
            found = found.retimed(window)
        counts = self.request.count_range
        if found.hold is None or counts is None:
            return found
        members = found.hold.placements
        if verifier.misplaced(ledger, self.request.gang.resized(len(members)), members):
            return found
        with ledger.simulate(dict.fromkeys([*found.victims, *self.claims.waived(found.hold.window)])):
            short = set(verifier.nodes_over_capacity(ledger, NEWCOMER, found.hold))
        kept = tuple(member for member in members if member.node not in short)[: counts.most]
        return (
            found._replace(hold=replace(found.hold, placements=kept)) if len(kept) >= counts.least else found
        )

    def accept(self, tx: Transaction, reservation: Reservation, found: Proposal) -> tuple[Reservation, Hold]:
        """Give the victims notice. Returns the reservation as it is to be booked, and its hold in full."""
        hold = cast(Hold, found.hold)
        gang = self.request.gang_of(hold, found.alternative)
        if self._window_of(found) is None:
            raise RejectedHoldError("its alternative can no longer end in time")
        if broken := verifier.misplaced(tx.ledger(reservation.scope), gang, hold.placements):
            raise RejectedHoldError(broken)  # a node has changed or gone since the search
        reservation = eviction.evict_for(tx, reservation, found, self.claims.on(hold.window))
        start_ms, ends_ms = hold.window.start_ms, [hold.window.end_ms]
        for wanted in self._longest_windows(hold):
            ledger = tx.ledger(reservation.scope, self.claims.on(wanted))
            with ledger.simulate({reservation.owner: None}):
                end_ms = free_until(ledger, hold, wanted.end_ms)
            ends_ms.append(end_ms if end_ms == FOREVER else min(end_ms, self.horizon_ms))
        hold = replace(hold, window=Window(start_ms, max(ends_ms)))
        request = replace(reservation.request, gang=gang, duration_ms=hold.window.duration_ms)
        return replace(
            reservation, request=request, alternative=found.alternative if request.alternatives else None
        ), hold

    def is_sound(self, found: Proposal, ledger: ScoredLedger) -> bool:
        """Whether its hold ends in time, and would pass the verifier once its victims had gone."""
        if not (found.hold and self._window_of(found)) or found.hold.window.end_ms > self.request.ends_by_ms:
            return False
        rank, span = self.request.rank(ledger.policy), Window(ledger.now_ms, found.hold.window.end_ms)
        if not is_entitled(ledger, rank, found.victims, span):
            return False
        if found.victims and not is_affordable(ledger, found.hold):
            return False
        start_ms = found.hold.window.start_ms
        if not all(may_lose(ledger, victim, start_ms) for victim in found.victims if victim in ledger.holds):
            return False  # one has begun since the search, and is now owed its grace
        with ledger.simulate(dict.fromkeys([*found.victims, *self.claims.waived(found.hold.window)])):
            return (
                fitting(ledger, self.request.gang_of(found.hold, found.alternative), found.hold) is not None
            )

    def _window_of(self, found: Proposal) -> Window | None:
        """None if it has become too late for its alternative since the search."""
        return next((one.window for one in self.choices if one.alternative == found.alternative), None)

    def _start(self, ledger: ScoredLedger, steps: StepBudget) -> Proposal:
        found = self._first_that_fits(ledger, steps)
        if not found.hold and self.claim and self.is_sound(self.claim, ledger):
            found = self.claim
        for choice in self.choices if self.evicts and ledger.preemptible else ():
            if found.hold:
                break
            with self.claims.applied(ledger, choice.window, steps):
                found = search.evict(ledger, self._plain(choice), choice.window, steps)
            found = found._replace(alternative=choice.alternative)
        return self._stretched(found, ledger, steps)

    def _first_that_fits(self, ledger: ScoredLedger, steps: StepBudget) -> Proposal:
        for alternative, gang, window in self.choices:
            with self.claims.applied(ledger, window, steps):
                if ledger.spans(window) and (hold := place(ledger, gang, window, steps=steps)):
                    return Proposal(hold, alternative=alternative)
        return Proposal()

    def _plain(self, choice: Choice) -> Request:
        """The request for just this. Its `end` is for alternatives with no length of their own."""
        end_ms = self.request.end_ms if self.request.end_ms == choice.window.end_ms else None
        return replace(self.request, gang=choice.gang, duration_ms=choice.window.duration_ms, end_ms=end_ms)

    def _preference(self, found: Proposal) -> tuple[object, ...]:
        """The first start; or else a wait, a hold that ends too late, and the refusal with the most hope."""
        if hold := found.hold:
            if hold.window.end_ms > self.request.ends_by_ms:
                return 2, hold.window.end_ms
            return 0, hold.window.start_ms, bool(found.victims)
        if found.refusal is None:
            return (1,)
        facts = found.refusal.facts
        is_hopeless = found.refusal.code == "unsatisfiable"
        return 3, is_hopeless, bool(facts.get("above_limit")), facts["earliest_start"] or "never"

    def _stretched(self, found: Proposal, ledger: ScoredLedger, steps: StepBudget) -> Proposal:
        """The victims' room is free by then, but nobody more is evicted."""
        hold, gang, counts = found.hold, self.request.gang, self.request.count_range
        if hold is None or self.request.alternatives:
            return found
        with ledger.simulate(dict.fromkeys(found.victims)):
            if counts:
                with self.claims.applied(ledger, hold.window, steps):
                    return found._replace(hold=most_members(ledger, gang, hold, counts.most, steps))
            for wanted in self._longest_windows(hold):
                with self.claims.applied(ledger, wanted, steps):
                    longer = longest(ledger, gang, hold, wanted.end_ms, steps)
                if self.claims.on(longer.window) == self.claims.on(wanted):
                    return found._replace(hold=replace(longer, window=hold.window))
        return found

    def _longest_windows(self, hold: Hold) -> list[Window]:
        """All that it wants and then, as fewer claims bind such work, a day."""
        lengths, (start_ms, end_ms) = self.request.duration_range, hold.window
        if lengths is None:
            return []
        wanted_ms = min(Window.lasting(start_ms, lengths.most_ms).end_ms, self.request.ends_by_ms)
        ends_ms = dict.fromkeys((wanted_ms, min(wanted_ms, start_ms + DAY)))
        return [Window(start_ms, later_ms) for later_ms in ends_ms if later_ms > end_ms]


def for_new(tx: Transaction, request: Request, start_ms: int) -> Options:
    claims = BindingClaims.of(
        lambda duration_ms: tx.claims_on(request, Window.lasting(start_ms, duration_ms))
    )
    return Options(request, request.choices(start_ms), claims, tx.horizon_ms)


def as_booked(tx: Transaction, reservation: Reservation, window: Window) -> Options:
    """For one that lost its room: all that it was promised, up to the same end."""
    request = replace(
        reservation.request,
        end_ms=window.end_ms,
        deadline_ms=None,
        count_range=None,
        duration_range=None,
        alternatives=(),
    )
    return Options(request, [Choice(0, request.gang, window)], BindingClaims(), tx.horizon_ms)


def reduced(tx: Transaction, reservation: Reservation) -> Options | None:
    """For one that lacks room at its start: no more than it was promised, or another alternative."""
    request, window = reservation.request, reservation.window
    if window is None or window.start_ms > tx.now_ms:
        return None
    if counts := request.count_range:
        counts = CountRange(counts.least, request.gang.members)
        request = replace(request, gang=request.gang.resized(counts.least), count_range=counts)
    if lengths := request.duration_range:
        request = replace(request, duration_range=DurationRange(lengths.least_ms, end_ms=window.end_ms))
        ways = [Choice(0, request.gang, Window.lasting(tx.now_ms, lengths.least_ms))]
    else:
        ways = request.choices(window.start_ms) if request.alternatives else [Choice(0, request.gang, window)]
    choices = [
        way._replace(window=Window(tx.now_ms, way.window.end_ms))
        for way in ways
        if way.window.end_ms > tx.now_ms
    ]
    return (
        Options(request, choices, BindingClaims(), tx.horizon_ms, evicts=False)
        if choices and request.is_flexible
        else None
    )


def unsatisfiable(ledger: ScoredLedger, request: Request, steps: StepBudget) -> NoRoomError | None:
    """The refusal of a request that is proven too large in every way in which it can be met."""
    errors = []
    for choice in request.choices(ledger.now_ms):
        if (error := refusal.unsatisfiable(ledger, choice.gang, steps=steps)) is None:
            return None
        errors.append(_of_alternative(error, choice.alternative) if request.alternatives else error)
    return errors[0]


def _of_alternative(error: NoRoomError, alternative: int) -> NoRoomError:
    return error.about(
        f"No alternative can be booked; for alternative {alternative}", alternative=alternative
    )
