"""A DAG as Berth plans it, whatever format it came in. Defaults and tags are already applied."""

from collections.abc import Hashable

from app.ledger.model import Demand, Group, Value


class Retry(Value, frozen=True):
    max_retries: int = 0
    backoff_ms: int = 0


class Task(Value, frozen=True):
    id: str
    duration_ms: int
    demand: Demand = Demand()
    needs: tuple[str, ...] = ()
    count: int = 1
    timeout_ms: int | None = None
    retry: Retry = Retry()
    tags: tuple[str, ...] = ()
    kind: str | None = None
    """The rule or operator that it is a run of."""
    allow_failure: bool = False
    """Its dependants run, and the DAG can succeed, although it failed for good."""
    always_run: bool = False
    """It runs once its needs have ended in whatever state, and a failing DAG waits for it."""
    same: str | None = None
    apart: str | None = None
    near: tuple[str, ...] = ()
    guaranteed: bool = False
    """Its duration is its author's and no guess, so learning may lengthen it but never shortens it."""

    @property
    def group(self) -> Group:
        """A task is booked as a gang of this one group."""
        return Group(self.demand, self.count, same=self.same, apart=self.apart, near=self.near)

    @property
    def shape(self) -> Hashable:
        """Equal for tasks that need the same room, if for other lengths of time. None if it needs none."""
        return (self.demand, self.count, self.same, self.apart) if self.holds_capacity else None

    @property
    def holds_capacity(self) -> bool:
        """A task of no duration or no resources only keeps its place in the order."""
        return self.duration_ms > 0 and bool(self.demand.resources)


class Graph(Value, frozen=True):
    """A valid DAG: ids are distinct, `needs` are distinct and name tasks, and there is no cycle."""

    tasks: tuple[Task, ...]
    """In the order in which they were written."""
    fingerprint: str
    name: str | None = None
    max_parallel: int | None = None
    fail_fast: bool = True
    """False where its file asks that other branches carry on after a failure."""
    warnings: tuple[str, ...] = ()
    """What its file asked for that the plan does not carry over."""
