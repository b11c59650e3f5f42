"""What a run should reach: each fault, check, command, refusal and event."""

from tests.simulation.faults import FAULTS

_EXPECTED = {
    "fault": ", ".join(FAULTS),
    "audit": """memory, no trace, what fits is booked, claim is free, victim was borrowing,
        reservation waits in the queue for a reason, task waits in the queue for a reason,
        bank waits in the queue for a reason, first by priority, first by share, first by arrival,
        claim binds,
        victim is needed, best of count_range, best of duration_range, best of alternatives,
        near is one rack, one island if it can, own budget, ancestor's budget, bank's budget, meter is exact,
        learned from runs, gave way,
        large dag, wide task, task starts in free room,
        task waits for a reason, inside its parent, moves with its parent,
        waits inside for a reason, series is whole""",
    "search": "off the writer",
    "command": """reserve (reject), reserve (later), reserve (queue), reserve (preempt), reserve with key,
        replay, contend, reserve dry run, amend, resize, release, renew, read, plan dag, book dag, refuse dag,
        withdraw dag, add tasks, report, report several, renew dag, close dag, cancel dag, open parent,
        change parent, reserve inside, act inside, book dag inside, book series, withdraw series,
        release series, put bank, delete bank, take slice, release slice, register nodes, take inventory,
        resize node, drain node, drain dry run, reopen node, heartbeat, delete node, put pool, delete pool,
        agent heartbeat, hand over, observe, put tenant, delete tenant""",
    "refusal": """insufficient_capacity, unsatisfiable, quota_exceeded, budget_exceeded, deadline_unreachable,
        forbidden, in_use, invalid_state, overloaded, store_unavailable""",
}
_EVENTS = {
    "reservation": """queued scheduled activated changed moved degraded recovered impossible possible
        preempting reprieved released expired preempted""",
    "node": "created updated ready draining down silent card_unusable card_usable handed_over deleted",
    "series": "created released ended",
    "dag": "scheduled running replanned late grown opened closed succeeded failed expired cancelled",
    "task": """ready started succeeded failed skipped cancelled retried extended overdue lapsed blocked
        displaced postponed""",
    "bank": "created updated stalled recovered deleted",
    "slice": "taken released expired lost",
}
OF_MANY_DAGS = {("event", "task.postponed")} | {
    ("audit", name) for name in ("gave way", "large dag", "wide task", "task starts in free room")
}
RARE = OF_MANY_DAGS | {
    ("audit", "first by arrival"),
    ("audit", "moves with its parent"),
    ("audit", "victim was borrowing"),
    ("audit", "waits inside for a reason"),
    ("command", "withdraw series"),
    ("event", "dag.opened"),
    ("event", "reservation.possible"),
}
"""It may take a long run to reach these."""


def never_reached(tally):
    expected = {(group, name.strip()) for group, names in _EXPECTED.items() for name in names.split(",")}
    expected |= {("event", f"{noun}.{verb}") for noun, verbs in _EVENTS.items() for verb in verbs.split()}
    return {one for one in expected if not tally[one]}
