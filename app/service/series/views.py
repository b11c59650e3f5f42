"""Reading series. Occurrences that have ended are only in the database, so all are read from there."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from sqlalchemy import Connection

from app.engine.writer import Writer
from app.records.reservations import Reservation
from app.records.series import Series
from app.service.series.recurrence import MOST_OCCURRENCES
from app.store import queries

T = TypeVar("T")


async def read(
    writer: Writer, some: Sequence[Series], show: Callable[[Series, Mapping[str, Reservation]], T]
) -> list[T]:
    """Show each with its reservations by id, off the writer and the event loop."""

    def reservations(connection: Connection, series: Series) -> dict[str, Reservation]:
        wanted = queries.BookingFilter(series=series.id)
        found = queries.bookings(connection, Reservation, wanted, None, MOST_OCCURRENCES, newest_first=False)
        return {reservation.id: reservation for reservation in found}

    return await writer.query(lambda connection: [show(one, reservations(connection, one)) for one in some])
