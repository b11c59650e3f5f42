"""A total that holds draw on wherever they sit: a pool's shared resource, or a tenant's quota."""

import copy
from collections.abc import Collection

import numpy as np

from app.ledger.arrays import Ints
from app.ledger.model import Window
from app.ledger.timelines import Timelines


class Account:
    def __init__(self, resource: str, limit: int, tenant: str | None, drawn: Collection[tuple[Window, int]]):
        self.resource = resource
        self.limit = limit
        self.tenant = tenant
        """Whose quota this is; None for a shared resource."""
        # A limit set under existing holds leaves a balance below zero, maybe further than int64 reaches.
        self._dtype: type = object if sum(units for _, units in drawn) > 2**62 else np.int64
        self._timeline = Timelines(1, self._dtype)
        self._timeline.reset(0, np.array([limit], self._dtype))
        for window, units in drawn:
            self.take(window, units)

    def copy(self) -> "Account":
        twin = copy.copy(self)
        twin._timeline = self._timeline.copy()
        return twin

    def take(self, window: Window, units: int) -> None:
        self._timeline.take(0, window, np.array([units], self._dtype))

    def give_back(self, window: Window, units: int) -> None:
        self._timeline.give_back(0, window, np.array([units], self._dtype))

    def least(self, window: Window) -> int:
        return int(self._timeline.least(0, window)[0])

    def steps(self) -> tuple[Ints, Ints]:
        """When each step starts, and what is left in it (never less than nothing)."""
        starts, free = self._timeline.steps(0)
        return starts, np.maximum(free[0], 0).astype(np.int64)
