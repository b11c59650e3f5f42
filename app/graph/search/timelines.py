"""Compiled: finding and taking room on one timeline. These are the constraints of `app.ledger.fit`."""

from typing import NamedTuple

from app.graph.search.jit import kernel
from app.graph.search.tables import LEAST_SLACK, USED, WORK, Steps, Timeline
from app.ledger.arrays import Ints

_WORK_TO_LOCATE = 4


class Usage(NamedTuple):
    """What one member takes from one timeline."""

    want: Ints
    cards: int
    from_each_card: int
    duration_ms: int


@kernel
def locate(starts: Ints, timeline: Timeline, instant_ms: int) -> int:
    """The slot that holds the instant."""
    slot, length = timeline.first, timeline.length
    while length > 1:
        half = length >> 1
        slot += half * (starts[slot + half] <= instant_ms)
        length -= half
    return slot


@kernel
def covers(free: Ints, slot: int, usage: Usage, members: int) -> bool:
    """Whether so many members fit in one step."""
    short = False
    for row in range(len(usage.want)):
        short |= free[slot, row] < usage.want[row] * members
    if short or not usage.cards:
        return not short
    shares = 0
    for row in range(len(usage.want), free.shape[1]):
        if free[slot, row] >= usage.from_each_card:
            shares += 1 if members == 1 else free[slot, row] // usage.from_each_card
    return shares >= usage.cards * members


@kernel
def least(steps: Steps, slot: int, end_ms: int, row: int) -> int:
    """The least that a row has free from a slot until an instant."""
    lowest: int = steps.free[slot, row]
    last = slot + 1
    while steps.starts[last] < end_ms:
        lowest = min(lowest, steps.free[last, row])
        last += 1
    steps.counters[WORK] += last - slot
    return lowest


@kernel
def members_on_cards(steps: Steps, slot: int, end_ms: int, usage: Usage) -> int:
    """How many members the cards take, when each keeps its cards throughout."""
    shares = 0
    for row in range(len(usage.want), steps.free.shape[1]):
        shares += least(steps, slot, end_ms, row) // usage.from_each_card
    return shares // usage.cards


@kernel
def members_at(steps: Steps, timeline: Timeline, usage: Usage, start_ms: int, wanted: int) -> int:
    """How many members can start at an instant, up to `wanted`."""
    slot, end_ms = locate(steps.starts, timeline, start_ms), start_ms + usage.duration_ms
    fitting = min(wanted, members_on_cards(steps, slot, end_ms, usage)) if usage.cards else wanted
    for row in range(len(usage.want)):
        if fitting and usage.want[row]:
            fitting = min(fitting, least(steps, slot, end_ms, row) // usage.want[row])
    return fitting


@kernel
def earliest(
    steps: Steps, timeline: Timeline, usage: Usage, members: int, start_ms: int, before_ms: int
) -> int:
    """The first start from `start_ms` on. A result of `before_ms` or more says only that none is earlier."""
    slot, read = locate(steps.starts, timeline, start_ms), _WORK_TO_LOCATE
    while start_ms < before_ms:
        read += 1
        if not covers(steps.free, slot, usage, members):
            start_ms = steps.starts[slot + 1]
        elif steps.starts[slot + 1] >= start_ms + usage.duration_ms:
            if not usage.cards:
                break
            slot = locate(steps.starts, timeline, start_ms)
            if members_on_cards(steps, slot, start_ms + usage.duration_ms, usage) >= members:
                break
            start_ms = steps.starts[slot + 1]
        slot += 1
    steps.counters[WORK] += read
    return start_ms


@kernel
def move(steps: Steps, source: int, target: int, count: int) -> None:
    """Copy slots to a place that may overlap them."""
    offset, stride = (count - 1, -1) if target > source else (0, 1)
    for _ in range(count):
        steps.starts[target + offset] = steps.starts[source + offset]
        for row in range(steps.free.shape[1]):
            steps.free[target + offset, row] = steps.free[source + offset, row]
        offset += stride
    steps.counters[WORK] += count >> 1


@kernel
def split(steps: Steps, timeline: Timeline, slot: int, instant_ms: int) -> int:
    """Make a step begin at an instant that the slot holds, and return its slot. The shorter side moves."""
    if steps.starts[slot] == instant_ms:
        return slot
    before = slot + 1 - timeline.first
    if 2 * before < timeline.length:
        move(steps, timeline.first, timeline.first - 1, before)
        timeline.first -= 1
    else:
        move(steps, slot, slot + 1, timeline.length + 2 - before)
        slot += 1
    steps.starts[slot] = instant_ms
    timeline.length += 1
    return slot


@kernel
def make_room(steps: Steps, timeline: Timeline) -> None:
    """Move a timeline that cannot grow by two steps at either end to the middle of slots of its own."""
    if timeline.first - 2 < timeline.low or timeline.first + timeline.length + 3 > timeline.high:
        slack = timeline.length // 2 + LEAST_SLACK
        timeline.low = steps.counters[USED]
        timeline.high = steps.counters[USED] = timeline.low + timeline.length + 1 + 2 * slack
        move(steps, timeline.first, timeline.low + slack, timeline.length + 1)
        timeline.first = timeline.low + slack


@kernel
def take(steps: Steps, timeline: Timeline, usage: Usage, start_ms: int) -> tuple[int, int]:
    """Take all but the cards. Returns the window's first slot, and the slot after its last."""
    make_room(steps, timeline)
    first = split(steps, timeline, locate(steps.starts, timeline, start_ms), start_ms)
    stop, end_ms, steps_before = first, start_ms + usage.duration_ms, first - timeline.first
    while steps.starts[stop + 1] <= end_ms:
        stop += 1
    stop = split(steps, timeline, stop, end_ms)
    first = timeline.first + steps_before
    for slot in range(first, stop):
        for row in range(len(usage.want)):
            steps.free[slot, row] -= usage.want[row]
    steps.counters[WORK] += _WORK_TO_LOCATE + stop - first
    return first, stop


@kernel
def take_card(steps: Steps, first: int, stop: int, usage: Usage, emptiest: bool) -> int:
    """Take from the tightest or the emptiest card that has room in these slots, and return the card."""
    best_row, best_free = -1, 0
    for row in range(len(usage.want), steps.free.shape[1]):
        free = least(steps, first, steps.starts[stop], row)
        if free >= usage.from_each_card and (
            best_row < 0 or (free > best_free if emptiest else free < best_free)
        ):
            best_row, best_free = row, free
    for slot in range(first, stop):
        steps.free[slot, best_row] -= usage.from_each_card
    return best_row - len(usage.want)
