"""Writing the meters as what is in use changes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from app.engine.state import State
from app.ledger.amounts import Amounts
from app.records.base import STARTS, Booking, Record
from app.records.usage import Meter, MeterReading, meter_key
from app.store.journal import Address


def update(state: State, at_ms: int, put: Callable[[Record], object]) -> None:
    """Record each level that has changed, with a reading of what was used up to now."""
    usage, read = state.usage, dict[tuple[str, str], None]()
    for metered in list(usage.unchecked):
        level, meter = usage.levels.get(metered, {}), state.meters.get(meter_key(metered))
        if level != (meter.level if meter else {}):
            meter = meter or Meter(*metered[:2], 0, {}, {}, *metered[2:])
            if at_ms > meter.at_ms:
                pool = state.pools.get(meter.pool)
                meter = meter.read_at(at_ms, pool.policy.half_life_ms if pool else 0)
                put(MeterReading(meter.key, meter.at_ms, meter.totals))
                read[meter.tenant, meter.pool] = None
            put(replace(meter, level=level))
    for total in (usage.total(*key, at_ms) for key in read):
        put(MeterReading(total.key, total.at_ms, total.totals))
    usage.unchecked.clear()


class _Unmetered(NamedTuple):
    """Stands in for a hold's part of a meter."""

    level: Amounts
    since_ms: int

    def excess_since(self, start_ms: int) -> Amounts:
        return {name: -units * max(self.since_ms - start_ms, 0) for name, units in self.level.items()}


@contextmanager
def counting_overdue_starts(state: State) -> Iterator[None]:
    """A hold is metered once its timer has rung. Earlier timers must not spend what it has used by now."""
    for address in state.timers.overdue(state.now_ms):
        count_overdue_start(state, address)
    try:
        yield
    finally:
        late = (address for _, address in state.agenda.late_timers)
        for address in state.unmetered.keys() - late if state.unmetered else ():
            forget_overdue_start(state, address)


def count_overdue_start(state: State, address: Address) -> None:
    booking = state.get(address)
    if isinstance(booking, Booking) and booking.within is None and (hold := booking.hold):
        book, due = state.indexes[booking.pool].ledger.book, booking.due(state.uptime)
        if due and due.phase == STARTS and due.at_ms <= state.now_ms and book.budgets(booking.tenant):
            state.unmetered[address] = booking
            book.spending.set_meter(booking.tenant, booking.key, _Unmetered(hold.total(), hold.window[0]))


def forget_overdue_start(state: State, address: Address) -> None:
    if (booking := state.unmetered.pop(address, None)) and booking.pool in state.indexes:
        state.indexes[booking.pool].ledger.book.spending.set_meter(booking.tenant, booking.key, None)
