"""What the routes of reservations, series and DAGs share: parameters, listing, and booking once for a key."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

from fastapi import Query
from pydantic import BaseModel, Field

from app.api.call import Call
from app.api.paging import DEFAULT_LIMIT, Limit, OfPool, OfTenant, OfUser, cut
from app.api.schemas.fields import Duration, read_pairs
from app.engine.transaction import Transaction
from app.engine.view import B
from app.errors import InvalidRequestError, quoted, suggestion
from app.service import idempotency
from app.service.parents import entry
from app.store import queries

Wait = Annotated[
    Duration | None, Query(description="Seconds to wait for a change; more than 300 counts as 300.")
]
NO_ROOM = (
    "insufficient_capacity",
    "unsatisfiable",
    "quota_exceeded",
    "budget_exceeded",
    "deadline_unreachable",
)
_LONGEST_WAIT_MS = 300_000


class _Query(BaseModel):
    pool: OfPool = None
    tenant: OfTenant = None
    user: OfUser = None
    state: list[str] = Field([], max_length=16, description="Only in these states; repeat it, or use commas.")
    name: str | None = Field(None, description="Only those of this name.")
    label: list[str] = Field(
        [], max_length=16, description="Only with this `key=value`; repeat it for several."
    )
    order: Literal["oldest", "newest"] = Field("oldest", description="Which come first.")
    limit: Limit = DEFAULT_LIMIT
    cursor: str | None = Field(None, max_length=64, description="The `next` of the page before.")


class BookingQuery(_Query):
    node: str | None = Field(None, description="Only those placed on this node.")
    within: str | None = Field(None, description="Only those inside this parent, or this series of parents.")


class SeriesQuery(_Query):
    open_to: str | None = Field(
        None, description="Only the live ones that this tenant may book inside, whoever owns them."
    )


class ReservationQuery(BookingQuery, SeriesQuery):
    series: str | None = Field(None, description="Only the occurrences of this series.")


async def find_page(
    call: Call, record_type: type[B], query: _Query, known_states: Sequence[str]
) -> tuple[list[B], str | None]:
    """The caller's bookings that match, as committed once everything due has run."""
    states = read_states(query.state, known_states)
    labels = read_pairs("label", query.label)
    exact = query.model_dump(include={"pool", "name", "node", "user", "within", "series"})
    wanted = queries.BookingFilter(
        **exact,
        tenants=call.caller.visible(query.tenant),
        states=states,
        labels=labels,
        pools=call.caller.pools,
    )
    guest = query.open_to if isinstance(query, SeriesQuery) else None
    ids = await call.run(lambda tx: None if guest is None else entry.open_to(tx, record_type, guest))
    if ids is not None:
        wanted = wanted._replace(ids=ids, tenants=None if query.tenant is None else [query.tenant])
    newest_first = query.order == "newest"
    found = await call.writer.query(
        lambda connection: queries.bookings(
            connection, record_type, wanted, query.cursor, query.limit + 1, newest_first
        )
    )
    return cut(found, query.limit, lambda booking: booking.key)


def read_states(given: Sequence[str], known: Sequence[str]) -> list[str]:
    states = [state for text in given for state in text.split(",") if state]
    for state in states:
        if state not in known:
            hint = suggestion(state, known) or f"; the states are {', '.join(known)}"
            raise InvalidRequestError.at("state", f"there is no state {quoted(state)}{hint}")
    return states


def wait_seconds(wait_ms: int | None) -> float:
    return min(wait_ms or 0, _LONGEST_WAIT_MS) / 1000


def book_once(
    tx: Transaction, key: idempotency.Key | None, tenant: str, record_type: type[B], book: Callable[[], B]
) -> tuple[B, bool]:
    """The booking that the key has already made, and True; or else a new one, and False."""
    if outcomes := idempotency.recall(tx, key, tenant):
        return tx.booking(record_type, str(outcomes[0])), True
    booking = book()
    idempotency.remember(tx, key, tenant, [booking.key])
    return booking, False
