"""A pool's policy, and the durations that it allows."""

from tests.banks import Bank
from tests.harness import at, expect

POLICY = {
    "default_duration": 3600,
    "max_duration": 7200,
    "auto_preempt": True,
    "max_grace": 300,
    "queue": {"order": "smallest", "patience": 86400, "half_life": 3600, "weights": {"gpu": 10, "cpu": 0.1}},
}


def pool(berth, status=200, **policy):
    return expect(berth.put("/v1/pools/default", json=policy), status)


def test_a_put_keeps_the_newer_fields_that_it_leaves_out_and_null_clears_them(berth):
    assert berth.read("pools/default")["max_grace"] == 30
    assert expect(berth.put("/v1/pools/new", json={}), 201)["max_grace"] == 30
    assert pool(berth, max_grace=0)["max_grace"] == 0
    plain = pool(berth, max_grace=None)
    reply = pool(berth, **POLICY)
    assert reply == plain | POLICY | {"etag": reply["etag"]} == pool(berth, **reply)
    berth.restart()
    spread = pool(berth, strategy="spread")
    assert spread == reply | {"strategy": "spread", "etag": spread["etag"]}
    by_arrival = POLICY["queue"] | {"order": "arrival", "patience": None}
    assert pool(berth, queue={"order": "arrival"})["queue"] == by_arrival
    assert pool(berth, queue={"weights": None})["queue"] == by_arrival | {"weights": {}}
    assert "max_duration" in pool(berth, 422, default_duration="3h")["detail"]
    assert pool(berth, **dict.fromkeys(POLICY)) == plain


def test_durations_bind_everyone_but_admins_and_banks(secured):
    secured.node("n1", cpu=8, memory="8Gi")
    team = secured.member("team")
    earlier = team.reserve({"cpu": 1}, duration="5h")
    pool(secured, max_duration="2h")
    assert team.reserve({"cpu": 1})["end"] == at(7200)
    pool(secured, default_duration="1h")
    booking = team.reserve({"cpu": 1})
    assert (booking["end"], booking["duration"]) == (at(3600), 3600)
    expect(team.ask({"cpu": 1}, end=at(7201)), 422, "invalid_request")
    for change in ({"duration": 7201}, {"end": None}):
        expect(team.patch(f"/v1/reservations/{booking['id']}", json=change), 422, "invalid_request")
    expect(team.patch(f"/v1/reservations/{booking['id']}", json={"duration": 7200}), 200)
    expect(team.patch(f"/v1/reservations/{earlier['id']}", json={"duration": "4h"}), 200)
    assert secured.reserve({"cpu": 1}, tenant="team")["end"] is None
    (block,) = Bank(team).create(spare=1)["blocks"]
    assert team.read(f"reservations/{block['reservation']}")["end"] is None
