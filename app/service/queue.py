"""Serving a pool's queue: start from the front, protect the first that must wait, backfill around it."""

import heapq
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from app.engine.pending import Shares
from app.engine.transaction import Transaction
from app.ledger import verifier
from app.ledger.model import Gang, Hold, Window
from app.ledger.readings import pool_capacity, pool_free
from app.ledger.times import MINUTE
from app.records.reservations import Reservation
from app.records.usage import Meter
from app.scheduler import refusal
from app.scheduler.earliest import place_earliest
from app.scheduler.placement import lacking, least_granted, place, place_nearest
from app.scheduler.scored_ledger import NO_CLAIMS, ScoredLedger
from app.service.reservations import states

_STARTS_A_RUN = 256
_HEADS_TRIED = 128
_HEADS_A_SUBQUEUE = 16
_SHAPES_BACKFILLED = 64


class Standing(NamedTuple):
    position: int
    waiting_for: Any
    estimated_start_ms: int | None


def join(tx: Transaction, reservation: Reservation) -> Reservation:
    """Queue a request that cannot start as things stand. It changes them only by becoming the head."""
    tx.emit("reservation.queued", reservation.id, reservation.tenant)
    tx.put(reservation)
    pending = tx.pool(reservation.pool).pending
    shares = _shares(tx, reservation.pool)
    may_lead = pending.subqueue_length(reservation) <= _HEADS_A_SUBQUEUE and (
        pending.head is None or pending.position(reservation, shares) < pending.position(pending.head, shares)
    )
    if may_lead and not serve(tx, reservation.pool):
        tx.state.dirty_pools.add(reservation.pool)
    return tx.state.reservations[reservation.id]


def serve(tx: Transaction, pool: str) -> bool:
    """Start what policy allows. False if it stopped to let other commands in, and should be run again."""
    for _ in range(_STARTS_A_RUN):
        if not _start_or_protect_head(tx, pool):
            return _backfill(tx, pool)
    return False


class QueueReport:
    """Where queued reservations stand. Requests that are alike get one diagnosis between them."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._shares: dict[str, Shares] = {}
        self._diagnoses: dict[object, tuple[Any, int | None]] = {}

    def of(self, reservation: Reservation) -> Standing:
        tx, pool, request = self._tx, reservation.pool, reservation.request
        if pool not in self._shares:
            self._shares[pool] = _shares(tx, pool)
        window = _window(tx, reservation)
        key = (pool, request.gang, window, None if reservation.claim else request.priority)
        if key not in self._diagnoses:
            self._diagnoses[key] = self._diagnose(reservation, window)
        return Standing(
            tx.pool(pool).pending.position(reservation, self._shares[pool]), *self._diagnoses[key]
        )

    def in_order(self, pool: str) -> Iterator[Reservation]:
        """A pool's queue, from its front."""
        ids = self._tx.pool(pool).pending.in_order(_shares(self._tx, pool))
        return (self._tx.state.reservations[reservation_id] for reservation_id in ids)

    def _diagnose(self, reservation: Reservation, window: Window) -> tuple[Any, int | None]:
        tx, pool, gang = self._tx, reservation.pool, reservation.gang
        ledger = tx.ledger(pool, NO_CLAIMS if reservation.claim else tx.claims(pool, reservation.priority))
        hold = place_earliest(ledger, gang, window.start_ms, window.duration_ms)
        return _obstacles(ledger, gang, window), hold.window.start_ms if hold else None


def _obstacles(ledger: ScoredLedger, gang: Gang, window: Window) -> Any:
    """What keeps a gang waiting, or `queue` if only the head's claim does."""
    for claim in ledger.claims.values():
        # Lifting a claim costs as much as it is wide, and most requests lack room even before it begins.
        before = Window(window.start_ms, min(window.end_ms, claim.window.start_ms))
        if before.start_ms < before.end_ms and not place(ledger, gang, before):
            return refusal.insufficient(ledger, gang, before, None).facts["reasons"]
    with ledger.simulate(dict.fromkeys(ledger.claims)):
        if place(ledger, gang, window):
            return [refusal.Reason(reason="queue", nodes=len(ledger.fleet.columns))]
        return refusal.insufficient(ledger, gang, window, None).facts["reasons"]


def _start_or_protect_head(tx: Transaction, pool: str) -> bool:
    """Start the first in line and return True, or give it the claim.

    A request that waits for its own quota, or for nodes that are not ready, is passed over: no claim on
    the pool would bring its start nearer. Only the front of each lane is tried, so that one tenant's
    backlog of such requests hides no other tenant's.
    """
    pending, ledger = tx.pool(pool).pending, tx.ledger(pool)
    for reservation_id in list(islice(pending.in_order(_shares(tx, pool), _HEADS_A_SUBQUEUE), _HEADS_TRIED)):
        reservation = tx.state.reservations[reservation_id]
        window = _window(tx, reservation)
        if hold := place(ledger, reservation.gang, window) or _claim_just_begun(ledger, reservation):
            states.book(tx, reservation, hold, NO_CLAIMS)
            return True
        if claim := _claim(ledger, reservation, window):
            if pending.head is not None and pending.head.id != reservation.id:
                tx.put(replace(pending.head, claim=None))
            if claim != reservation.claim:
                tx.put(replace(reservation, claim=claim))
            return False
    if pending.head is not None:
        tx.put(replace(pending.head, claim=None))
    return False


def _claim_just_begun(ledger: ScoredLedger, reservation: Reservation) -> Hold | None:
    """Timers ring a little late, and a window counted from now would meet what is booked behind the claim."""
    claim, duration_ms = reservation.claim, reservation.request.duration_ms
    if claim is None or duration_ms is None or claim.window.duration_ms != duration_ms:
        return None
    just_begun = 0 < ledger.now_ms - claim.window.start_ms <= min(duration_ms // 2, MINUTE)
    return (
        claim
        if just_begun and not verifier.violation(ledger, reservation.owner, claim, reservation.gang)
        else None
    )


def _claim(ledger: ScoredLedger, reservation: Reservation, window: Window) -> Hold | None:
    gang = reservation.gang
    if hold := place_earliest(ledger, gang, window.start_ms, window.duration_ms):
        return hold
    short = lacking(ledger.accounts(gang.tenant, gang.preemptible), least_granted(ledger, gang), window)
    if any(account.tenant is not None for account in short):
        return None
    # Open-ended holds are in the way and may go at any moment, so the claim is open-ended too.
    placements = place_nearest(ledger, gang, window)
    return gang.holding(Window(reservation.not_before_ms or 0), placements) if placements else None


def _backfill(tx: Transaction, pool: str) -> bool:
    """Start, shortest first, what fits around the head's claim."""
    pending = tx.pool(pool).pending
    if pending.length <= (pending.head is not None):
        return True
    slots = pending.shapes_within(pool_free(tx.ledger(pool), tx.now_ms), _SHAPES_BACKFILLED)
    shortest = [(pending.shortest(slot), slot) for slot in slots]
    started = 0
    while shortest and started < _STARTS_A_RUN:
        (_, reservation_id), slot = heapq.heappop(shortest)
        reservation = tx.state.reservations.get(reservation_id)
        if reservation is None or reservation.claim is not None:
            continue
        ledger = tx.ledger(pool, tx.claims(pool, reservation.priority))
        if hold := place(ledger, reservation.gang, _window(tx, reservation)):
            states.book(tx, reservation, hold)
            started += 1
            heapq.heappush(shortest, (pending.shortest(slot), slot))
    return not (shortest or (started and len(slots) == _SHAPES_BACKFILLED))


def _window(tx: Transaction, reservation: Reservation) -> Window:
    return Window.lasting(max(tx.now_ms, reservation.not_before_ms or 0), reservation.request.duration_ms)


def _shares(tx: Transaction, pool: str) -> Shares:
    """Each waiting tenant's largest share of any of the pool's resources, over its weight."""
    tenants = tx.pool(pool).pending.tenants
    if len(tenants) < 2:
        return dict.fromkeys(tenants, 0.0)
    capacity = pool_capacity(tx.pool(pool).ledger)
    shares = {}
    for tenant in tenants:
        meter = tx.state.meters.get(Meter.key_of(tenant, pool))
        used = [
            units / capacity[name]
            for name, units in (meter.level if meter else {}).items()
            if capacity.get(name)
        ]
        shares[tenant] = max(used, default=0.0) / tx.state.tenants[tenant].weight
    return shares
