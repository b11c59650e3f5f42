"""What tenants have used and booked in a period, in units times milliseconds, and what budgets allow."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from app.ledger.times import FOREVER, HOUR
from app.store.mappings import MAPPINGS
from tests.simulation.auditor.capacity import held_window, holds
from tests.simulation.auditor.cards import charged

_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_READINGS = "SELECT document FROM readings WHERE meter = ? AND at_ms {} LIMIT 1"


def shortfall(books, booking, now_ms, before=None, *, is_stored=False):
    """A budget that cannot pay for what the booking adds to its earlier self, or None."""
    end_ms = held_window(booking)[1]
    for tenant, resource, allowance in budgets_on(books, booking):
        if end_ms == FOREVER:
            had_no_end = before and before.window[1] == FOREVER
            if not had_no_end or _units(booking, resource) > _units(before, resource):
                period = period_at(tenant.budget_period, now_ms)
                left = allowance - spent(books, tenant, booking.pool, resource, period, now_ms, is_stored)
                is_left = left >= 0 if is_stored else left > 0  # its batch may have booked the rest
                if not (booking.gang.may_overdraw and is_left):  # such work pays as it runs
                    return f"{tenant.name}'s {resource} has no end"
            continue
        period = period_at(tenant.budget_period, now_ms)
        while period[0] < end_ms:
            charge = _charge(booking, resource, period, now_ms)
            if charge > (_charge(before, resource, period, now_ms) if before else 0):
                total = spent(books, tenant, booking.pool, resource, period, now_ms, is_stored)
                if (total := total + (0 if is_stored else charge)) > allowance:
                    return f"{total} of {allowance} in {tenant.name}'s {resource} from {period[0]}"
            period = period_at(tenant.budget_period, period[1])
    return None


def budgets_on(books, booking):
    """Each tenant, resource and allowance that pays for the booking."""
    for tenant in books.lineage(booking.tenant):
        for resource, hours in tenant.budgets.get(booking.pool, {}).items():
            if _units(booking, resource):
                yield tenant, resource, hours * HOUR


def spent(books, tenant, pool, resource, period, now_ms, in_last_batch=False):
    """Used and booked by the tenant and all beneath it. Work with no end is charged only as it runs.

    Giving it an end is a reduction, which no budget refuses, and may have come last in its batch.
    """
    beneath = {name for name in books.live["tenant"] if tenant in books.lineage(name)}

    def is_booked(one):
        change = books.changes.get(one.owner) if in_last_batch else None
        had_no_end = change and is_charged(change.old) and held_window(change.old)[1] == FOREVER
        return is_charged(one) and held_window(one)[1] < FOREVER and not had_no_end

    booked = sum(
        _charge(one, resource, period, now_ms)
        for one in (*books.live["reservation"].values(), *books.live["task"].values())
        if one.tenant in beneath and one.pool == pool and is_booked(one)
    )
    used = sum(
        shown(meter, now_ms)[resource] - _shown_earlier(books, meter, resource, period[0])
        for meter in books.live["meter"].values()
        if (meter.heir or meter.tenant) in beneath and meter.pool == pool and period[0] <= now_ms
    )
    return used + booked


def period_at(kind, instant_ms):
    day = datetime.fromtimestamp(instant_ms // 1000, UTC).replace(hour=0, minute=0, second=0)
    if kind == "week":
        start = day - timedelta(days=day.weekday())
        end = start + timedelta(days=7)
    else:
        start = day.replace(day=1, month=day.month - (day.month - 1) % _MONTHS[kind])
        end = (start + timedelta(days=31 * _MONTHS[kind])).replace(day=1)
    return int(start.timestamp()) * 1000, int(end.timestamp()) * 1000


def is_charged(booking):
    return holds(booking) and booking.within is None


def shown(meter, instant_ms):
    totals = Counter(meter.totals)
    totals.update({resource: units * (instant_ms - meter.at_ms) for resource, units in meter.level.items()})
    return totals


def _shown_earlier(books, meter, resource, instant_ms):
    """Between two of its readings a meter grows evenly."""
    if instant_ms >= meter.at_ms:
        return shown(meter, instant_ms)[resource]
    before, after = _readings_around(books, books.head, meter.key, instant_ms)
    if before is None:
        return 0
    first, last = before.totals.get(resource, 0), after.totals.get(resource, 0)
    return first + (last - first) * (instant_ms - before.at_ms) // (after.at_ms - before.at_ms)


@lru_cache(64)
def _readings_around(books, _head, key, instant_ms):
    rows = (
        books.connection.execute(_READINGS.format(test), (key, instant_ms)).fetchall()
        for test in ("<= ? ORDER BY at_ms DESC", "> ? ORDER BY at_ms")
    )
    return [MAPPINGS["reading"].decode(found[0][0]) if found else None for found in rows]


def _units(booking, resource):
    return sum(charged(placement)[resource] for placement in booking.placements)


def _charge(booking, resource, period, now_ms):
    """What is left of its window in the period."""
    start_ms, end_ms = held_window(booking)
    return _units(booking, resource) * max(min(end_ms, period[1]) - max(start_ms, period[0], now_ms), 0)
