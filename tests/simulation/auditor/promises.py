"""A yes stays true: no promise moves without a cause, and nothing acknowledged is lost or doubled."""

from msgspec.structs import replace

from app.errors import StoreUnavailableError
from app.ledger.times import FOREVER
from app.records.banks import Slice
from app.records.dags import Task
from app.records.reservations import Reservation
from app.service.dags.admission import Progress
from tests.simulation.auditor import borrowing, forms
from tests.simulation.auditor.capacity import holds


class Promises:
    def __init__(self, books):
        self._books = books
        self._ids_by_name = {}

    def check(self, answered):
        """`answered` pairs the steps of the batch that was last read with their outcomes."""
        books = self._books
        # A step that met a store fault may have taken effect; one that was refused has not.
        effective = [
            step
            for step, (_, error) in answered
            if not step.dry_run and (error is None or isinstance(error, StoreUnavailableError))
        ]
        self._by_owner = {step.changes for step in effective}
        self._evicted = {
            victim.id
            for kind, old, new in books.changes.values()
            if kind == "reservation"
            and new
            and not (old and (new.evicts, new.placements) == (old.evicts, old.placements))
            for victim in new.evicts
        }
        self._troubled = books.troubled()
        self._removed = {event.subject for event in books.events if event.type == "node.deleted"}
        requested = {step.books for step in effective}
        for kind, old, new in books.changes.values():
            if kind == "reservation" and old is None:
                self._check_new(new, requested)
            elif kind == "reservation" and (new or not books.was_staged(old)):
                self._check_reservation(old, new)
            elif kind == "task" and old is not None and old.state == "running":
                self._check_running_task(old, new)
            elif kind == "dag" and new is None:
                assert old.admitting_until_ms is not None, f"lost: {old}"
        for _, (value, _) in answered:
            self._check_acknowledged(value)

    def _check_new(self, new, requested):
        if new.bank is None:
            assert new.request.name in requested, f"a refusal or a dry run booked {new}"
            key = new.request.series or new.id
            assert self._ids_by_name.setdefault(new.request.name, key) == key, f"doubled: {new}"
        assert not new.window or new.window[0] >= self._books.previous_head.time_ms, f"in the past: {new}"

    def _check_acknowledged(self, value):
        books = self._books
        if isinstance(value, Reservation):
            stored = books.live["reservation"].get(value.id) or books.stored("reservation", value.id)
            if stored != value and not books.was_staged(value):
                self._check_reservation(value, stored)
        elif isinstance(value, Task) and value.state == "running":
            self._check_running_task(value, books.stored("task", value.key))
        elif isinstance(value, Progress) and value.is_complete:
            stored = books.stored("dag", value.dag.id)
            assert stored and stored.admitting_until_ms is None, f"lost: {value.dag}"
        elif isinstance(value, Slice) and books.live["slice"].get(value.key) is None:
            endings = [e for e in books.events if e.subject == value.key and e.type != "slice.taken"]
            assert endings, f"lost: {value}"

    def _check_reservation(self, old, new):
        assert new is not None, f"lost: {old}"
        if old.finished_ms is not None:  # its work may end later, and only say how
            is_same = old.exit_code is None and replace(new, exit_code=None) == old
            assert is_same, f"changed after its end: {old} became {new}"
            return
        if new.finished_ms is not None:
            assert self._may_end(old, new), f"ended without a cause: {old} became {new}"
        self._check_notice(old, new)
        if old.window is None:
            return
        moved = f"promise moved: {old} became {new}"
        assert new.window is not None, moved
        forms.check_numbers(old, new)
        if old.state == "active":
            were, are = forms.by_member(old), forms.by_member(new)
            assert new.window[0] == old.window[0] and (
                old.id in self._by_owner or were.keys() == are.keys()
            ), moved
            for before, after in ((were[number], are[number]) for number in were.keys() & are.keys()):
                may_move = old.request.on_node_loss == "move" and (
                    before.lost or before.node in self._troubled
                )
                assert before.node == after.node or may_move, moved
        if old.id in self._by_owner:
            return
        if old.postponed and new.window[0] < old.window[0]:  # its victims left before their grace was over
            assert new.window[0] >= old.postponed.asked_start_ms, moved
            return
        let_down = old.degraded or any(placement.node in self._troubled for placement in old.placements)
        let_down |= old.state == "scheduled" and ("pool", old.pool) in self._books.changes
        if let_down and old.state == "scheduled" != new.state and new.request != old.request:
            assert old.window[0] <= new.window[0] and forms.is_fair_reduction(old, new), moved
            return
        assert new.request == old.request, moved
        assert new.placements == old.placements or let_down, moved
        # One that waited for room past its start begins when it finds some.
        # If it finds that by evicting, it begins when its victims go.
        victims = (self._books.stored("reservation", one.id) for one in new.evicts)
        now_ms = self._books.head.time_ms
        room_ms = max([now_ms, *(one.preempt_at_ms or now_ms + one.request.grace_ms for one in victims)])
        begins_late = let_down and old.window[0] < new.window[0] <= room_ms
        assert new.window[1] == old.window[1] and (new.window[0] == old.window[0] or begins_late), moved

    def _check_notice(self, old, new):
        """A victim is preemptible, is named by the booking that evicts it, and has its grace."""
        if new.preempt_at_ms is None or new.preempt_at_ms >= (old.preempt_at_ms or FOREVER):
            return
        books = self._books
        by_dag = any(kind == "task" for kind, _ in books.changes) and (
            books.live["pool"][old.pool].policy.auto_preempt
            or self._was_borrowing(replace(new, preempt_at_ms=None))
        )
        assert old.request.gang.preemptible and (old.id in self._evicted or by_dag), f"evicted unasked: {new}"
        notice_ms = new.preempt_at_ms - books.previous_head.time_ms
        assert old.state != "active" or notice_ms >= old.request.grace_ms, f"evicted without grace: {new}"

    def _was_borrowing(self, victim):
        """Beside what was held before the batch, or is held after it."""
        books = self._books
        after = {
            (kind, key): one for kind in ("reservation", "task") for key, one in books.live[kind].items()
        }
        before = after | {
            at: old
            for at, (kind, old, _) in books.changes.items()
            if kind in ("reservation", "task") and holds(old)
        }
        others = ([one for at, one in held.items() if at != victim.owner] for held in (before, after))
        return any(borrowing.borrows(books, victim, some, books.previous_head.time_ms) for some in others)

    def _may_end(self, old, new):
        if new.state == "preempted":
            return new.finished_ms == new.preempt_at_ms
        if new.state == "released":
            on_removed_node = any(placement.node in self._removed for placement in new.placements)
            series = self._books.series_of(old)  # the release of a long one takes several commits
            return (
                {old.id, old.request.series or old.id} & self._by_owner
                or (series and (series.state, old.state) == ("released", "scheduled"))
                or old.bank is not None
                or on_removed_node
            )
        request, at_ms = new.request, new.finished_ms
        if new.window is None:
            timed_out = (
                request.queue_timeout_ms is not None and at_ms >= new.created_ms + request.queue_timeout_ms
            )
            return timed_out or not forms.least_ways(request, at_ms, is_stored=True)
        if old.lease_ms is not None:
            return at_ms >= min(new.window[1], old.lease_ms + self._books.head.paused_ms)
        return at_ms >= new.window[1] or (
            request.ttl_ms is not None and at_ms >= new.window[0] + request.ttl_ms
        )

    def _check_running_task(self, old, new):
        assert new is not None, f"lost: {old}"
        if new.attempt == old.attempt and new.finished_ms is None:
            kept = (new.state, new.placements, new.window[0]) == (old.state, old.placements, old.window[0])
            assert kept and new.window[1] >= old.window[1], f"promise moved: {old} became {new}"
