"""What is inside a parent keeps within it, follows it and ends with it; and a series is whole."""

from collections import Counter
from fractions import Fraction

from app.errors import StoreUnavailableError
from app.ledger.times import FOREVER
from app.records.reservations import Reservation
from tests.simulation.auditor.capacity import MILLIONTHS, has_started, holds
from tests.simulation.auditor.consistency import check_node_state
from tests.simulation.auditor.fitting import belongs

_NOT_SUMMED = ("gpu", "gpu_memory", "membw_read", "membw_write")


class Parents:
    def __init__(self, books, tally):
        self._books, self._tally = books, tally

    def check(self, answered):
        books = self._books
        effective = [
            step for step, (_, error) in answered if error is None or isinstance(error, StoreUnavailableError)
        ]
        self._by_owner = Counter(step.changes for step in effective)
        for booking in self._held():
            self._check_inside(booking, self._parent_of(booking))
        for kind, old, new in books.changes_inside.values():
            if holds(new) if kind != "dag" else False:
                self._check_shares(old, new)
            if kind == "reservation" and old is None:
                assert new.request.name in {step.books for step in effective}, f"booked unasked: {new}"
                self._check_entitled(new)
            elif kind == "reservation":
                self._check_promise(old, new)
        for _, (value, _) in answered:
            if isinstance(booked := getattr(value, "inside", None), Reservation):
                assert books.stored("reservation", booked.id), f"lost: {booked}"
        self._check_series()

    def check_at_rest(self, now_ms):
        books = self._books
        for booking in (one for records in books.inside.values() for one in records.values()):
            assert self._parent_of(booking), f"left behind by its parent: {booking}"
        assert not any(node.relocating for node in books.nodes.values()), "a node's bookings never answered"
        queued = [one for one in books.inside["reservation"].values() if one.state == "queued"]
        contested = Counter(one.within.parent for one in (*queued, *books.inside["dag"].values()))
        for request in queued:
            if contested[request.within.parent] == 1:
                self._tally["audit", "waits inside for a reason"] += 1
                assert not self._surely_fits(request, now_ms), f"left waiting inside: {request}"

    def _parent_of(self, booking):
        """None while it has yet to follow a parent that has ended or moved."""
        parent = self._books.live["reservation"].get(booking.within.parent)
        return parent if parent and parent.allotment.number == booking.within.allotment else None

    def _held(self, parent=None):
        inside = self._books.inside
        held = (one for one in (*inside["reservation"].values(), *inside["task"].values()) if holds(one))
        return [one for one in held if (its := self._parent_of(one)) and parent in (None, its)]

    def _check_inside(self, booking, parent):
        self._tally["audit", "inside its parent"] += 1
        (start_ms, end_ms), (first_ms, last_ms) = booking.window, parent.window
        assert first_ms <= start_ms < last_ms and not last_ms < end_ms < FOREVER, (
            f"outlasts {parent}: {booking}"
        )
        assert parent.state == "active" or not (parent.degraded or has_started(booking)), (
            f"its parent has not begun, or lacks room: {booking}"
        )
        for member in booking.placements:
            beneath = [one for one in parent.placements if one.node == member.node]
            cards = {card for one in beneath for card in one.cards}
            assert beneath and cards.issuperset(member.cards), f"overbooked: outside {parent}: {booking}"
            check_node_state(booking, member, self._books.nodes[member.node])
        offered, at_ms = self._amounts(parent), max(start_ms, self._books.head.time_ms)
        taken = self._total(self._amounts, parent, at_ms)
        assert taken <= offered, f"overbooked: {taken} of {offered} in {parent}"

    def _check_shares(self, old, new):
        """Cards and buses can shrink under running work, so these are judged only when it is placed."""
        parent = self._parent_of(new)
        if parent is None or holds(old):
            return
        (start_ms, end_ms), own = new.window, self._shares(new)
        offered = self._shares(parent) | Counter({limit: 1 for limit in own if limit[0] == "seats"})
        instants_ms = {max(one.window[0], start_ms, self._books.head.time_ms) for one in self._held(parent)}
        for at_ms in instants_ms - {ms for ms in instants_ms if ms >= end_ms}:
            taken = self._total(self._shares, parent, at_ms)
            over = [limit for limit in own if taken[limit] > min(offered[limit], 1)]
            assert not over, f"overbooked: {over} by {new}"

    def _total(self, measure, parent, at_ms):
        meeting = (one for one in self._held(parent) if one.window[0] <= at_ms < one.window[1])
        return sum(map(measure, meeting), Counter())

    def _amounts(self, booking):
        shared, amounts = self._books.live["pool"][booking.pool].policy.shared, Counter()
        for member in booking.placements:
            for resource, units in member.granted.items():
                if resource not in _NOT_SUMMED:
                    amounts[None if resource in shared else member.node, resource] += units
        return amounts

    def _shares(self, booking):
        shares = Counter()
        for member in booking.placements:
            capacity, granted = self._books.nodes[member.node].capacity, member.granted
            shares["seats", member.node] += 1 if member.exclusive else Fraction(1, MILLIONTHS)
            for resource in granted.keys() & {"membw_read", "membw_write"}:
                shares["bus", member.node] += Fraction(granted[resource], capacity.get(resource) or 1)
            for card in member.cards:
                shares["card", member.node, card] += Fraction(min(granted["gpu"], MILLIONTHS), MILLIONTHS)
        return shares

    def _check_entitled(self, new):
        books, lineage = self._books, [new.tenant]
        parent = books.stored("reservation", new.within.parent)
        while (tenant := books.live["tenant"].get(lineage[-1])) and tenant.parent:
            lineage.append(tenant.parent)
        has_changed = any(kind == "tenant" for kind, _ in books.changes)
        is_let_in = parent is None or new.tenant == parent.tenant or set(lineage) & set(parent.open_to)
        assert is_let_in or has_changed, f"let in unasked: {new}"

    def _check_promise(self, old, new):
        books = self._books
        assert new is not None, f"lost: {old}"
        if self._by_owner[old.id]:
            return
        parent = books.stored("reservation", old.within.parent)
        has_left = (
            parent is None
            or parent.finished_ms is not None
            or parent.allotment.number != old.within.allotment
        )
        if new.state == "released":
            assert has_left, f"ended without a cause: {new}"
        elif new.state == "expired" and not has_left and old.window:
            assert old.request.ttl_ms or new.finished_ms >= new.window[1], f"ended without a cause: {new}"
        if old.window is None or new.finished_ms is not None or old.degraded:
            return
        moved = f"promise moved: {old} became {new}"
        is_troubled = books.troubled() or any(event.type.startswith("pool.") for event in books.events)
        if old.state == "active" or not (has_left or is_troubled):
            assert new.window == old.window, moved
        assert has_left or is_troubled or new.placements == old.placements, moved
        change = books.changes.get(("reservation", old.within.parent))
        if (
            change
            and change.old
            and self._by_owner[parent.id] == 1
            and not is_troubled
            and self._parent_of(new)
        ):
            (start_ms, end_ms), (first_ms, last_ms) = change.old.window, parent.window
            if (
                change.old.allotment.number == old.within.allotment
                and end_ms - start_ms == last_ms - first_ms
            ):
                self._tally["audit", "moves with its parent"] += first_ms != start_ms
                assert new.window[0] - first_ms == old.window[0] - start_ms, moved

    def _surely_fits(self, queued, now_ms):
        """It knows only one member that asks for plain resources."""
        request, parent, books = queued.request, self._parent_of(queued), self._books
        (group, *others), start_ms = request.gang.groups, max(queued.not_before_ms or 0, now_ms)
        end_ms = start_ms + request.duration_ms if request.duration_ms else parent.window[1]
        asked, policy = dict(group.demand.resources), books.live["pool"][parent.pool].policy
        is_plain = not (others or request.is_flexible or group.demand.exclusive or group.same or group.apart)
        in_time = (
            parent.window[0] <= start_ms < end_ms <= min(parent.window[1], request.deadline_ms or FOREVER)
        )
        if not (is_plain and in_time and group.count == 1 and asked.keys() == {"cpu"}) or parent.degraded:
            return False
        held = [one for one in self._held(parent) if one.window[0] < end_ms and start_ms < one.window[1]]
        step = policy.quantum.get("cpu", 1)
        for name in {member.node for member in parent.placements}:
            node, beside = books.nodes[name], [m for one in held for m in one.placements if m.node == name]
            size = min(self._amounts(parent)[name, "cpu"], node.capacity.get("cpu", 0)) // step * step
            free = size - sum(member.granted.get("cpu", 0) for member in beside)
            is_open = node.state == "ready" and not any(member.exclusive for member in beside)
            if is_open and belongs(group.demand, name, books) and free >= -(-asked["cpu"] // step) * step:
                return True
        return False

    def _check_series(self):
        books = self._books
        everything = (*books.live["reservation"].values(), *books.inside["reservation"].values())
        with_occurrences = {one.request.series for one in everything} - {None}
        complete = {key for key, one in books.live["series"].items() if one.admitting_until_ms is None}
        assert complete <= with_occurrences <= books.live["series"].keys(), (
            "leaked: a series or an occurrence"
        )
        for kind, old, new in books.changes.values():
            if kind == "series" and new is None:
                assert old.admitting_until_ms is not None, f"lost: {old}"
            elif kind == "series" and new.admitting_until_ms is None:
                self._tally["audit", "series is whole"] += 1
                dates = len(new.occurrences) + (len(new.skipped) if new.on_conflict == "skip" else 0)
                assert f"COUNT={dates}" == new.recurrence.rrule, f"not whole: {new}"
                stored = [books.stored("reservation", one.id) for one in new.occurrences]
                assert all(one and one.request.series == new.id for one in stored), f"lost: a date of {new}"
