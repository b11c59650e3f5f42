from app.engine.backlog import Backlog
from app.engine.caller import Caller

FLOOD, OTHER, AGENT = (
    Caller("a", "scheduler", "flood"),
    Caller("b", "scheduler", "other"),
    Caller("c", "agent"),
)


def filled(limit, caller, count):
    backlog = Backlog(limit)
    assert [backlog.add(n, caller, 1) for n in range(count)] == [None] * count
    return backlog


def test_a_tenant_alone_has_the_whole_backlog_and_whole_batches():
    backlog = filled(300, FLOOD, 300)
    assert backlog.add("more", FLOOD, 1) == "more"
    assert backlog.take() + backlog.take() == list(range(300))
    assert not backlog


def test_a_full_backlog_refuses_the_newest_of_the_longest_line():
    backlog = filled(10, FLOOD, 10)
    assert [backlog.add(f"other {n}", OTHER, 1) for n in range(6)] == [9, 8, 7, 6, 5, "other 5"]
    assert len(backlog) == 10


def test_a_quiet_tenant_is_in_the_next_batch_and_batches_stay_short_after_it():
    backlog = filled(1000, FLOOD, 500)
    backlog.add("quiet", OTHER, 1)
    assert backlog.take() == [0, "quiet", 1]
    assert backlog.take() == [2, 3]


def test_busy_tenants_share_whole_batches_equally():
    backlog = filled(1000, FLOOD, 500)
    for _ in range(200):
        backlog.add("other", OTHER, 1)
    batch = backlog.take()
    assert (len(batch), batch.count("other")) == (256, 128)


def test_heartbeats_are_never_paced_and_pace_nobody():
    backlog = filled(1000, AGENT, 100)
    backlog.add("quiet", OTHER, 1)
    assert len(backlog.take()) == 101
    backlog = filled(1000, FLOOD, 100)
    backlog.add("heartbeat", AGENT, 1)
    assert len(backlog.take()) == 101
