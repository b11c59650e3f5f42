"""The real engine in this process, with a clock that moves only when it is set."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Self

from app.engine.engine import Engine
from app.ledger.model import NodeSpec
from app.ledger.times import parse_instant
from app.service import lifecycle, nodes
from app.settings import Settings
from app.store.database import Database

Capacities = Mapping[str, Mapping[str, int]]
"""What each node has, in base units."""

START_MS = parse_instant("2027-03-01T00:00:00Z")
_LOCK_TIMEOUT_SECONDS = 5


class SimulatedService:
    def __init__(self, database_url: str, capacities: Capacities) -> None:
        self.capacities = capacities
        self.now_ms = START_MS
        self.database = Database(database_url, _LOCK_TIMEOUT_SECONDS)
        self.database.migrate()
        self.engine = Engine(self.database, Settings(), lambda: self.now_ms, lifecycle)
        specs = [NodeSpec(name, dict(capacity)) for name, capacity in capacities.items()]
        self.engine.run(lambda tx: nodes.register(tx, specs))

    @classmethod
    @contextmanager
    def on_sqlite(cls, capacities: Capacities) -> Iterator[Self]:
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(cls(f"sqlite:///{folder}/berth.db", capacities)) as service,
        ):
            yield service

    def close(self) -> None:
        self.database.close()
