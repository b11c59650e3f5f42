"""Compiled: when one task can start across all timelines, and on which nodes."""

from app.graph.search.jit import kernel
from app.graph.search.tables import (
    BOOKMARK_ENTRY,
    EMPTIEST,
    FIRST,
    GANG_ENTRY,
    NO_MEMO,
    POOL_ENTRY,
    TIMELINE_ENTRIES,
    WORK,
    Job,
    Jobs,
    Schedule,
    Timeline,
    Workspace,
)
from app.graph.search.timelines import Usage, covers, earliest, locate, members_at, take, take_card
from app.ledger.amounts import CARD
from app.ledger.arrays import Ints
from app.ledger.times import FOREVER

_COMPARED = 8
"""A task that need not wait compares this many nodes, not all that would do."""


@kernel
def usage_of(job: Job, want: Ints, timeline: Timeline) -> Usage:
    if job.read or job.write:
        want[0] = job.read * timeline.write_limit + job.write * timeline.read_limit
    from_each_card = job.card_bytes * CARD + job.card_share * timeline.card_bytes
    return Usage(want, job.cards, from_each_card, job.duration_ms)


@kernel
def earliest_by_memo(
    workspace: Workspace, timeline: Timeline, usage: Usage, entry: int, ready_ms: int, before_ms: int
) -> int:
    """As `earliest` for one member, leaping over the span in a memo's entry and keeping it up to date."""
    from_ms = until_ms = -FOREVER
    if entry != NO_MEMO:
        from_ms, until_ms = workspace.blocked[entry, 0], workspace.blocked[entry, 1]
    start_ms = ready_ms
    while True:
        if from_ms <= start_ms <= until_ms:
            ready_ms, start_ms = min(ready_ms, from_ms), until_ms
        limit_ms = min(before_ms, from_ms) if start_ms < from_ms else before_ms
        start_ms = earliest(workspace.steps, timeline, usage, 1, start_ms, limit_ms)
        if start_ms < limit_ms or limit_ms == before_ms:
            break
    if entry != NO_MEMO and start_ms > ready_ms:
        workspace.blocked[entry, 0], workspace.blocked[entry, 1] = ready_ms, start_ms
    return start_ms


@kernel
def score(workspace: Workspace, timeline: Timeline, start_ms: int, choice: int) -> float:
    """Lower is better. Packing keeps off the nodes with cards before anything else."""
    slot, left = locate(workspace.steps.starts, timeline, start_ms), 0.0
    for row in range(len(workspace.weights)):
        left += workspace.steps.free[slot, row] * workspace.weights[row]
    return -left if choice == EMPTIEST else left + timeline.has_cards * len(workspace.weights)


@kernel
def scan_order(workspace: Workspace, job: Job, memo: int, choice: int, placed: int) -> tuple[int, int]:
    """Where among its timelines a task's scan begins, and how many it goes round before it takes the rest.

    Spreading goes round the nodes. A large graph resumes a little before where its last such task went,
    since the timelines before that are mostly full.
    """
    if choice == EMPTIEST and job.eligible:
        return placed % job.eligible, job.eligible
    if memo == NO_MEMO or not job.ring:
        return 0, 0
    return min(max(workspace.blocked[memo + BOOKMARK_ENTRY, 0] - _COMPARED, 0), job.ring), job.ring


@kernel
def best_timeline(
    jobs: Jobs,
    workspace: Workspace,
    task: int,
    memo: int,
    ready_ms: int,
    before_ms: int,
    choice: int,
    placed: int,
) -> tuple[int, int]:
    """The first start of one member before `before_ms`, and its timeline; FOREVER if there is none."""
    job: Job = jobs.records[task]
    best_ms, best, best_score, compared, visited = FOREVER, -1, 0.0, 0, 0
    first, ring = scan_order(workspace, job, memo, choice, placed)
    while visited < job.eligible and before_ms > ready_ms:
        position = visited if visited >= ring else first + visited - ring * (first + visited >= ring)
        visited += 1
        entry = NO_MEMO if memo == NO_MEMO else memo + TIMELINE_ENTRIES + position
        if (
            entry != NO_MEMO
            and workspace.blocked[entry, 1] >= before_ms
            and workspace.blocked[entry, 0] <= ready_ms
        ):
            continue
        number = jobs.eligible[job.first_eligible + position]
        timeline: Timeline = workspace.timelines[number]
        usage = usage_of(job, jobs.wants[task], timeline)
        if not covers(workspace.most, number, usage, 1):
            continue
        start_ms = earliest_by_memo(workspace, timeline, usage, entry, ready_ms, before_ms)
        if start_ms >= before_ms:
            continue
        if choice == FIRST or job.eligible == 1:
            best_ms, best, compared = start_ms, position, _COMPARED
        else:
            timeline_score = score(workspace, timeline, start_ms, choice)
            compared = 1 if start_ms < best_ms else compared + 1
            if start_ms < best_ms or timeline_score < best_score:
                best_ms, best, best_score = start_ms, position, timeline_score
        before_ms = best_ms + (compared < _COMPARED)
    workspace.steps.counters[WORK] += visited >> 1
    if best < 0:
        return FOREVER, -1
    if memo != NO_MEMO:
        workspace.blocked[memo + BOOKMARK_ENTRY, 0] = best
    return best_ms, jobs.eligible[job.first_eligible + best]


@kernel
def count_fitting(jobs: Jobs, workspace: Workspace, task: int, start_ms: int) -> bool:
    """Whether the whole gang can start at an instant. If not, `workspace.fitting` has each node's count."""
    job: Job = jobs.records[task]
    fitting = 0
    for position in range(job.eligible):
        timeline: Timeline = workspace.timelines[jobs.eligible[job.first_eligible + position]]
        here = members_at(
            workspace.steps, timeline, usage_of(job, jobs.wants[task], timeline), start_ms, job.members
        )
        workspace.fitting[position, 0], workspace.fitting[position, 1] = here, start_ms
        fitting += here
        if fitting >= job.members:
            return True
    return False


@kernel
def next_chance(jobs: Jobs, workspace: Workspace, task: int, start_ms: int) -> int:
    """After `count_fitting` has failed: the first instant by which the nodes take enough more members."""
    job: Job = jobs.records[task]
    counted_ms, fitting = start_ms, 0
    for position in range(job.eligible):
        fitting += workspace.fitting[position, 0]
    while start_ms < FOREVER:
        next_ms = FOREVER
        for position in range(job.eligible):
            while workspace.fitting[position, 1] == start_ms:
                if start_ms > counted_ms:
                    workspace.fitting[position, 0] += 1
                    fitting += 1
                    if fitting >= job.members:
                        return start_ms
                timeline: Timeline = workspace.timelines[jobs.eligible[job.first_eligible + position]]
                usage, more = usage_of(job, jobs.wants[task], timeline), workspace.fitting[position, 0] + 1
                workspace.fitting[position, 1] = earliest(
                    workspace.steps, timeline, usage, more, start_ms, FOREVER
                )
            next_ms = min(next_ms, workspace.fitting[position, 1])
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
        elif count_fitting(jobs, workspace, task, start_ms):
            break
        else:
            start_ms = next_chance(jobs, workspace, task, start_ms)
    if memo != NO_MEMO and start_ms > ready_ms:
        workspace.blocked[entry, 0], workspace.blocked[entry, 1] = ready_ms, start_ms
    return start_ms


@kernel
def first_start(
    jobs: Jobs, workspace: Workspace, task: int, memo: int, ready_ms: int, choice: int, placed: int
) -> tuple[int, int]:
    """When both the pool's timeline and the nodes have room, and the timeline for a task of one member."""
    job: Job = jobs.records[task]
    start_ms, fits_ms, timeline = ready_ms, -FOREVER, -1
    while start_ms < FOREVER:
        if job.draws:
            entry = NO_MEMO if memo == NO_MEMO else memo + POOL_ENTRY
            usage = Usage(jobs.draws[task], 0, 0, job.duration_ms)
            start_ms = earliest_by_memo(
                workspace, workspace.timelines[len(workspace.timelines) - 1], usage, entry, start_ms, FOREVER
            )
        if start_ms in (fits_ms, FOREVER) or not job.members:
            break
        if job.members == 1:
            fits_ms, timeline = best_timeline(jobs, workspace, task, memo, start_ms, FOREVER, choice, placed)
        else:
            fits_ms = gang_start(jobs, workspace, task, memo, start_ms)
        if fits_ms == start_ms:
            break
        start_ms = fits_ms
    return start_ms, timeline


@kernel
def assign(
    jobs: Jobs, workspace: Workspace, schedule: Schedule, task: int, number: int, choice: int, placed: int
) -> None:
    """Book a task at its start in the schedule: on the timeline given or, for a gang, member by member."""
    job: Job = jobs.records[task]
    start_ms = schedule.starts_ms[task]
    if job.draws:
        usage = Usage(jobs.draws[task], 0, 0, job.duration_ms)
        take(workspace.steps, workspace.timelines[len(workspace.timelines) - 1], usage, start_ms)
    for member in range(job.members):
        memo = job.memo
        while number < 0:  # the members were counted, so if a memo hides them, they are found without it
            _, number = best_timeline(
                jobs, workspace, task, memo, start_ms, start_ms + 1, choice, placed + member
            )
            memo = NO_MEMO
        usage = usage_of(job, jobs.wants[task], workspace.timelines[number])
        first, stop = take(workspace.steps, workspace.timelines[number], usage, start_ms)
        for card in range(job.cards):
            taken = take_card(workspace.steps, first, stop, usage, choice == EMPTIEST)
            schedule.cards[job.first_card + member * job.cards + card] = taken
        schedule.timelines[job.first_member + member], number = number, -1
