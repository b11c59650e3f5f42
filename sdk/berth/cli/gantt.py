"""A plan as a Gantt chart that fits a terminal, whatever the number of tasks."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from rich.cells import cell_len

from berth import units
from berth.cli.terminal import STATE_STYLES, Piece, escaped, fitted
from berth.replies import Document

BLOCKS, ASCII = "░▒▓█", ".-=#"
"""From a few tasks at once to the most that a row has."""

_SECOND_MS = 1000
_LONGEST_LABEL = 36
_NOTE_WIDTH = 8
_NARROWEST_FOR_NOTES = 50
_TICK_WIDTH = 12
_TICK_SECONDS = (0.01, 0.1, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800)
_TICK_SECONDS_BY_HOURS = tuple(3600 * hours for hours in (1, 2, 3, 6, 12, 24, 48, 168, 720, 8760))
_NUMBERING = re.compile(r"(?i)[\W_]*(?:id)?\d+\)?$|\(\d+\)")
_BY_URGENCY = ("failed", "running", "ready", "waiting", "cancelled", "succeeded", "skipped")


class _Bar(NamedTuple):
    task: str
    state: str
    start_ms: int
    end_ms: int


class _Row(NamedTuple):
    label: str
    bars: list[_Bar]
    tally: str = ""


def chart(
    tasks: Sequence[Document], critical: Collection[str], width: int, most_rows: int, shades: str = BLOCKS
) -> list[list[Piece]]:
    """A row a task, in order of start. Where that is more than `most_rows`, tasks share rows."""
    bars = [
        _Bar(task["id"], task["state"], _milliseconds(task["start"]), _milliseconds(task["end"]))
        for task in tasks
        if task["start"] and task["end"]
    ]
    if not bars:
        return []
    bars.sort(key=lambda bar: (bar.start_ms, bar.end_ms))
    rows, critical = _rows(bars, most_rows), set(critical)
    origin_ms = bars[0].start_ms
    span_ms = max(max(bar.end_ms for bar in bars) - origin_ms, 1)
    widest = max(cell_len(escaped(row.label)) + len(row.tally) for row in rows)
    label_width = min(widest, _LONGEST_LABEL, width // 3)
    note_width = _NOTE_WIDTH if width >= _NARROWEST_FOR_NOTES else 0
    cells = max(width - label_width - note_width - 3, 1)
    lines: list[list[Piece]] = [[" " * (label_width + 3), (_axis(span_ms, cells), "dim")]]
    for row in rows:
        is_critical = any(bar.task in critical for bar in row.bars)
        seconds = (max(bar.end_ms for bar in row.bars) - row.bars[0].start_ms) / _SECOND_MS
        lines.append(
            [
                "* " if is_critical else "  ",
                (_label(row, label_width) + " ", "bold" if is_critical else ""),
                (_track(row.bars, origin_ms, span_ms, cells, shades), _style(row.bars)),
                (units.duration(seconds).rjust(note_width) if note_width else "", "dim"),
            ]
        )
    return lines + [[(line[:width], "dim")] for line in _legend(len(rows), len(bars), len(tasks))]


def _milliseconds(instant: str) -> int:
    return round(datetime.fromisoformat(instant).timestamp() * _SECOND_MS)


def _rows(bars: list[_Bar], most_rows: int) -> list[_Row]:
    """Tasks whose ids differ only in a number share a row; failing that, those that start together."""
    if len(bars) <= most_rows:
        return [_Row(bar.task, [bar]) for bar in bars]
    families = defaultdict(list)
    for bar in bars:
        families[_family(bar)].append(bar)
    if 1 < len(families) <= most_rows:
        return [_shared(members) for members in families.values()]
    edges = [len(bars) * row // most_rows for row in range(most_rows + 1)]
    return [_shared(bars[edges[row] : edges[row + 1]]) for row in range(most_rows)]


def _family(bar: _Bar) -> str:
    return _NUMBERING.sub("", bar.task) or "tasks"


def _shared(bars: list[_Bar]) -> _Row:
    if len(bars) == 1:
        return _Row(bars[0].task, bars)
    if len(set(map(_family, bars))) == 1:
        return _Row(_family(bars[0]), bars, f" x{len(bars)}")
    return _Row(bars[0].task, bars, f" +{len(bars) - 1}")


def _label(row: _Row, width: int) -> str:
    """A long id loses its middle, as ids tend to differ at their ends."""
    name, room = escaped(row.label), max(width - len(row.tally), 4)
    if cell_len(name) > room:
        tail = name[-(room * 2 // 3) :]
        name = fitted(name, room - cell_len(tail)) + tail if room - cell_len(tail) > 2 else fitted(name, room)
    return fitted(name + row.tally, width)


def _track(bars: list[_Bar], origin_ms: int, span_ms: int, cells: int, shades: str) -> str:
    """Each task marks a cell at least. A shared row is shaded by the task time in each cell."""
    busy = Counter[int]()
    for bar in bars:
        start, end = (cells * (instant_ms - origin_ms) for instant_ms in (bar.start_ms, bar.end_ms))
        first = min(_nearest(start, span_ms), cells - 1)
        for cell in range(first, max(_nearest(end, span_ms), first + 1)):
            busy[cell] += span_ms if len(bars) == 1 else max(min(end - start, span_ms), 1)
    most = max(busy.values())
    return "".join(
        shades[math.ceil(len(shades) * busy[cell] / most) - 1] if busy[cell] else " " for cell in range(cells)
    )


def _nearest(numerator: int, denominator: int) -> int:
    return (2 * numerator + denominator) // (2 * denominator)


def _style(bars: list[_Bar]) -> str:
    states = {bar.state for bar in bars}
    state = next((state for state in _BY_URGENCY if state in states), "waiting")
    return {"waiting": "blue", "ready": "yellow"}.get(state) or STATE_STYLES[state]


def _axis(span_ms: int, cells: int) -> str:
    cells_a_second = cells * _SECOND_MS / span_ms
    steps = (*_TICK_SECONDS, *_TICK_SECONDS_BY_HOURS)
    step_seconds = next((step for step in steps if step * cells_a_second >= _TICK_WIDTH), span_ms)
    axis = "|0"
    for tick in range(1, cells):
        cell, label = round(tick * step_seconds * cells_a_second), f"|{units.duration(tick * step_seconds)}"
        if cell + len(label) > cells:
            break
        axis = axis.ljust(cell) + label
    return axis


def _legend(rows: int, bars: int, tasks: int) -> Iterator[str]:
    yield "* on the critical path"
    if rows < bars:
        yield "Denser: more tasks at once"
    if bars < tasks:
        yield f"Not drawn: {units.count(tasks - bars, 'task')} with no window."
