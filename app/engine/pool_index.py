"""A pool's ledger, its queue, and what else is derived from its records."""

from app.engine.pending import PendingQueue, Sweep
from app.engine.searches import BackgroundSearches
from app.ledger.model import Policy
from app.records.reservations import Reservation
from app.scheduler.scored_ledger import Mark, ScoredLedger
from app.store.journal import Address


class PoolIndex:
    def __init__(self, policy: Policy, now_ms: int) -> None:
        self.ledger = ScoredLedger(policy)
        self.ledger.now_ms = now_ms
        self.pending = PendingQueue()
        self.searches = BackgroundSearches(self.ledger)
        self.sweeps: dict[str, Sweep] = {}
        """Walks through the queue that have paused, by their purpose."""
        self.wanting_room: set[Address] = set()
        self.untried: list[Address] = []
        """What is left of a run over `wanting_room` that has paused."""
        self.paused_at: Mark | None = None
        self.is_retry_due = False
        """Whether room was freed during such a pause, so that another run must follow."""
        self.retried_since: Mark | None = None
        """The state of the ledger when the last run began."""
        self.held_in_part: set[Address] = set()
        """Degraded reservations that have not started, and keep some of their members' room."""
        self.preemptible: dict[str, Reservation] = {}
