"""Sorts tasks into classes that share a memo of where they cannot start.

Room only shrinks while a schedule is drawn, so what blocked one task blocks the next of its class, and a
class reads each stretch of a timeline about once. That keeps a pass close to linear. Up to `EXACT_TASKS`
tasks, a class's tasks are identical and the memo changes no result. Past it they are only alike, and a task
may miss a gap that it would just have fitted.
"""

import numpy as np

from app.graph.search.tables import NO_MEMO, TIMELINE_ENTRIES, Records
from app.ledger.arrays import Ints

EXACT_TASKS = 5_000
_MOST_CLASSES = 256
_MOST_ENTRIES = 4_000_000
_EXACT = 0.0
_COARSENESS = ((_EXACT, _EXACT), (0.25, _EXACT), (1, _EXACT), (1, 0.5), (1, 1), (2, 2), (4, 4), (64, 64))
"""How many doublings of a duration, and of an amount, count as the same; finest first."""
_AMOUNTS = ("members", "read", "write", "cards", "card_share", "card_bytes")


def assign_memos(jobs: Records, wants: Ints, draws: Ints) -> int:
    """Set each job's `memo`. Returns how many entries the memos take."""
    amounts = [
        column for column in (*wants.T, *draws.T, *(jobs[name] for name in _AMOUNTS)) if np.ptp(column)
    ]
    places = _distinct([jobs["first_eligible"], jobs["eligible"]])
    most_classes = len(jobs) if len(jobs) <= EXACT_TASKS else _MOST_CLASSES + 2 * places.max()
    for of_durations, of_amounts in _COARSENESS:
        traits = [_bucket(jobs["duration_ms"], of_durations), *(_bucket(a, of_amounts) for a in amounts)]
        classes = _distinct([places, *traits])
        entries = np.zeros(classes.max() + 1, np.int64)
        entries[classes] = TIMELINE_ENTRIES + jobs["eligible"]
        entries *= np.bincount(classes, np.maximum(jobs["members"], jobs["draws"])) > 1
        if len(entries) <= most_classes and entries.sum() <= _MOST_ENTRIES:
            break
    jobs["memo"] = np.where(entries, entries.cumsum() - entries, NO_MEMO)[classes]
    return int(entries.sum())


def _bucket(values: Ints, doublings: float) -> Ints:
    if doublings == _EXACT:
        return values
    return np.where(values > 0, np.log2(values.clip(min=1)) // doublings, -1).astype(np.int64)


def _distinct(traits: list[Ints]) -> Ints:
    """Numbers from 0 that are equal where every trait is."""
    order = np.lexsort(traits)
    differs = np.any([np.diff(trait[order]) != 0 for trait in traits], axis=0)
    numbers = np.zeros(len(order), np.int64)
    numbers[order[1:]] = differs.cumsum()
    return numbers
