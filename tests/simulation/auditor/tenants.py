"""Tenants form a tree whose priorities and budgets bind all beneath, and meters count what ran."""

from collections import Counter, defaultdict

from tests.simulation.auditor.capacity import holds
from tests.simulation.auditor.cards import charged
from tests.simulation.auditor.spending import budgets_on, is_charged, period_at, shortfall, shown, spent


class Tenants:
    def __init__(self, books, tally):
        self._books, self._tally = books, tally
        self._totals = {}
        """What each meter showed at the last commit."""

    def check(self):
        books = self._books
        if books.head == books.previous_head:
            return
        self._check_tree()
        self._check_meters()
        for kind, old, new in books.changes.values():
            if books.is_observed(new):  # it runs already, so no limit can turn it down
                continue
            if kind == "slice" and new and not old:
                self._check_not_overdrawn(books.live["reservation"][new.block], "was given a slice")
            elif kind == "reservation" and is_charged(new) and new.bank is not None:
                if old is None:
                    self._check_not_overdrawn(new, "was added to a bank")
            elif kind in ("reservation", "task") and is_charged(new):
                is_victim = getattr(old, "preempt_at_ms", None)  # it may get its open end back
                self._check_paid(old if is_charged(old) or is_victim else None, new)
            if kind in ("reservation", "dag") and old is None and new.finished_ms is None:
                self._check_priority(new)

    def _check_tree(self):
        tenants = self._books.live["tenant"]
        for name, tenant in tenants.items():
            for _ in tenants:
                tenant = tenant and tenant.parent and tenants[tenant.parent]
            assert tenant is None, f"a cycle above {name}"

    def _check_priority(self, booking):
        for tenant in self._books.lineage(booking.tenant):
            if tenant.max_priority is not None:
                assert booking.priority <= tenant.max_priority, f"above {tenant.name}'s priority: {booking}"

    def _check_paid(self, old, new):
        books = self._books
        for tenant, *_ in budgets_on(books, new):
            self._tally["audit", "own budget" if tenant.name == new.tenant else "ancestor's budget"] += 1
        short = shortfall(books, new, books.head.time_ms, old, is_stored=True)
        assert not short, f"over budget: {short}: {old} became {new}"

    def _check_not_overdrawn(self, block, how):
        books, now_ms = self._books, self._books.head.time_ms
        for tenant, resource, allowance in budgets_on(books, block):
            self._tally["audit", "bank's budget"] += 1
            period = period_at(tenant.budget_period, now_ms)
            total = spent(books, tenant, block.pool, resource, period, now_ms, in_last_batch=True)
            assert total <= allowance, f"over budget: {block} {how} at {total} of {allowance}"

    def _check_meters(self):
        """Since the last commit, each has grown by what its reservations held while they were active.

        A task can lapse and begin again between two commits, and a reservation can move, so meters with
        such changes are not judged this time.
        """
        books = self._books
        since_ms, now_ms = books.previous_head.time_ms, books.head.time_ms
        began = {event.subject: event.time_ms for event in books.events if event.type.endswith(".activated")}
        grown, unjudged = defaultdict(Counter), set()
        pairs = {
            (kind, key): (one, one)
            for kind in ("reservation", "task")
            for key, one in books.live[kind].items()
        }
        pairs |= {at: change[1:] for at, change in books.changes.items() if at[0] in ("reservation", "task")}
        for (kind, key), (old, new) in pairs.items():
            if old is None:
                continue
            whose = (old.tenant, old.pool, old.user)
            if old != new and (kind == "task" or books.was_staged(old) or old.placements != new.placements):
                unjudged.add(whose)
            elif holds(old):
                was_in_use = old.begun if kind == "task" else old.state == "active"
                first_ms = since_ms if was_in_use else began.get(key, now_ms)
                active_ms = max(min(new.finished_ms or now_ms, now_ms) - first_ms, 0)
                for placement in old.placements if active_ms else ():
                    for resource, units in charged(placement).items():
                        grown[whose][resource] += units * active_ms
        totals = defaultdict(Counter)
        for meter in books.live["meter"].values():
            totals[meter.tenant, meter.pool, meter.user].update(shown(meter, now_ms))
        for whose in (totals.keys() | grown.keys()) - unjudged:
            expected = self._totals.get(whose, Counter()) + grown[whose]
            assert totals[whose] == expected, (
                f"misused: the meter of {whose} shows {totals[whose]}, not {expected}"
            )
            self._tally["audit", "meter is exact"] += 1
        self._totals = dict(totals)
