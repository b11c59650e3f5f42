"""The committed records, read from the tables on a connection of the auditor's own."""

import sqlite3
from typing import NamedTuple

from app.records.base import Event, Head
from app.store.mappings import MAPPINGS

_KINDS = (
    "pool",
    "workload",
    "node",
    "tenant",
    "reservation",
    "dag",
    "task",
    "bank",
    "slice",
    "meter",
    "series",
)
_MAY_BE_INSIDE = ("reservation", "dag", "task")
_RECENT = " UNION ALL ".join(
    f"SELECT '{kind}', key, document, retired_ms FROM {MAPPINGS[kind].table.name} WHERE retired_ms {test}"
    for kind in _KINDS
    for test in (["IS NULL", ">= :since_ms"] if kind in (*_MAY_BE_INSIDE, "series") else ["IS NULL"])
)


class Machine(NamedTuple):
    """A node with its operator's overrides applied."""

    pool: str
    state: str
    capacity: dict
    labels: dict
    taints: tuple
    lost: bool
    cards: tuple
    relocating: bool
    """Some of its bookings have yet to answer its last change."""


class Change(NamedTuple):
    kind: str
    old: object
    new: object


class Books:
    def __init__(self, path):
        self.connection = sqlite3.connect(path, isolation_level=None)
        self.head = self.previous_head = Head(0, 0, 0, 0, 0, 0)
        self.live = {kind: {} for kind in _KINDS}
        self.inside = {kind: {} for kind in _MAY_BE_INSIDE}
        """What is inside parent reservations is kept apart from the rest, and so are its changes."""
        self.nodes = self.previous_nodes = {}
        self.changes, self.changes_inside = {}, {}
        """By kind and key, what the last `read` found to be different."""
        self.events = []
        self.observed = {}
        """By name, the nodes of the outside work that the last batch may have recorded."""
        self._rows, self._version = set(), None

    def read(self):
        """False if nothing has been committed since the last time."""
        query = self.connection.execute
        self.previous_head, self.previous_nodes = self.head, self.nodes
        self.changes, self.changes_inside, self.events = {}, {}, []
        version, self._version = self._version, query("PRAGMA data_version").fetchall()
        if version == self._version:
            return False
        self.head = Head(*query("SELECT * FROM head").fetchone())
        after = (self.previous_head.last_event,)
        self.events = [Event(*row) for row in query("SELECT * FROM events WHERE cursor > ?", after)]
        rows = set(query(_RECENT, {"since_ms": self.previous_head.time_ms}))
        found = {(kind, key): None for kind, key, _, retired_ms in self._rows - rows if retired_ms is None}
        found |= {(kind, key): MAPPINGS[kind].decode(text) for kind, key, text, _ in rows - self._rows}
        self._rows = rows
        for event in self.events:  # an exit code that comes after the end is no new booking
            if event.type == "reservation.exited" and all(
                other.type == event.type for other in self.events if other.subject == event.subject
            ):
                found.pop(("reservation", event.subject), None)
        for (kind, key), new in sorted(found.items()):
            is_inside = kind in _MAY_BE_INSIDE and (key in self.inside[kind] or (new and new.within))
            live, changes = (self.inside, self.changes_inside) if is_inside else (self.live, self.changes)
            changes[kind, key] = Change(kind, live[kind].pop(key, None), new)
            if new is not None and getattr(new, "finished_ms", None) is None:
                live[kind][key] = new
        if changed := {key for kind, key in self.changes if kind == "node"}:
            live = self.live["node"].items()
            self.nodes = {name: _machine(one) if name in changed else self.nodes[name] for name, one in live}
        return True

    def has_answered(self, booking):
        return not any(self.nodes[member.node].relocating for member in booking.placements)

    def troubled(self):
        """The nodes whose changes the last commit may have answered."""
        changed = {event.subject for event in self.events if event.type.startswith("node.")}
        changed = changed.union(*self.observed.values())
        return changed | {name for name, node in self.previous_nodes.items() if node.relocating}

    def is_observed(self, booking):
        return booking is not None and booking.KIND == "reservation" and booking.request.name in self.observed

    def lineage(self, name):
        """A tenant, which the last commit may have deleted, and its ancestors."""
        tenant = self.live["tenant"].get(name) or self.changes["tenant", name].old
        return [tenant, *self.lineage(tenant.parent)] if tenant.parent else [tenant]

    def series_of(self, reservation):
        """The series that it is a date of, as that was before the last commit."""
        key = reservation.request.series
        change = self.changes.get(("series", key))
        return change.old if change else self.live["series"].get(key)

    def was_staged(self, reservation):
        series = self.series_of(reservation)
        return bool(series and series.admitting_until_ms is not None)

    def stored(self, kind, key):
        """A record, live or retired."""
        mapping = MAPPINGS[kind]
        row = self.connection.execute(f"SELECT document FROM {mapping.table.name} WHERE key = ?", (key,))
        return next((mapping.decode(text) for (text,) in row.fetchall()), None)


def _machine(node):
    state = node.overrides.state or node.declared.state
    if node.overrides.drain_pending and state == "ready":
        state = "draining"
    if node.silent and node.overrides.state != "draining":
        state = "down"
    declared, overrides = node.declared, node.overrides
    return Machine(
        declared.pool,
        state,
        declared.capacity | overrides.capacity,
        declared.labels | overrides.labels,
        declared.taints if overrides.taints is None else overrides.taints,
        node.silent or state == "down",
        declared.cards or (),
        node.relocates_at_ms is not None,
    )
