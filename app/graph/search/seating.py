"""Compiled: when one task can start across all lanes, and on which nodes."""

from app.graph.search.jit import kernel
from app.graph.search.lanes import Draw, covers, earliest, locate, seats_at, take, take_card
from app.graph.search.tables import (
    BOOKMARK_ENTRY,
    EMPTIEST,
    FIRST,
    GANG_ENTRY,
    LANE_ENTRIES,
    NO_MEMO,
    POOL_ENTRY,
    WORK,
    Job,
    Jobs,
    Lane,
    Schedule,
    Workspace,
)
from app.ledger.amounts import CARD
from app.ledger.arrays import Ints
from app.ledger.times import FOREVER

_COMPARED = 8
"""A task that need not wait compares this many nodes, not all that would do."""


@kernel
def draw_of(job: Job, want: Ints, lane: Lane) -> Draw:
    if job.read or job.write:
        want[0] = job.read * lane.write_limit + job.write * lane.read_limit
    from_each_card = job.card_bytes * CARD + job.card_share * lane.card_bytes
    return Draw(want, job.cards, from_each_card, job.duration_ms)


@kernel
def opening(workspace: Workspace, lane: Lane, draw: Draw, entry: int, ready_ms: int, before_ms: int) -> int:
    """As `earliest` for one member, leaping over the span in a memo's entry and keeping it up to date."""
    from_ms = until_ms = -FOREVER
    if entry != NO_MEMO:
        from_ms, until_ms = workspace.blocked[entry, 0], workspace.blocked[entry, 1]
    start_ms = ready_ms
    while True:
        if from_ms <= start_ms <= until_ms:
            ready_ms, start_ms = min(ready_ms, from_ms), until_ms
        limit_ms = min(before_ms, from_ms) if start_ms < from_ms else before_ms
        start_ms = earliest(workspace.steps, lane, draw, 1, start_ms, limit_ms)
        if start_ms < limit_ms or limit_ms == before_ms:
            break
    if entry != NO_MEMO and start_ms > ready_ms:
        workspace.blocked[entry, 0], workspace.blocked[entry, 1] = ready_ms, start_ms
    return start_ms


@kernel
def score(workspace: Workspace, lane: Lane, start_ms: int, choice: int) -> float:
    """Lower is better. Packing keeps off the nodes with cards before anything else."""
    slot, left = locate(workspace.steps.starts, lane, start_ms), 0.0
    for row in range(len(workspace.weights)):
        left += workspace.steps.free[slot, row] * workspace.weights[row]
    return -left if choice == EMPTIEST else left + lane.has_cards * len(workspace.weights)


@kernel
def scan_order(workspace: Workspace, job: Job, memo: int, choice: int, turn: int) -> tuple[int, int]:
    """Where among its lanes a task's scan begins, and how many it goes round before it takes the rest.

    Spreading takes turns. A large graph resumes a little before where its last such task went, since the
    lanes before that are mostly full.
    """
    if choice == EMPTIEST and job.eligible:
        return turn % job.eligible, job.eligible
    if memo == NO_MEMO or not job.ring:
        return 0, 0
    return min(max(workspace.blocked[memo + BOOKMARK_ENTRY, 0] - _COMPARED, 0), job.ring), job.ring


@kernel
def best_lane(
    jobs: Jobs,
    workspace: Workspace,
    task: int,
    memo: int,
    ready_ms: int,
    before_ms: int,
    choice: int,
    turn: int,
) -> tuple[int, int]:
    """The first start of one member before `before_ms`, and its lane; FOREVER if there is none."""
    job: Job = jobs.records[task]
    best_ms, best, best_score, compared, visited = FOREVER, -1, 0.0, 0, 0
    first, ring = scan_order(workspace, job, memo, choice, turn)
    while visited < job.eligible and before_ms > ready_ms:
        position = visited if visited >= ring else first + visited - ring * (first + visited >= ring)
        visited += 1
        entry = NO_MEMO if memo == NO_MEMO else memo + LANE_ENTRIES + position
        if (
            entry != NO_MEMO
            and workspace.blocked[entry, 1] >= before_ms
            and workspace.blocked[entry, 0] <= ready_ms
        ):
            continue
        number = jobs.eligible[job.first_eligible + position]
        lane: Lane = workspace.lanes[number]
        draw = draw_of(job, jobs.wants[task], lane)
        if not covers(workspace.most, number, draw, 1):
            continue
        start_ms = opening(workspace, lane, draw, entry, ready_ms, before_ms)
        if start_ms >= before_ms:
            continue
        if choice == FIRST or job.eligible == 1:
            best_ms, best, compared = start_ms, position, _COMPARED
        else:
            lane_score = score(workspace, lane, start_ms, choice)
            compared = 1 if start_ms < best_ms else compared + 1
            if start_ms < best_ms or lane_score < best_score:
                best_ms, best, best_score = start_ms, position, lane_score
        before_ms = best_ms + (compared < _COMPARED)
    workspace.steps.counters[WORK] += visited >> 1
    if best < 0:
        return FOREVER, -1
    if memo != NO_MEMO:
        workspace.blocked[memo + BOOKMARK_ENTRY, 0] = best
    return best_ms, jobs.eligible[job.first_eligible + best]


@kernel
def count_seats(jobs: Jobs, workspace: Workspace, task: int, start_ms: int) -> bool:
    """Whether the whole gang can start at an instant. If not, `board.seats` has every lane's count."""
    job: Job = jobs.records[task]
    seats = 0
    for position in range(job.eligible):
        lane: Lane = workspace.lanes[jobs.eligible[job.first_eligible + position]]
        here = seats_at(workspace.steps, lane, draw_of(job, jobs.wants[task], lane), start_ms, job.members)
        workspace.seats[position, 0], workspace.seats[position, 1] = here, start_ms
        seats += here
        if seats >= job.members:
            return True
    return False


@kernel
def next_chance(jobs: Jobs, workspace: Workspace, task: int, start_ms: int) -> int:
    """After `count_seats` has failed: the first instant by which the lanes have gained enough seats."""
    job: Job = jobs.records[task]
    counted_ms, seats = start_ms, 0
    for position in range(job.eligible):
        seats += workspace.seats[position, 0]
    while start_ms < FOREVER:
        next_ms = FOREVER
        for position in range(job.eligible):
            while workspace.seats[position, 1] == start_ms:
                if start_ms > counted_ms:
                    workspace.seats[position, 0] += 1
                    seats += 1
                    if seats >= job.members:
                        return start_ms
                lane: Lane = workspace.lanes[jobs.eligible[job.first_eligible + position]]
                draw, more = draw_of(job, jobs.wants[task], lane), workspace.seats[position, 0] + 1
                workspace.seats[position, 1] = earliest(workspace.steps, lane, draw, more, start_ms, FOREVER)
            next_ms = min(next_ms, workspace.seats[position, 1])
        workspace.steps.counters[WORK] += job.eligible >> 1
        start_ms = next_ms
    return FOREVER


@kernel
def gang_start(jobs: Jobs, workspace: Workspace, task: int, memo: int, ready_ms: int) -> int:
    """The first start at which all members fit together."""
    entry, start_ms = memo + GANG_ENTRY, ready_ms
    while start_ms < FOREVER:
        if memo != NO_MEMO and workspace.blocked[entry, 0] <= start_ms < workspace.blocked[entry, 1]:
            ready_ms, start_ms = min(ready_ms, workspace.blocked[entry, 0]), workspace.blocked[entry, 1]
        elif count_seats(jobs, workspace, task, start_ms):
            break
        else:
            start_ms = next_chance(jobs, workspace, task, start_ms)
    if memo != NO_MEMO and start_ms > ready_ms:
        workspace.blocked[entry, 0], workspace.blocked[entry, 1] = ready_ms, start_ms
    return start_ms


@kernel
def first_start(
    jobs: Jobs, workspace: Workspace, task: int, memo: int, ready_ms: int, choice: int, turn: int
) -> tuple[int, int]:
    """When both the pool's lane and the nodes have room, and the lane for a task of one member."""
    job: Job = jobs.records[task]
    start_ms, seated_ms, lane = ready_ms, -FOREVER, -1
    while start_ms < FOREVER:
        if job.draws:
            entry = NO_MEMO if memo == NO_MEMO else memo + POOL_ENTRY
            draw = Draw(jobs.draws[task], 0, 0, job.duration_ms)
            start_ms = opening(
                workspace, workspace.lanes[len(workspace.lanes) - 1], draw, entry, start_ms, FOREVER
            )
        if start_ms in (seated_ms, FOREVER) or not job.members:
            break
        if job.members == 1:
            seated_ms, lane = best_lane(jobs, workspace, task, memo, start_ms, FOREVER, choice, turn)
        else:
            seated_ms = gang_start(jobs, workspace, task, memo, start_ms)
        if seated_ms == start_ms:
            break
        start_ms = seated_ms
    return start_ms, lane


@kernel
def seat(
    jobs: Jobs, workspace: Workspace, schedule: Schedule, task: int, number: int, choice: int, turn: int
) -> None:
    """Book a task at its start in the schedule: on the lane given or, for a gang, member by member."""
    job: Job = jobs.records[task]
    start_ms = schedule.starts_ms[task]
    if job.draws:
        draw = Draw(jobs.draws[task], 0, 0, job.duration_ms)
        take(workspace.steps, workspace.lanes[len(workspace.lanes) - 1], draw, start_ms)
    for member in range(job.members):
        memo = job.memo
        while number < 0:  # the seats were counted, so if a memo hides them, they are found without it
            _, number = best_lane(jobs, workspace, task, memo, start_ms, start_ms + 1, choice, turn + member)
            memo = NO_MEMO
        draw = draw_of(job, jobs.wants[task], workspace.lanes[number])
        first, stop = take(workspace.steps, workspace.lanes[number], draw, start_ms)
        for card in range(job.cards):
            taken = take_card(workspace.steps, first, stop, draw, choice == EMPTIEST)
            schedule.cards[job.first_card + member * job.cards + card] = taken
        schedule.lanes[job.first_member + member], number = number, -1
