"""Who in a pool's queue claims what.

The claims of heads are stored, and the scheduling pass keeps them up to date. The others bind only work of
lower priority, so they are worked out when such work, or an estimate, asks for them.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from app.engine.pending import QueueOrder
from app.engine.searches import Search
from app.engine.state import State
from app.ledger.amounts import Amounts
from app.ledger.arrays import Mask
from app.ledger.ledger import Owner
from app.ledger.model import Hold, Window
from app.records.waiters import Waiter
from app.scheduler.choices import BindingClaims, find_first_claim
from app.scheduler.claims import Claim, Rank, binding_claims, find_claim, waits_for_own_limits
from app.scheduler.placement import candidates
from app.scheduler.proposal import Proposal
from app.scheduler.scored_ledger import Claims, ScoredLedger

CLAIMS_OF_EACH_SORT = 32
_MOST_TRIES = 512
"""A walk down the queue looks at this many requests. Each stands for all that are like it."""


def stored_claims(state: State, pool: str) -> list[Claim]:
    index = state.indexes[pool]
    return [
        Claim(
            owner,
            hold,
            head.priority,
            not head.start_unknown,
            True,
            head.alternative,
            _borrows(index.ledger, hold),
        )
        for owner, head in index.pending.heads.items()
        if (hold := head.claim)
    ]


class QueuePlan:
    """The queue as it stands. Make a new one after starting a request."""

    def __init__(self, state: State, pool: str) -> None:
        self._now_ms, self._index = state.now_ms, state.indexes[pool]
        self._ledger, self._pending = self._index.ledger, self._index.pending
        self.order: QueueOrder = self._pending.ordered(self._ledger.policy, state.tenants, state.now_ms)
        self.version = self._pending.version
        self._index.searches.renew_budget()
        self._claims = {self.position(claim.owner): claim for claim in stored_claims(state, pool)}
        """By position."""
        self._unplanned: Mask = np.ones(len(self.order), bool)
        self._followers = self._tries = 0

    def position(self, owner: Owner) -> int:
        return self._pending.position(self.order, owner)

    def waiter(self, position: int) -> Waiter:
        return self._pending.waiters[self.order[position]]

    def window(self, position: int) -> Window:
        return self.waiter(position).window(self._now_ms)

    def rank(self, position: int) -> Rank:
        return self.waiter(position).request.rank(self._ledger.policy)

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

    def binding_claims(self, rank: Rank, position: int | None = None) -> Claims:
        """The claims that bind the request at a position, or else new work."""
        position = len(self.order) if position is None else position
        self.claims_before(min(position, int(np.count_nonzero(self.order.priorities > rank.priority))))
        return binding_claims(self._known_before(position), rank)

    def choose_heads(self, seeds: dict[Owner, Proposal] | None = None) -> Iterator[tuple[int, Claim]]:
        """Work out the heads afresh, from the front. `seeds` are claims found for requests just queued."""
        ledger, order = self._ledger, self.order
        self._claims, undecided, heads = {}, np.ones(len(order), bool), 0
        reach_of_followers = np.zeros(len(ledger.fleet.index.rank), bool)
        for _ in range(_MOST_TRIES):
            if heads == CLAIMS_OF_EACH_SORT or (at := _first(undecided)) is None:
                return
            undecided[at] = False
            groups = self.waiter(at).request.all_groups
            usable = ledger.usable(groups)
            contested = self._contested(usable, at)
            if contested is None and (usable & reach_of_followers).any():
                self.claims_before(at)
                contested = self._contested(usable, at)
            if contested is not None:
                undecided &= ~order.within(at, self._offered(contested))
                reach_of_followers[candidates(ledger, groups)] = True
                continue
            self.binding_claims(self.rank(at), at)
            seed = seeds.get(order[at]) if seeds else None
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
        """Give the request its claim. If it is to have none, neither are the larger ones of its shape."""
        ledger, searches, owner = self._ledger, self._index.searches, self.order[at]
        request, window, rank = self.waiter(at).request, self.window(at), self.rank(at)
        choices = [
            choice
            for choice in request.choices(window.start_ms)
            if not waits_for_own_limits(ledger, choice.gang, choice.window)
        ]
        if not choices:
            undecided &= ~self.order.at_least(at, same_payer=True)
            return None
        if head := self._pending.heads.get(owner):
            seed = Proposal(head.claim, has_start=not head.start_unknown, alternative=head.alternative or 0)
        purpose, gang = (owner, "claim"), request.all_groups
        previous = searches.last(purpose, gang, window) or seed
        if request.alternatives:
            either = BindingClaims.of(
                lambda duration_ms: binding_claims(ahead, rank._replace(duration_ms=duration_ms))
            )
            claims, run = either.lasting, partial(find_first_claim, choices, either, before=previous)
        else:
            claims, run = binding_claims(ahead, rank), partial(find_claim, gang, window, before=previous)
        search = Search(gang, run, claims, purpose, window, previous, rank.evicts)
        found = searches.result(purpose, search, is_shared=True)
        if (hold := found.hold) is None:
            if not found.is_unfinished:
                undecided &= ~self.order.at_least(at, same_payer=False)
            return None
        if found.has_start and hold.window.start_ms < window.start_ms and found.is_unfinished:
            # An old result stands in while the search runs, and must not be booked in the past.
            hold = replace(hold, window=Window.lasting(window.start_ms, hold.window.duration_ms))
        chosen = found.alternative if request.alternatives else None
        claim = Claim(owner, hold, request.priority, found.has_start, is_head, chosen, _borrows(ledger, hold))
        self._claims[at] = claim
        return claim


def _borrows(ledger: ScoredLedger, claimed: Hold) -> bool:
    return ledger.book.borrows(claimed, claimed.window, is_counted=False)


def _first(chosen: Mask) -> int | None:
    at = int(chosen.argmax()) if len(chosen) else None
    return at if at is not None and chosen[at] else None
