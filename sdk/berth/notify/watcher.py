"""From Berth's events, and the passing of its time, to messages in the outbox."""

from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cache

from berth.api.base import PAGE_SIZE
from berth.client import Client
from berth.errors import found
from berth.models import Event
from berth.notify import messages
from berth.notify.config import Config
from berth.notify.messages import Message
from berth.notify.state import State
from berth.replies import Document

_REVIEW_SECONDS = 60
_MAY_CHANGE_END = ("activated", "changed", "moved", "released", "expired", "preempted")


class Watcher:
    """Each step is a transaction, so one that Berth's absence breaks off is taken again."""

    def __init__(self, client: Client, config: Config, state: State, warn: Callable[[str], None]) -> None:
        self._client, self._config, self._state, self._warn = client, config, state, warn
        self._reviewed_at: float | None = None

    def step(self) -> bool:
        """True once it has caught up with the events."""
        now = self._client.tokens.whoami().now
        if self._reviewed_at is None or abs(now.timestamp() - self._reviewed_at) >= _REVIEW_SECONDS:
            with self._state.database:
                self._find_cursor()
                self._review_budgets(now)
            self._reviewed_at = now.timestamp()
        with self._state.database:
            has_caught_up = self._read_events()
            self._warn_of_ends(now)
        return has_caught_up

    def _find_cursor(self) -> None:
        """A first run tells nothing of the past. A ledger that was restored may end before the cursor."""
        last = self._client.request("GET", "events", cursor="now")["next"]
        if self._state.cursor is None or int(self._state.cursor) > int(last):
            self._state.cursor = last
            for reservation in self._client.reservations.list(state="active") if self._config.people else ():
                self._watch_end(reservation)

    def _review_budgets(self, now: datetime) -> None:
        for tenant in self._client.tenants.list() if self._config.admins else ():
            due = messages.of_budgets(tenant, now, self._config.budget_left)
            self._post(message for key, message in due if self._state.is_new(key))

    def _read_events(self) -> bool:
        page = self._client.request("GET", "events", cursor=self._state.cursor, limit=PAGE_SIZE)
        events, booking_of = [Event(each) for each in page["items"]], cache(self._booking)
        news: list[Message | None] = list(messages.of_nodes(events))
        for event in events if self._config.people else ():
            noun, _, change = event.type.partition(".")
            if noun == "reservation" and change in _MAY_CHANGE_END:
                self._watch_end(booking_of(noun, event.subject) or {"id": event.subject, "state": "unknown"})
            if messages.is_about_a_booking(event) and (booking := booking_of(noun, event.subject)):
                news.append(messages.of_booking(event, booking) if booking["user"] else None)
        self._post(dict.fromkeys(filter(None, news)))  # a DAG's tasks lose a node together
        if page["next"] != self._state.cursor:
            self._state.cursor = page["next"]
        return len(events) < PAGE_SIZE

    def _watch_end(self, reservation: Document) -> None:
        if reservation["state"] == "active" and reservation["end"] and reservation["user"]:
            start, end = (datetime.fromisoformat(reservation[edge]).timestamp() for edge in ("start", "end"))
            notice_seconds = min(self._config.warn_before_seconds, (end - start) / 2)
            self._state.watch_end(reservation["id"], reservation["end"], end - notice_seconds)
        else:
            self._state.forget_end(reservation["id"])

    def _warn_of_ends(self, now: datetime) -> None:
        for reservation_id, end in self._state.take_due_ends(now.timestamp()):
            reservation = self._booking("reservation", reservation_id)
            if reservation and (reservation["state"], reservation["end"]) == ("active", end):
                self._post([messages.of_ending(reservation)])

    def _booking(self, noun: str, booking_id: str) -> Document | None:
        """None once it is past its retention."""
        bookings = self._client.reservations if noun == "reservation" else self._client.dags
        return found(bookings.get, booking_id)

    def _post(self, some: Iterable[Message]) -> None:
        for message in some:
            user = message.recipient
            self._state.post(message, len(self._config.addresses(user)))
            if user and self._config.skips(user) and self._state.is_new(f"passed over {user}"):
                self._warn(
                    f"User {user!r} is told nothing, since a `*` stands only for letters, digits and ._-; "
                    'add the name under `people`, or a pattern such as "*@example.org".'
                )
