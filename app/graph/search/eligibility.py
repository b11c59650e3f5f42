"""Which nodes each task may sit on, and in what order the search looks at them."""

from collections.abc import Hashable

import numpy as np

from app.graph.search.pool import PoolSteps
from app.ledger.accounts import Account
from app.ledger.amounts import GPU, Amounts
from app.ledger.arrays import Ints, Mask
from app.ledger.fit import Footprint

GROUP = "main"
"""A task is booked as a gang of one group."""


class Eligibility:
    """The distinct sets of nodes on which tasks may sit."""

    def __init__(self, pool: PoolSteps) -> None:
        self._fleet = pool.fleet
        self.has_cards: Mask = pool.fleet.index.has_cards
        self._sets: list[Ints] = []
        self._by_content: dict[bytes, int] = {}
        self._by_demand: dict[Hashable, int] = {}
        self._nowhere = self._number(np.zeros(0, np.int64))

    def of(self, footprint: Footprint, count: int, accounts: list[Account]) -> tuple[int, Amounts]:
        """The number of the need's set, and the most that a member is granted on a node in it."""
        demand = footprint.demand
        if not count or not footprint.plain.keys() <= self._fleet.rows.keys():
            return self._nowhere, footprint.granted
        key = (
            demand.selector,
            demand.tolerations,
            demand.nodes,
            demand.on_gpu_node,
            demand.card_rules,
            footprint.takes_cards,
        )
        if key not in self._by_demand:
            columns = self._fleet.index.eligible(demand)
            self._by_demand[key] = self._number(
                columns[self.has_cards[columns] | (not footprint.takes_cards)]
            )
        number = self._by_demand[key]
        if (demand.exclusive and accounts) or (
            footprint.card_bytes and any(b.resource == GPU for b in accounts)
        ):
            return self._affordable(self._sets[number], footprint, count, accounts)
        return number, footprint.granted

    def timelines(self) -> tuple[Ints, list[Ints]]:
        """The columns of all sets, and each set as positions among them.

        Nodes without cards come first, then smaller ones, so that the first that fits is a frugal choice.
        """
        fleet = self._fleet
        used = np.zeros(len(self.has_cards), bool)
        for columns in self._sets:
            used[columns] = True
        columns = fleet.index.order[used[fleet.index.order]]
        size = np.zeros(len(columns))
        for _, row in sorted(fleet.rows.items()):
            offered = fleet.offered[row, columns]
            size += offered / offered.max(initial=1)
        columns = columns[np.lexsort((size, self.has_cards[columns]))]
        timeline_of = np.zeros(len(used), np.int64)
        timeline_of[columns] = np.arange(len(columns))
        return columns, [np.sort(timeline_of[members]) for members in self._sets]

    def _affordable(
        self, columns: Ints, footprint: Footprint, count: int, accounts: list[Account]
    ) -> tuple[int, Amounts]:
        """Where the grant depends on the node, keep the nodes that a quota can pay for, at the dearest."""
        fleet = self._fleet
        alike = columns if footprint.demand.exclusive else fleet.card_bytes[columns]
        _, examples, kinds = np.unique(alike, return_index=True, return_inverse=True)
        affordable, most = np.zeros(len(examples), bool), dict(footprint.granted)
        for kind, column in enumerate(columns[examples].tolist()):
            granted = footprint.grant(fleet, column, (), GROUP).granted
            if footprint.card_bytes <= fleet.card_bytes[column] and all(
                granted.get(account.resource, 0) * count <= account.limit for account in accounts
            ):
                affordable[kind] = True
                most |= {resource: max(units, most.get(resource, 0)) for resource, units in granted.items()}
        return self._number(columns[affordable[kinds]]), most

    def _number(self, columns: Ints) -> int:
        number = self._by_content.setdefault(columns.tobytes(), len(self._sets))
        if number == len(self._sets):
            self._sets.append(columns)
        return number
