"""The ready nodes that a program may use, with nothing booked. Every count is the ledger's own fit."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

import numpy as np
from msgspec.structs import replace

from app.ledger.amounts import CORE, CPU, MEMORY, Amounts
from app.ledger.arrays import Ints
from app.ledger.fit import Footprint, Headroom, copies, fits, rows_read
from app.ledger.fleet import Fleet
from app.ledger.model import NODE_ITSELF, Demand, Group, Policy


class IdlePool:
    """A node is known by its position in name order, and a seat is the position of the driver's node."""

    def __init__(self, fleet: Fleet, policy: Policy, where: Demand, max_members: int) -> None:
        """`where` has the selector and the tolerations. The fleet must not change while this is in use."""
        self.policy = policy
        self._where = where
        self._max_members = max_members
        columns = fleet.index.eligible(where)
        self._room = Headroom(fleet, columns, fleet.offered.take(columns, axis=1))
        read = self._room.free[rows_read(fleet, self._member(1))]
        _, self._samples, self._alike = np.unique(read, axis=1, return_index=True, return_counts=True)

    def __len__(self) -> int:
        return len(self._room.columns)

    @property
    def largest_memory_bytes(self) -> int:
        return int(self._offered(self._room, MEMORY).max(initial=0))

    @property
    def mean_cores(self) -> Fraction:
        specs = map(self._room.fleet.specs.__getitem__, self._room.columns.tolist())
        return Fraction(sum(spec.capacity.get(CPU, 0) for spec in specs), CORE * len(self))

    def workers_beside(self, driver_bytes: int, containers: Sequence[int]) -> tuple[Ints, Ints]:
        """A seat on each kind of node that holds the driver, and how many workers of each size then fit."""
        kinds, driver = self._room.only(self._samples), self._member(driver_bytes)
        hosts = fits(kinds, driver).nonzero()[0]
        most = self._max_members - 1
        parallel = np.zeros((len(containers), len(hosts)), np.int64)
        if len(hosts):
            seated = kinds.only(hosts)
            seated.free[:] -= self._taken(driver)[:, None]
            for row, worker in zip(parallel, map(self._member, containers), strict=True):
                alone = np.minimum(copies(kinds, worker), most)
                row[:] = alone @ self._alike - alone[hosts] + np.minimum(copies(seated, worker), most)
        return self._samples[hosts], np.minimum(parallel, most).T

    def groups(self, seat: int, driver_bytes: int, workers: Mapping[int, int]) -> list[Group]:
        """The driver, and on each node one member that covers what any size of worker takes there.

        `workers` has the number of each container size. Every member is pinned, so the ledger has no choice
        to make. All sizes fill the nodes in one order, so there are never more members than workers.
        """
        driver = self._member(driver_bytes)
        left = self._room._replace(free=self._room.free.copy())
        left.free[:, seat] -= self._taken(driver)
        left = left.only(np.argsort(-self._offered(left, MEMORY), kind="stable"))
        most = np.zeros((len(self), 2), np.int64)
        for container_bytes, count in workers.items():
            worker = self._member(container_bytes)
            filled = np.minimum(np.minimum(copies(left, worker), count).cumsum(), count)
            each = (worker.granted[CPU], worker.granted[MEMORY])
            most = np.maximum(most, np.outer(np.diff(filled, prepend=0), each))
        alike: dict[tuple[int, int], list[int]] = {}
        for column, (cpu, memory) in zip(left.columns.tolist(), most.tolist(), strict=True):
            if cpu:
                alike.setdefault((cpu, memory), []).append(column)
        return [self._pinned("driver", driver.granted, [self._room.columns.item(seat)])] + [
            self._pinned(f"workers-{number}", {CPU: cpu, MEMORY: memory}, columns)
            for number, ((cpu, memory), columns) in enumerate(alike.items(), 1)
        ]

    def admits(self, groups: Sequence[Group]) -> bool:
        """Whether groups that have one member on each of their nodes all fit together."""
        fleet = self._room.fleet
        free = np.zeros_like(fleet.offered)
        free[:, self._room.columns] = self._room.free
        for group in groups:
            footprint = Footprint(group.demand, self.policy)
            columns = np.array([fleet.columns[node] for node in group.demand.nodes])
            if not fits(Headroom(fleet, columns, free[:, columns]), footprint).all():
                return False
            free[:, columns] -= self._taken(footprint)[:, None]
        return sum(group.count for group in groups) <= self._max_members

    def _member(self, container_bytes: int) -> Footprint:
        return Footprint(Demand.of({CPU: CORE, MEMORY: container_bytes}), self.policy)

    def _taken(self, footprint: Footprint) -> Ints:
        """Cores and memory take the same rows of every node."""
        fleet, column = self._room.fleet, self._room.columns.item(0)
        return np.array(fleet.taken(column, [footprint.grant(fleet, column, (), "")], self.policy.shared))

    def _pinned(self, name: str, resources: Amounts, columns: list[int]) -> Group:
        pinned = Demand.of(resources, nodes=[self._room.fleet.specs[column].name for column in columns])
        demand = replace(pinned, selector=self._where.selector, tolerations=self._where.tolerations)
        return Group(demand, len(columns), name, apart=NODE_ITSELF if len(columns) > 1 else None)

    @staticmethod
    def _offered(room: Headroom, resource: str) -> Ints:
        row = room.fleet.rows.get(resource)
        return np.zeros_like(room.columns) if row is None else room.free[row]


def pareto_front(parallel: Ints) -> Iterator[int]:
    """The rows that no other row matches or beats in every column; of equal rows, the first."""
    left = np.argsort(-parallel.sum(axis=1), kind="stable")
    while len(left):
        yield left.item(0)
        left = left[(parallel[left] > parallel[left[0]]).any(axis=1)]
