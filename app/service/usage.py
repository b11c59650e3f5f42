"""How much each tenant used in a span of time, from its meters."""

from sqlalchemy import Connection

from app.ledger.amounts import Amounts
from app.records.usage import Meter
from app.store import queries


def used_between(connection: Connection, meter: Meter, start_ms: int, end_ms: int) -> Amounts:
    """Base units times milliseconds, for each resource that was used."""
    before, after = _totals_at(connection, meter, start_ms), _totals_at(connection, meter, end_ms)
    return {name: used for name, total in after.items() if (used := total - before.get(name, 0))}


def _totals_at(connection: Connection, meter: Meter, instant_ms: int) -> Amounts:
    if instant_ms >= meter.at_ms:
        return meter.totals_at(instant_ms)
    earlier, later = queries.readings_around(connection, meter.key, instant_ms)
    if earlier is None or later is None:
        return {}
    elapsed_ms, span_ms = instant_ms - earlier.at_ms, later.at_ms - earlier.at_ms
    return {
        name: (base := earlier.totals.get(name, 0)) + (total - base) * elapsed_ms // span_ms
        for name, total in later.totals.items()
    }
