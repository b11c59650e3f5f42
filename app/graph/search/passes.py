"""Compiled: serial schedule generation. Tasks are taken by priority, each at its earliest start."""

from app.graph.search.assignment import assign, first_start
from app.graph.search.jit import kernel, spliced
from app.graph.search.tables import (
    BACKWARD,
    FORWARD,
    NO_MEMO,
    USED,
    WORK,
    Frontier,
    Job,
    Jobs,
    Schedule,
    Timeline,
    Workspace,
)
from app.ledger.arrays import Floats, Ints
from app.ledger.times import FOREVER

_WORK_FOR_A_TASK = 12


@kernel
def precedes(keys: Floats, task: int, other: int) -> bool:
    return bool((keys[task] < keys[other]) | ((keys[task] == keys[other]) & (task < other)))


@kernel
def push(heap: Ints, size: int, keys: Floats, task: int) -> None:
    while size and precedes(keys, task, heap[(size - 1) >> 1]):
        heap[size] = heap[(size - 1) >> 1]
        size = (size - 1) >> 1
    heap[size] = task


@kernel
def pop(heap: Ints, size: int, keys: Floats) -> int:
    """Remove the first task of a heap that is left with `size`."""
    first: int = heap[0]
    hole, child = 0, 1
    while child < size:
        child += precedes(keys, heap[child + 1], heap[child])
        heap[hole] = heap[child]
        hole, child = child, 2 * child + 1
    push(heap, hole, keys, heap[size])
    return first


@kernel
def wipe(workspace: Workspace, direction: int) -> None:
    for number in range(len(workspace.timelines)):
        timeline: Timeline = workspace.timelines[number]
        timeline.first = timeline.low = timeline.high = workspace.original[direction, number]
        timeline.length = workspace.original[direction, number + 1] - timeline.first - 1
    for entry in range(len(workspace.blocked)):
        workspace.blocked[entry, 0] = workspace.blocked[entry, 1] = -FOREVER
    workspace.steps.counters[USED] = workspace.original[BACKWARD, len(workspace.timelines)]
    workspace.steps.counters[WORK] += len(workspace.timelines) + (len(workspace.blocked) >> 2)


@kernel
def release_roots(jobs: Jobs, frontier: Frontier, direction: int, from_ms: int) -> int:
    """Begin a pass. Returns how many tasks wait for nothing."""
    size = 0
    for task in range(len(jobs.records)):
        release_ms = jobs.records[task].release_ms if direction == FORWARD else from_ms
        frontier.ready_ms[task] = max(from_ms, release_ms)
        frontier.unmet[task] = (
            jobs.edge_offsets[1 - direction, task + 1] - jobs.edge_offsets[1 - direction, task]
        )
        if not frontier.unmet[task]:
            push(frontier.heap, size, frontier.keys, task)
            size += 1
    return size


@spliced
def draw(
    jobs: Jobs,
    workspace: Workspace,
    frontier: Frontier,
    schedule: Schedule,
    direction: int,
    from_ms: int,
    choice: int,
    books: bool,
) -> tuple[int, int]:
    """Draw one schedule, lowest key first. Returns its end, or FOREVER and the task that has no place."""
    wipe(workspace, direction)
    workspace.steps.counters[WORK] += _WORK_FOR_A_TASK * len(jobs.records) + jobs.edges.shape[1]
    size, last_end_ms, placed = release_roots(jobs, frontier, direction, from_ms), from_ms, 0
    while size:
        size -= 1
        task = pop(frontier.heap, size, frontier.keys)
        job: Job = jobs.records[task]
        memo = job.memo
        while True:
            start_ms, timeline = first_start(
                jobs, workspace, task, memo, frontier.ready_ms[task], choice, placed
            )
            if start_ms < FOREVER:
                break
            if memo == NO_MEMO:
                return FOREVER, task
            memo = NO_MEMO  # a memo may be too wary, and must not be the reason for a refusal
        schedule.starts_ms[task], end_ms = start_ms, start_ms + job.duration_ms
        if books:
            assign(jobs, workspace, schedule, task, timeline, choice, placed)
        last_end_ms, placed = max(last_end_ms, end_ms), placed + job.members
        for edge in range(jobs.edge_offsets[direction, task], jobs.edge_offsets[direction, task + 1]):
            waiting = jobs.edges[direction, edge]
            frontier.ready_ms[waiting] = max(frontier.ready_ms[waiting], end_ms)
            frontier.unmet[waiting] -= 1
            if not frontier.unmet[waiting]:
                push(frontier.heap, size, frontier.keys, waiting)
                size += 1
    return last_end_ms, -1


@kernel
def copy(source: Ints, target: Ints) -> None:
    for position in range(len(source)):
        target[position] = source[position]


def try_orders(
    jobs: Jobs,
    workspace: Workspace,
    frontier: Frontier,
    draft: Schedule,
    best: Schedule,
    orders: Floats,
    ends_ms: Ints,
    passes: int,
    choice: int,
    books: bool,
    to_beat_ms: int,
    enough_ms: int,
    most_work: int,
) -> int:
    """Draw each row of `orders` in `passes` passes, backward and forward alternately, while work is left.

    The last pass goes forward. Each takes first what ended last in the one before, which closes gaps.
    A row becomes the starts of its best forward pass, `ends_ms` gets that pass's end, and `best` any
    schedule that beats `to_beat_ms`. Returns a task that found no place, or -1.
    """
    stuck = -1
    for row in range(len(orders)):
        for task in range(len(jobs.records)):
            key = orders[row, task]
            frontier.keys[task] = key if passes & 1 else -(key + jobs.records[task].duration_ms)
        end_ms = to_beat_ms
        for passes_left in range(passes, 0, -1):
            direction = FORWARD if passes_left & 1 else BACKWARD
            from_ms = 0 if direction == FORWARD else -end_ms
            end_ms, unplaced = draw(jobs, workspace, frontier, draft, direction, from_ms, choice, books)
            if end_ms == FOREVER:
                stuck = unplaced
                break
            for task in range(len(jobs.records)):
                frontier.keys[task] = -(draft.starts_ms[task] + jobs.records[task].duration_ms)
            if direction == FORWARD and end_ms <= ends_ms[row]:
                ends_ms[row] = end_ms
                for task in range(len(jobs.records)):
                    orders[row, task] = draft.starts_ms[task]
            if direction == FORWARD and end_ms < to_beat_ms:
                to_beat_ms = end_ms
                copy(draft.starts_ms, best.starts_ms)
                copy(draft.timelines, best.timelines)
                copy(draft.cards, best.cards)
            if to_beat_ms <= enough_ms or (
                direction == FORWARD and workspace.steps.counters[WORK] > most_work
            ):
                return stuck
    return stuck
