"""The search's one compiled entry point, and its cache."""

import hashlib
import inspect
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np

from app.graph.search import jit, lanes, passes, seating, tables
from app.graph.search.tables import Board, Frontier, Job, Jobs, Lane, Schedule, Steps, records

_loading = threading.Lock()


def load() -> Callable[..., int]:
    """`passes.try_orders`, compiled. It runs without the GIL, and takes its arguments by position."""
    with _loading:
        return _load()


@cache
def _load() -> Callable[..., int]:
    # Numba's cache notices changes to this file and to a closure's values, but not to what is called.
    sources = "".join(inspect.getsource(module) for module in (jit, lanes, passes, seating, tables))
    digest = hashlib.sha256(sources.encode()).hexdigest()

    def entry(*arguments: Any) -> int:
        _ = digest
        return passes.try_orders(*arguments)

    compile_: Callable[..., Any] = numba.njit
    try:
        dispatcher = compile_(entry, cache=True, nogil=True, **jit.OPTIONS)
    except RuntimeError:  # no directory can be written to, so each process compiles for itself
        dispatcher = compile_(entry, nogil=True, **jit.OPTIONS)
    dispatcher(*_no_orders())
    compiled: Callable[..., int] = dispatcher
    return compiled


def _no_orders() -> tuple[object, ...]:
    """Arguments of the right types that ask for nothing."""
    row, table, keys = np.zeros(0, np.int64), np.zeros((0, 0), np.int64), np.zeros(0)
    jobs = Jobs(records(Job, 0), table, table, row, table, table)
    board = Board(Steps(row, table, row), records(Lane, 0), table, table, keys, table, table)
    schedule, frontier = Schedule(row, row, row), Frontier(row, row, row, keys)
    return jobs, board, frontier, schedule, schedule, np.zeros((0, 0)), row, 0, 0, True, 0, 0, 0
