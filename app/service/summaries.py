"""What the summaries are drawn from. It is copied on the writer, and worked through off it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

from app.engine.transaction import Transaction
from app.ledger.gauges import overcommitted
from app.ledger.ledger import Ledger
from app.ledger.model import Hold, NodeSpec
from app.records.dags import Dag, Task
from app.records.reservations import Reservation
from app.service import pools


class Bookings(NamedTuple):
    """All that are live at one moment. Records are immutable, so their dictionaries are copied flat."""

    now_ms: int
    reservations: dict[str, Reservation]
    tasks: dict[str, Task]
    dags: dict[str, Dag]


def bookings(tx: Transaction) -> Bookings:
    state = tx.state
    return Bookings(tx.now_ms, state.reservations.copy(), state.all(Task).copy(), state.all(Dag).copy())


def holds_on(tx: Transaction, ledger: Ledger, node: str) -> Iterator[tuple[Hold, Reservation | Task]]:
    owners = ledger.owners_on(node)
    holders = cast("list[Reservation | Task]", list(map(tx.state.get, owners)))
    return zip(list(map(ledger.holds.__getitem__, owners)), holders, strict=True)


def namer(tx: Transaction) -> Callable[[Reservation | Task], str | None]:
    """Says what a hold is called: a task's after its DAG, and a block's after its bank."""
    dags = tx.state.all(Dag).copy()
    return lambda one: dags[one.dag].options.name if isinstance(one, Task) else one.request.name or one.bank


def closed_nodes(tx: Transaction) -> list[NodeSpec]:
    """Those that are draining or down."""
    return [
        spec for ledger in pools.ledgers(tx) for spec in ledger.fleet.specs.values() if spec.state != "ready"
    ]


def overcommitted_nodes(tx: Transaction) -> list[NodeSpec]:
    return [
        tx.state.nodes[name].spec
        for ledger in pools.ledgers(tx)
        for name in overcommitted(ledger, ledger.fleet.index.order)
    ]
