"""No no is needless: what fits is booked, no claim is overtaken, and no victim loses room that nobody needs.

The claims behind a head are not stored, so a request that one of them may bind is not judged.
"""

from itertools import combinations
from typing import NamedTuple

from msgspec.structs import replace

from app.ledger.times import DAY, FOREVER
from app.records.requests import Request
from tests.simulation.auditor import borrowing, cards, forms
from tests.simulation.auditor.capacity import holds
from tests.simulation.auditor.fitting import as_booked, surely_fits
from tests.simulation.auditor.spending import budgets_on, period_at

_FOR_ROOM = ("insufficient_capacity", "unsatisfiable", "quota_exceeded", "budget_exceeded")
_WAITING_JUDGED = 12


class Expectation(NamedTuple):
    request: Request
    now_ms: int
    best: forms.Way | None
    """The best way of meeting it that surely fits."""
    fits_one_rack: bool
    claims: dict
    """Those that bind it and have a start, as bookings."""
    live: dict
    """The reservations before it."""
    all_claims: dict | None
    """Every claim that binds it; None if one that is not stored may."""


class Fairness:
    def __init__(self, books, capacity, tally):
        self._books, self._capacity, self._tally = books, capacity, tally

    def check_at_rest(self, now_ms):
        for queued in self._queue()[-_WAITING_JUDGED:]:
            self._check_waiting(queued, now_ms)
        for head in self._queue():
            if head.claim and not head.start_unknown:
                self._check_claim(head, now_ms)
        for reservation in self._books.live["reservation"].values():
            if reservation.preempt_at_ms and holds(reservation) and not reservation.degraded:
                self._check_needed(reservation, now_ms)

    def expect(self, request, now_ms):
        """What must be true of the answer, if the request is the next command."""
        if (
            request.pool not in self._books.live["pool"]
            or request.gang.tenant not in self._books.live["tenant"]
            or any(group.demand.every_node for way in request.alternatives for group in way.groups)
        ):
            return None

        def fits(way):
            return self._fits(way.request, way.window, now_ms)

        best = forms.best_way(self._books, request, max(request.start_ms or 0, now_ms), fits)
        together = best and forms.in_one_rack(best)
        heads = [head for head in self._binding(request, now_ms) if not head.start_unknown]
        if request.when_full == "queue":  # its tenant's turn, or its size, may put it before its equals
            heads = [head for head in heads if head.priority > request.priority]
        claims = {at: claim for at, claim in _as_claims(heads).items() if self._is_clear(at, claim, now_ms)}
        return Expectation(
            request,
            now_ms,
            best,
            bool(together and fits(together)),
            claims,
            dict(self._books.live["reservation"]),
            None if self._is_behind_followers(request) else _as_claims(self._binding(request, now_ms)),
        )

    def check_answer(self, expected, booked, error):
        request, now_ms = expected.request, expected.now_ms
        if expected.best:
            self._tally["audit", "what fits is booked"] += 1
            assert getattr(error, "code", None) not in _FOR_ROOM, (
                f"refused though it fits: {request}: {error}"
            )
        if error:
            return
        forms.check_as_asked(self._books, request, booked)
        if expected.best:
            self._check_best(expected, booked)
        at = ("reservation", booked.id)
        own = {booked.id, *(victim.id for victim in booked.evicts)}
        # The scheduling pass that followed the command may have changed other bookings, or evicted this one.
        before_the_pass = {
            key: old
            for key, (kind, old, _) in self._books.changes.items()
            if kind in ("reservation", "task") and key[1] not in own
        }
        evicted = {("reservation", victim.id): None for victim in booked.evicts}  # the pass may reprieve them
        with self._capacity.supposing(before_the_pass | {at: booked}):
            for key, claim in expected.claims.items() if booked.window else ():
                self._tally["audit", "claim binds"] += 1
                with self._capacity.supposing({key: claim} | evicted):
                    excess = self._capacity.excess(key, now_ms, only_with=at)
                assert not excess, f"overtaken: {key} by {booked}: {excess}"
            if booked.window and not (booked.evicts or self._queue()):
                self._check_islands(booked, now_ms)
            others = [one for key, one in (self._held() | before_the_pass).items() if key != at and one]
            for victim in booked.evicts:
                self._check_evicted(expected.live[victim.id], booked, others, expected)
        if booked.window:
            passed = borrowing.past_limit(self._books, booked, others, now_ms)
            assert not passed, f"borrowed past the limit of {passed}: {booked}"
        if booked.evicts and not self._evicts(request):
            self._check_borrowed(booked, [one for one in others if one.key not in own], expected)

    def _check_borrowed(self, booked, others, expected):
        """Unasked, it evicts only borrowers, and no more of them than were borrowing."""
        self._tally["audit", "victim was borrowing"] += 1
        victims = [expected.live[victim.id] for victim in booked.evicts]

        def borrows(one, beside):
            return borrowing.borrows(self._books, one, others + beside, expected.now_ms)

        while victims:
            last = next((one for one in victims if borrows(one, [v for v in victims if v is not one])), None)
            assert last and not booked.gang.preemptible, f"evicted unasked: {victims} for {booked}"
            victims.remove(last)

    def _check_best(self, expected, booked):
        forms.check_no_worse(booked, expected.best)
        assert not booked.evicts, f"evicted needlessly for {booked}"
        for form in ("count_range", "duration_range", "alternatives"):
            self._tally["audit", f"best of {form}"] += bool(getattr(booked.request, form))
        if expected.fits_one_rack and (booked.gang, booked.window) == (
            expected.best.request.gang,
            expected.best.window,
        ):
            self._tally["audit", "near is one rack"] += 1
            racks = {self._books.nodes[member.node].labels["rack"] for member in booked.placements}
            assert len(racks) == 1, f"one rack has room: {booked}"

    def _check_islands(self, booked, now_ms):
        """A lone member's cards span islands only if no island of its node has enough that are free."""
        member, *others = booked.placements
        node, demand = self._books.nodes[member.node], booked.gang.groups[0].demand
        if others or member.exclusive or demand.gpus_same or len(member.cards) < 2 or not node.cards:
            return
        self._tally["audit", "one island if it can"] += 1
        at = ("reservation", booked.id)
        for chosen in combinations(cards.offered(node, demand), len(member.cards)):
            if (
                len(cards.domains(node, chosen, "island"))
                == 1
                < len(cards.domains(node, member.cards, "island"))
            ):
                moved = replace(booked, placements=(replace(member, cards=chosen),))
                assert not self._is_clear(at, moved, now_ms), f"one island has room: {booked}"

    def _check_waiting(self, queued, now_ms):
        waiter = queued.waiter
        if queued.KIND == "task" and (queued.lapses or self._books.live["dag"][queued.dag].max_parallel):
            return  # it may want a longer window than it states, or wait for its DAG's own limit
        self._tally["audit", f"{queued.KIND} waits in the queue for a reason"] += 1
        for way in forms.least_ways(waiter.request, max(waiter.not_before_ms or 0, now_ms), is_stored=True):
            if not self._spans_periods(way):
                assert not self._fits(way.request, way.window, now_ms, queued.owner), (
                    f"left waiting: {queued}"
                )

    def _spans_periods(self, way):
        """Its charge to this period shrinks as time passes, but one short of budget waits for the next."""
        tenants, (start_ms, end_ms) = self._books.lineage(way.request.gang.tenant), way.window
        periods = {one.budget_period for one in tenants if one.budgets.get(way.request.pool)}
        return any(period_at(period, start_ms)[1] < end_ms < FOREVER for period in periods)

    def _check_claim(self, head, now_ms):
        ((at, claim),) = _as_claims([head]).items()
        if not self._evicts(head.waiter.request):
            self._tally["audit", "claim is free"] += 1
            assert self._is_clear(at, claim, now_ms), f"overtaken: {head}"

    def _check_needed(self, victim, now_ms):
        at = ("reservation", victim.id)
        self._tally["audit", "victim is needed"] += 1
        longer = replace(victim, preempt_at_ms=victim.preempt_at_ms + 1)
        others = [one for key, one in self._held().items() if key != at]
        with self._capacity.supposing({at: longer}):
            is_needed = self._capacity.excess(at, victim.preempt_at_ms)
        is_needed = is_needed or borrowing.past_limit(self._books, longer, others, victim.preempt_at_ms)
        nodes = [member.node for member in victim.placements]
        is_sound = all(
            self._books.nodes[n].state == "ready" and not self._capacity.holds_absent_cards(n) for n in nodes
        )
        frees_budget = any(budgets_on(self._books, victim))
        assert is_needed or frees_budget or not is_sound, f"evicted early or needlessly: {victim}"

    def _check_evicted(self, victim, evictor, others, expected):
        """With the victim back, the evicting booking would lack room, lie in a claim or borrow too much."""
        at = ("reservation", victim.id)
        self._tally["audit", "victim is needed"] += 1
        with self._capacity.supposing({at: victim} | (expected.all_claims or {})):
            is_needed = self._capacity.excess(evictor.owner, expected.now_ms)
        beside = [victim, *(one for one in others if one.owner != at)]
        is_needed = is_needed or borrowing.past_limit(self._books, evictor, beside, expected.now_ms)
        nodes = [member.node for member in victim.placements]
        is_claimed = expected.all_claims is None
        frees_budget = any(budgets_on(self._books, victim))
        is_excused = is_claimed or frees_budget or any(map(self._capacity.holds_absent_cards, nodes))
        assert is_needed or is_excused, f"evicted early or needlessly: {victim}"

    def _is_clear(self, at, claim, now_ms):
        with self._capacity.supposing({at: claim}):
            return not self._capacity.excess(at, now_ms)

    def _fits(self, request, window, now_ms, own=None):
        if self._is_behind_followers(request):
            return False
        with self._capacity.supposing(
            _as_claims(h for h in self._binding(request, now_ms) if h.owner != own)
        ):
            return surely_fits(self._books, self._capacity, request, window, now_ms)

    def _is_behind_followers(self, request):
        return any(
            one.pool == request.pool and one.claim is None and one.priority > request.priority
            for one in self._queue()
        )

    def _binding(self, request, now_ms):
        """The heads whose claims bind the request."""
        is_long = request.duration_ms is None or request.duration_ms > DAY

        def gives_way(head):
            (claim,) = _as_claims([head]).values()
            may_be_evicted = self._evicts(request) or borrowing.borrows(
                self._books, claim, self._held().values(), now_ms
            )
            return claim.gang.preemptible and not request.gang.preemptible and may_be_evicted

        return [
            head
            for head in self._queue()
            if head.claim
            and head.pool == request.pool
            and head.priority >= request.priority
            and (is_long or not head.start_unknown)
            and not gives_way(head)
        ]

    def _evicts(self, request):
        policy = self._books.live["pool"][request.pool].policy
        return request.when_full == "preempt" or (policy.auto_preempt and not request.gang.preemptible)

    def _held(self):
        live = self._books.live
        return {one.owner: one for kind in ("reservation", "task") for one in live[kind].values()}

    def _queue(self):
        live = self._books.live
        return [one for kind in ("reservation", "task", "bank") for one in live[kind].values() if one.waiter]


def _as_claims(heads):
    return {
        ("claim", head.owner): as_booked(head.waiter.request, head.claim.window, head.claim.placements)
        for head in heads
    }
