"""Results for each demand that a booking spoils only in part: on the one node that it touches."""

from collections import OrderedDict
from typing import Generic, TypeVar

import numpy as np

from app.ledger.arrays import Ints
from app.ledger.model import Demand

Result = TypeVar("Result")
_LONGEST_LOG = 65_536
_MOST_DEMANDS = 1_024
_MOST_CELLS = 6_000_000


class DemandCache(Generic[Result]):
    def __init__(self) -> None:
        self._touched: list[int] = []
        self._results: OrderedDict[Demand, tuple[Result, int, int]] = OrderedDict()
        self._cells = 0

    def touch(self, column: int) -> None:
        if self._results:
            self._touched.append(column)
            if len(self._touched) > _LONGEST_LOG:
                self.forget()

    def forget(self) -> None:
        self._results.clear()
        self._touched.clear()
        self._cells = 0

    def take(self, demand: Demand, most_touches: int) -> tuple[Result, Ints] | None:
        """A kept result and the columns touched since, unless starting again would be quicker."""
        if demand not in self._results:
            return None
        result, seen, cells = self._results.pop(demand)
        self._cells -= cells
        if len(self._touched) - seen > most_touches:
            return None
        return result, np.array(list(set(self._touched[seen:])), np.int64)

    def keep(self, demand: Demand, result: Result, cells: int) -> None:
        self._results[demand] = result, len(self._touched), cells
        self._cells += cells
        while len(self._results) > _MOST_DEMANDS or self._cells > _MOST_CELLS:
            self._cells -= self._results.popitem(last=False)[1][2]
