"""What each event says, and to whom."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from berth import units
from berth.models import Event, Tenant
from berth.notify.config import ADMINS
from berth.replies import Document

_MOST_NAMED = 20
_LONGEST_TEXT = 1_500
_FULL_WIDTH = 0xFEE0
_INERT = {ord(mark): ord(mark) + _FULL_WIDTH for mark in "<>@[]`*~|\\{}&"}
"""What chat services read as a link, a mention or markup becomes its wide form, which none does."""
_RESERVATION_NEWS = {
    "reservation.activated": "has started",
    "reservation.preempting": "will be preempted",
    "reservation.reprieved": "will not be preempted after all",
    "reservation.preempted": "was preempted",
    "reservation.degraded": "has lost a node",
    "reservation.expired": "has ended early",
    "reservation.released": "has ended early",
}
_DAG_NEWS = {
    "dag.running": "has started",
    "dag.failed": "has failed",
    "dag.expired": "has expired",
    "task.displaced": "has lost a node",
    "task.retried": "has lost a node",
    "task.failed": "has lost a node",
}
_NODE_NEWS = {"node.down": "Down", "node.silent": "Down", "node.card_unusable": "GPU out of service"}


class Message(NamedTuple):
    recipient: str
    title: str
    body: str


def is_about_a_booking(event: Event) -> bool:
    """Of a task, only the loss of a node is news, and not if it had yet to start and has room elsewhere."""
    if event.type.startswith("task.") and ("nodes" not in event.data or event.data.get("placed")):
        return False
    return event.type in _RESERVATION_NEWS or event.type in _DAG_NEWS


def of_booking(event: Event, booking: Document) -> Message | None:
    """`booking` is as it is now, which may be long after the event."""
    news, reason = (_RESERVATION_NEWS | _DAG_NEWS)[event.type], event.data.get("reason")
    if event.type == "reservation.released" and booking.get("exit_code"):
        news, reason = "has failed", f"Its command exited with code {booking['exit_code']}."
    elif event.type == "reservation.released" and not reason:
        return None
    elif event.type == "reservation.expired" and booking["start"] is None:
        news = "never started"
    elif event.type == "reservation.expired" and booking["finished_at"] >= (booking["end"] or "never"):
        return None
    elif event.type == "reservation.preempting":
        news += f" at {_clock(booking['preempt_at'])}" if booking["preempt_at"] else ""
        reason = booking["reason"]
    if nodes := event.data.get("nodes"):
        reason = f"Lost: {units.some(nodes, _MOST_NAMED)}."
    return _about(booking, "DAG" if event.type in _DAG_NEWS else "Reservation", news, reason)


def of_ending(reservation: Document) -> Message:
    advice = f"For longer: berth reservations extend {reservation['id']} --by 1h"
    return _about(reservation, "Reservation", f"ends at {_clock(reservation['end'])}", advice)


def of_nodes(events: Sequence[Event]) -> Iterator[Message]:
    """One message for a rack that fails."""
    by_news: dict[str, list[str]] = {}
    for event in events:
        if news := _NODE_NEWS.get(event.type):
            card = f" (GPU {event.data['card']})" if "card" in event.data else ""
            by_news.setdefault(news, []).append(f"{event.subject}{card}")
    for news, names in by_news.items():
        title = f"{news}: {names[0] if len(names) == 1 else f'{len(names):,} on the cluster'}"
        yield _message(ADMINS, title, f"{news}: {units.some(names, _MOST_NAMED)}.", "See: berth nodes list")


def of_budgets(tenant: Tenant, now: datetime, low: float) -> Iterator[tuple[str, Message]]:
    """Each with a key that stays the same for as long as it should not be said again."""
    period = {
        "week": f"{now:%G-W%V}",
        "month": f"{now:%Y-%m}",
        "quarter": f"{now.year}-Q{(now.month + 2) // 3}",
        "year": f"{now.year}",
    }[tenant.budget_period]
    for pool, budgets in tenant.budgets.items():
        for resource, hours in budgets.items():
            left = tenant.budget_left.get(pool, {}).get(resource, hours)
            if hours and left <= low * hours:
                news = "nearly spent" if left else "spent"
                title = f"The {resource} budget of tenant {tenant.name} is {news}"
                body = (
                    f"Of {hours:,g} hours in pool {pool} for {period}, {left:,g} are neither used nor booked."
                )
                yield (
                    f"{tenant.name}/{pool}/{resource}/{hours}/{period}/{news}",
                    _message(ADMINS, title, body),
                )


def _about(booking: Document, kind: str, news: str, detail: str | None) -> Message:
    nodes = sorted({member["node"] for member in booking.get("placements", ())})
    return _message(
        booking["user"],
        f"{kind} {(booking['name'] or booking['id'])[:80]} {news}",
        *filter(None, [detail]),
        f"{kind} {booking['id']} of tenant {booking['tenant']}, in pool {booking['pool']}.",
        *([f"Nodes: {units.some(nodes, _MOST_NAMED)}."] if nodes else []),
    )


def _message(recipient: str, title: str, *lines: str) -> Message:
    return Message(recipient, _as_text(title), "\n".join(map(_as_text, lines)))


def _as_text(text: str) -> str:
    one_line = "".join(mark if mark.isprintable() else " " for mark in text[:_LONGEST_TEXT])
    return one_line.translate(_INERT).replace("://", ": //")


def _clock(instant: str) -> str:
    return f"{datetime.fromisoformat(instant).astimezone():%a %d %b %H:%M:%S %Z}"
