"""Who in a pool's queue claims what.

The claims of heads are stored, and the scheduling pass keeps them up to date. The others bind only work of
lower priority, so they are worked out when such work, or an estimate, asks for them.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from app.engine.pending import NODES, Lineup
from app.engine.shares import shares
from app.engine.state import State
from app.ledger.amounts import Amounts
from app.ledger.arrays import Mask
from app.ledger.model import Window
from app.ledger.readings import pool_capacity
from app.records.reservations import Reservation
from app.scheduler.choices import Binding, find_first_claim
from app.scheduler.claims import Claim, Rank, binding, find_claim, waits_for_own_limits
from app.scheduler.placement import candidates
from app.scheduler.proposal import Proposal
from app.scheduler.scored_ledger import Claims

CLAIMS_OF_EACH_SORT = 32
_MOST_TRIES = 512
"""A walk down the queue looks at this many requests. Each stands for all that are like it."""


def stored_claims(state: State, pool: str) -> list[Claim]:
    return [
        Claim(head.id, head.claim, head.priority, not head.start_unknown, True, head.alternative)
        for head in state.indexes[pool].pending.heads.values()
        if head.claim
    ]


class QueuePlan:
    """The queue as it stands. Make a new one after starting a request."""

    def __init__(self, state: State, pool: str) -> None:
        self._state, self._index = state, state.indexes[pool]
        self._ledger = ledger = self._index.ledger
        pending, policy = self._index.pending, ledger.policy
        by_work = policy.queue_order == "smallest"
        capacity = pool_capacity(ledger) | {NODES: len(ledger.fleet.columns)} if by_work else {}
        self.lineup: Lineup = pending.lineup(
            policy, shares(state, pool, pending.tenants), capacity, state.now_ms
        )
        self.version = pending.version
        self._index.searches.renew_budget()
        self._claims = {self.lineup.position(claim.id): claim for claim in stored_claims(state, pool)}
        """By position."""
        self._unplanned: Mask = np.ones(len(self.lineup), bool)
        self._followers = self._tries = 0

    def request(self, position: int) -> Reservation:
        return self._state.reservations[self.lineup[position]]

    def window(self, reservation: Reservation) -> Window:
        start_ms = max(self._state.now_ms, reservation.not_before_ms or 0)
        return Window.lasting(start_ms, reservation.request.duration_ms)

    def rank(self, reservation: Reservation) -> Rank:
        return reservation.request.rank(self._ledger.policy)

    def claims_before(self, position: int) -> list[Claim]:
        """Those of every request ahead of a position, as far as claims are kept."""
        while self._followers < CLAIMS_OF_EACH_SORT and self._tries < _MOST_TRIES:
            if (at := _first(self._unplanned[:position])) is None:
                break
            self._unplanned[at] = False
            if at not in self._claims:
                self._tries += 1
                ahead = [claim._replace(is_head=True) for claim in self._known_before(at)]
                self._followers += self._claim(at, ahead, self._unplanned, is_head=False) is not None
        return self._known_before(position)

    def claim_at(self, position: int) -> Claim | None:
        self.claims_before(position + 1)
        return self._claims.get(position)

    def is_too_far_back(self, position: int) -> bool:
        """Whether a request ahead of it, or itself, goes without a claim only because so few are kept."""
        self.claims_before(position + 1)
        return bool(self._unplanned[: position + 1].any())

    def binding(self, rank: Rank, position: int | None = None) -> Claims:
        """The claims that bind the request at a position, or else new work."""
        position = len(self.lineup) if position is None else position
        self.claims_before(min(position, int(np.count_nonzero(self.lineup.priorities > rank.priority))))
        return binding(self._known_before(position), rank)

    def choose_heads(self, seeds: dict[str, Proposal] | None = None) -> Iterator[tuple[int, Claim]]:
        """Work out the heads afresh, from the front. `seeds` are claims found for requests just queued."""
        ledger, lineup = self._ledger, self.lineup
        self._claims, undecided, heads = {}, np.ones(len(lineup), bool), 0
        reach_of_followers = np.zeros(len(ledger.fleet.index.rank), bool)
        for _ in range(_MOST_TRIES):
            if heads == CLAIMS_OF_EACH_SORT or (at := _first(undecided)) is None:
                return
            undecided[at] = False
            reservation = self.request(at)
            usable = ledger.usable(reservation.request.all_groups)
            contested = self._contested(usable, at)
            if contested is None and (usable & reach_of_followers).any():
                self.claims_before(at)
                contested = self._contested(usable, at)
            if contested is not None:
                undecided &= ~lineup.within(at, self._offered(contested))
                reach_of_followers[candidates(ledger, reservation.request.all_groups)] = True
                continue
            self.binding(self.rank(reservation), at)
            seed = seeds.get(reservation.id) if seeds else None
            if claim := self._claim(at, self._known_before(at), undecided, is_head=True, seed=seed):
                heads += 1
                yield at, claim

    def _known_before(self, position: int) -> list[Claim]:
        return [claim for at, claim in sorted(self._claims.items()) if at < position]

    def _contested(self, usable: Mask, position: int) -> int | None:
        """The column of a usable node that an earlier claim is on."""
        columns = self._ledger.fleet.columns
        for claim in self._known_before(position):
            for placement in claim.hold.placements:
                if (column := columns.get(placement.node)) is not None and usable[column]:
                    return column
        return None

    def _offered(self, column: int) -> Amounts:
        capacity, quantum = self._ledger.fleet.specs[column].capacity, self._ledger.policy.quantum
        return {name: units - units % quantum.get(name, 1) for name, units in capacity.items()}

    def _claim(
        self, at: int, ahead: list[Claim], undecided: Mask, *, is_head: bool, seed: Proposal | None = None
    ) -> Claim | None:
        """Give the request its claim. If it is to have none, neither are the larger ones of its kind."""
        ledger, searches, reservation = self._ledger, self._index.searches, self.request(at)
        request, window, rank = reservation.request, self.window(reservation), self.rank(reservation)
        choices = [
            choice
            for choice in request.choices(window.start_ms)
            if not waits_for_own_limits(ledger, choice.gang, choice.window)
        ]
        if not choices:
            undecided &= ~self.lineup.at_least(at, same_payer=True)
            return None
        if reservation.claim is not None:
            has_start, alternative = not reservation.start_unknown, reservation.alternative or 0
            seed = Proposal(reservation.claim, has_start=has_start, alternative=alternative)
        if request.alternatives:
            either = Binding.of(lambda duration_ms: binding(ahead, rank._replace(duration_ms=duration_ms)))
            claims, search = either.lasting, partial(find_first_claim, choices, either)
        else:
            claims, search = binding(ahead, rank), partial(find_claim, request.gang, window)
        key = reservation.id, "claim"
        found = searches.result(
            key, request.all_groups, window, claims, search, seed=seed, firm_only=rank.evicts
        )
        if found is None or found.hold is None:
            if not searches.is_unfinished(key):
                undecided &= ~self.lineup.at_least(at, same_payer=False)
            return None
        hold = found.hold
        if found.has_start and hold.window.start_ms < window.start_ms and searches.is_unfinished(key):
            # An old result stands in while the search runs, and must not be booked in the past.
            hold = replace(hold, window=Window.lasting(window.start_ms, hold.window.duration_ms))
        chosen = found.alternative if request.alternatives else None
        self._claims[at] = Claim(reservation.id, hold, request.priority, found.has_start, is_head, chosen)
        return self._claims[at]


def _first(chosen: Mask) -> int | None:
    at = int(chosen.argmax()) if len(chosen) else None
    return at if at is not None and chosen[at] else None
