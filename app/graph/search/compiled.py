"""The search's one compiled entry point, and its cache."""

import hashlib
import inspect
import threading
from collections.abc import Callable
from functools import cache

import numpy as np

from app.graph.search import jit, lanes, passes, seating, tables
from app.graph.search.tables import Board, Frontier, Job, Jobs, Lane, Schedule, Steps, records

_loading = threading.Lock()


def load() -> Callable[..., int]:
    """`passes.try_orders`, compiled. Only the first call is slow."""
    with _loading:
        return _load()


@cache
def _load() -> Callable[..., int]:
    # Numba's cache notices changes only to the entry's own file, so its name stands for all the others.
    sources = "".join(inspect.getsource(module) for module in (jit, lanes, passes, seating, tables))
    passes.try_orders.__qualname__ = f"try_orders_{hashlib.sha256(sources.encode()).hexdigest()[:16]}"
    try_orders: Callable[..., int]
    try:
        try_orders = jit.entry(passes.try_orders, cache=True)
    except RuntimeError:  # no directory can be written to, so each process compiles for itself
        try_orders = jit.entry(passes.try_orders, cache=False)
    try_orders(*_no_orders())
    return try_orders


def _no_orders() -> tuple[object, ...]:
    """Arguments of the right types that ask for nothing."""
    row, table, keys = np.zeros(0, np.int64), np.zeros((0, 0), np.int64), np.zeros(0)
    jobs = Jobs(records(Job, 0), table, table, row, table, table)
    board = Board(Steps(row, table, row), records(Lane, 0), table, table, keys, table, table)
    schedule, frontier = Schedule(row, row, row), Frontier(row, row, row, keys)
    return jobs, board, frontier, schedule, schedule, np.zeros((0, 0)), row, 0, 0, True, 0, 0, 0
