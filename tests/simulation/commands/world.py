"""What generators draw on: the seeded dice, the committed records, and a cluster's vocabulary."""

import random
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from app.engine.batch import Command
from app.ledger.model import Demand, Toleration
from app.records.requests import Request
from tests.simulation.commands import cards
from tests.simulation.commands.cards import GIB

CARD = 1_000_000
TENANTS = ("physics", "red", "blue")
_START_MS = 1_801_439_400_000
"""Ten minutes before a week and a month begin."""


@dataclass(slots=True)
class Step:
    """One command, and what its sender knows about it."""

    decide: Callable
    kind: str = ""
    then: Callable | None = None
    """Takes the acknowledged value, and returns the sender's next step, if any."""
    books: str | None = None
    """The name, unique to the request, of what it books."""
    changes: str | None = None
    """The reservation that its owner changes or releases."""
    request: Request | None = None
    """The reservation that it asks for."""
    observes: frozenset = frozenset()
    """The nodes on which it records outside work."""
    resumed: Command | None = None
    """Its command, once a search off the writer has been run for it."""
    dry_run: bool = False
    resent: bool = False
    """Whether it has an idempotency key, and so is sent again if its outcome is unknown."""


class Scale(NamedTuple):
    nodes: int
    crowd: int
    """With this many reservations live, schedulers release as often as they ask."""
    queueing: int = 1
    """The weight of `queue` among the seven ways of asking."""
    tasks: int = 8
    """The most that a DAG begins with."""
    members: int = 2
    """The most that a task has."""


SCALES = (Scale(6, 30), Scale(6, 30), Scale(18, 80), Scale(6, 120, queueing=12), Scale(72, 150, queueing=2))
MANY_DAGS = Scale(18, 30, tasks=210, members=40)
"""For every tenth seed. Its steps cost several times as much."""


class World:
    def __init__(self, seed, books):
        self.dice = random.Random(seed)
        self.scale = SCALES[seed % len(SCALES)] if seed % 10 else MANY_DAGS
        self.lists_cards = seed % 3 != 0
        self.nodes = tuple(f"n{number}" for number in range(self.scale.nodes))
        self.books = books
        self.now_ms = _START_MS
        self.follow_ups = deque()
        self._names = count()

    def chance(self, probability):
        return self.dice.random() < probability

    def pick(self, *options):
        return options[int(self.dice.random() * len(options))]

    def any_live(self, kind):
        records = self.books.live[kind]
        return self.pick(*records.values()) if records else None

    def new_name(self):
        return f"job{next(self._names)}"

    def pool(self):
        return "side" if self.chance(0.25) else "default"

    def within(self):
        return None

    def tenant(self):
        return self.pick("default", "default", "red", *TENANTS)

    def user(self):
        return self.pick(None, "ann", "ann", "bob")

    def span_ms(self):
        """Mostly round, so that windows often touch; sometimes a millisecond off."""
        return self.pick(1, 5, 10, 10, 20, 30, 60, 120) * 1_000 + self.pick(0, 0, 0, 0, 0, 0, 1, -1)

    def resources(self):
        resources = {"cpu": self.pick(1, 500, 1_000, 1_000, 2_000, 4_000)}
        extras = (
            {"memory": self.pick(GIB // 2, GIB, 3 * GIB, 8 * GIB)},
            {"gpu": self.pick(CARD // 4, CARD // 2, 600_000, CARD, 2 * CARD)},
            {"gpu_memory": self.pick(4, 8, 12) * GIB},
            {"membw_read": self.pick(0, 7, 10, 21), "membw_write": self.pick(1, 5, 19)},
            {"licence": self.pick(1, 2)},
            {f"nvidia.com/mig-{self.pick(*cards.PROFILES)}": 1} if self.lists_cards else {},
            {"gpu": self.pick(1, 2, 2, 3) * CARD} if self.lists_cards else {},
        )
        return resources | self.pick({}, {}, {}, extras[0], *extras)

    def demand(self, *, may_be_exclusive=False):
        demand = Demand.of(
            self.resources(),
            {"rack": [self.pick("r0", "r1")]} if self.chance(0.1) else None,
            [Toleration("team")] if self.chance(0.3) else (),
            self.dice.sample(self.nodes, 2) if self.chance(0.05) else (),
            exclusive=may_be_exclusive and self.chance(0.04),
        )
        return cards.particular(self, demand) if self.chance(0.3) else demand
