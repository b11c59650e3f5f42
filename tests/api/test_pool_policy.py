"""A pool's policy, and the durations that it allows."""

from tests.harness import expect

POLICY = {
    "default_duration": 3600,
    "max_duration": 7200,
    "auto_preempt": True,
    "max_grace": 300,
    "queue": {"order": "smallest", "patience": 86400},
}


def pool(berth, status=200, **policy):
    return expect(berth.put("/v1/pools/default", json=policy), status)


def test_a_put_keeps_the_newer_fields_that_it_leaves_out_and_null_clears_them(berth):
    plain = pool(berth)
    reply = pool(berth, **POLICY)
    assert reply == plain | POLICY == pool(berth, **reply)
    berth.restart()
    assert pool(berth, strategy="spread") == reply | {"strategy": "spread"}
    assert "max_duration" in pool(berth, 422, default_duration="3h")["detail"]
    assert pool(berth, **dict.fromkeys(POLICY)) == plain
