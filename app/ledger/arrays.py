"""The array types that the ledger works in, and a few operations that numpy lacks."""

import copy
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
T = TypeVar("T")


def with_own_arrays(holder: T) -> T:
    """A shallow copy of an object that shares no array with it."""
    twin = copy.copy(holder)
    vars(twin).update({name: a.copy() for name, a in vars(holder).items() if isinstance(a, np.ndarray)})
    return twin


def widened(array: Ints, width: int, fill: int = 0) -> Ints:
    """A copy with at least `width` columns, and room to grow so that copying stays rare."""
    wider = np.full((*array.shape[:-1], max(width, 2 * array.shape[-1])), fill, dtype=array.dtype)
    wider[..., : array.shape[-1]] = array
    return wider


def distinct(values: Ints) -> Ints:
    """In order. `np.unique` hashes them first, which takes ten times as long."""
    values = np.sort(values)
    is_first = np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    return values[is_first]


def joined_ranges(firsts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Many integer ranges joined into one array, and where each begins in it."""
    begins = np.cumsum(counts) - counts
    return np.repeat(firsts - begins, counts) + np.arange(counts.sum()), begins


def fingerprints(rows: Sequence[Ints | Mask]) -> Ints:
    """A number for each column of these rows. Equal columns share it, and others almost never do."""
    mixed = np.zeros(len(rows[0]), np.int64)
    for row in rows:
        mixed += row
        mixed *= 0x2545F4914F6CDD1D  # odd, and meant to wrap
    return mixed
