"""Bookings that their parent has left behind end with it, or move with it, a bounded number in each batch."""

import heapq
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar, cast

from msgspec.structs import replace

from app.engine.subpools import SubPool
from app.engine.transaction import Transaction
from app.engine.writer import Writer
from app.errors import BerthError, RejectedHoldError, quoted
from app.ledger.cards import uuids_of
from app.ledger.ledger import Owner
from app.ledger.model import Placement, Window
from app.ledger.times import FOREVER
from app.records.dags import Dag, Task
from app.records.parents import Allotment, Move, Within
from app.records.reservations import Reservation, ReservationState
from app.scheduler.scored_ledger import NO_CLAIMS
from app.service.dags import admission, failures, replanning, reports
from app.service.dags import waiting as tasks
from app.service.dags.run import Run
from app.service.dags.settling import editing_any
from app.service.parents import allotments
from app.service.reservations import recovery, states

_LOOKED_UP_AT_ONCE = 256
Held = TypeVar("Held", Reservation, Task)


def follow(tx: Transaction, parent_id: str) -> None:
    """Let what is inside a parent follow it, as far as the turn has time."""
    parent = tx.state.reservations.get(parent_id)
    allotment = allotments.follow(tx, parent) if parent and parent.allotment else None
    while (left := tx.state.subpools.stale(parent_id)) and not tx.is_turn_over:
        parent = parent or tx.find(Reservation, parent_id)
        _move_some(tx, left[0], allotment, is_expired=parent is not None and parent.state == "expired")


async def followed(writer: Writer, parents: Sequence[str]) -> None:
    """Return once all that is inside has followed. Each batch takes a step, so this only has to wait."""

    def is_under_way(tx: Transaction) -> bool:
        left = (subpool for parent in parents for subpool in tx.state.subpools.stale(parent))
        return any(subpool.scope in tx.state.agenda.woken for subpool in left)

    with suppress(BerthError):
        while await writer.run(is_under_way):
            pass


def _move_some(tx: Transaction, former: SubPool, allotment: Allotment | None, *, is_expired: bool) -> None:
    """Owners sort so that the DAGs go first, then the reservations, and last the tasks."""
    reason = f"Its parent reservation {'expired' if is_expired else 'was released'}."
    mover = allotment and _Mover(tx, former.within, allotment)
    owners = heapq.nsmallest(_LOOKED_UP_AT_ONCE, former.bookings)
    tasks_next = owners[0][0] == Task.KIND
    if mover and tasks_next:
        mover.move_tasks(owners)
        return
    for owner in owners:
        booking = tx.state.get(owner)
        if isinstance(booking, Task):
            booking = tx.state.all(Dag)[booking.dag] if tasks_next else None
        if isinstance(booking, Reservation):
            ending: ReservationState = "expired" if is_expired else "released"
            mover.move_reservation(booking) if mover else states.finish(tx, booking, ending, reason)
        elif isinstance(booking, Dag) and booking.is_booking:
            admission.withdraw(tx, booking.id)
        elif isinstance(booking, Dag) and mover:
            mover.move_dag(booking)
        elif isinstance(booking, Dag):
            reports.end(tx, booking, "expired" if is_expired else "cancelled", reason)
        if tx.is_turn_over:
            return


class _Mover:
    """Each booking takes the counterparts of its nodes and cards. Failing that, it is placed anew."""

    def __init__(self, tx: Transaction, former: Within, allotment: Allotment) -> None:
        self._tx, self._move = tx, allotment.moves.get(former.allotment, Move(0, {}, {}))
        self._within, self._start_ms = Within(former.parent, allotment.number), allotment.window.start_ms
        self._fleet = tx.state.subpool(self._within).ledger.fleet

    def move_reservation(self, old: Reservation) -> None:
        """If the parent now begins after it, it begins with the parent and keeps its end."""
        tx, request, window = self._tx, old.request, self._window(old.window)
        not_before_ms = self._instant(old.not_before_ms)
        if window and self._start_ms < window.end_ms:
            window = window.since(self._start_ms)
        elif not window and self._start_ms > tx.now_ms:
            not_before_ms = max(not_before_ms or 0, self._start_ms)
        request = replace(request, within=self._within, start_ms=self._instant(request.start_ms))
        moved = replace(old, request=request, window=window, not_before_ms=not_before_ms, claim=None)
        if self._keeps_its_place(old):
            recovery.node_changed(tx, tx.put(moved), may_move=False) if old.hold else tx.put(moved)
        elif arrived := self._arrive(moved):
            tx.emit("reservation.moved", old.id, old.tenant)
            if old.state == "active":
                arrived = tx.put(replace(arrived, degraded=any(member.lost for member in arrived.placements)))
                recovery.node_changed(tx, arrived, may_move=False)
        elif old.state == "active":
            states.finish(tx, old, "released", "Its parent reservation moved, to no room that suits it.")
        else:
            nodes = sorted({member.node for member in old.placements})
            tx.emit("reservation.degraded", old.id, old.tenant, nodes=nodes)
            tx.put(replace(moved, placements=(), degraded=True))

    def move_dag(self, old: Dag) -> None:
        """Its record alone."""
        options = replace(old.options, within=self._within, start_ms=self._instant(old.options.start_ms))
        self._tx.put(replace(old, options=options, window=self._window(old.window) or old.window))

    def move_tasks(self, owners: list[Owner]) -> None:
        """For one turn. Those that lose their room are placed anew only when all have followed."""
        tx, staying = self._tx, []
        with editing_any(tx) as open_run:
            for owner in owners:
                task = cast(Task, tx.state.get(owner))
                staying += [] if self._move_task(open_run(task.dag), task) else [owner]
                if tx.is_turn_over:
                    break
        for owner in staying:  # its nodes may have changed while it was left behind
            if isinstance(now := tx.state.get(owner), Task):
                tasks.node_changed(tx, now, may_move=False)

    def _move_task(self, run: Run, task: Task) -> bool:
        """False if it keeps its place."""
        moved = replace(task, dag_within=self._within, window=self._window(task.window))
        moved = replace(moved, could_start_ms=self._instant(task.could_start_ms), claim=None)
        if self._keeps_its_place(task):
            self._tx.put(moved)
            return False
        run.moved = True
        if task.state == "running" or not self._arrive(moved):
            stranded = self._tx.put(replace(moved, placements=(), displaced=True))
            if task.state == "running":
                node = quoted(task.placements[0].node)
                failures.fail(run, stranded, f"Its parent reservation left node {node}.")
            else:
                replanning.push_back_dependants(run, run.unschedule(stranded))
        return True

    def _keeps_its_place(self, booking: Reservation | Task) -> bool:
        if booking.hold is None:
            return True
        keeps_time = not (self._move.shift_ms or self._is_early(booking))
        return keeps_time and all(self._member(one) is one for one in booking.placements)

    def _is_early(self, booking: Reservation | Task) -> bool:
        return booking.window is not None and booking.window.start_ms < self._start_ms

    def _arrive(self, booking: Held) -> Held | None:
        """Put it on the counterparts, if the verifier agrees."""
        tx, members = self._tx, [self._member(one) for one in booking.placements]
        arrived = replace(booking, placements=tuple(filter(None, members)))
        if not all(members) or self._is_early(booking):
            return None
        try:
            return tx.put(arrived, NO_CLAIMS)
        except RejectedHoldError:
            return None

    def _member(self, old: Placement) -> Placement | None:
        node = self._move.nodes.get(old.node)
        if node is None or node not in self._fleet.columns:
            return None
        cards = tuple(sorted(self._move.cards[old.node].get(card, card) for card in old.cards))
        if (node, cards) == (old.node, old.cards):
            return old
        spec = self._fleet.specs[self._fleet.columns[node]]
        return replace(old, node=node, cards=cards, uuids=uuids_of(spec, cards, old.instances), lost=False)

    def _instant(self, instant_ms: int | None) -> int | None:
        return instant_ms and instant_ms + self._move.shift_ms

    def _window(self, window: Window | None) -> Window | None:
        shift_ms = self._move.shift_ms
        return window and Window(*(ms if ms == FOREVER else ms + shift_ms for ms in window))
