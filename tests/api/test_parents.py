"""Parent reservations: who may enter, what fits inside, and what follows when the parent changes."""

import pytest

from app.engine import transaction
from app.service import lifecycle
from app.service.dags import drafting
from tests.dags import Driven, cpu_task, submit
from tests.harness import at, expect
from tests.queues import events, queue, states, tenant
from tests.steps import change, nodes_of, set_state

HOUR = 3_600


def parent(berth, resources=None, **fields):
    return berth.reserve(resources, **{"open_to": ["default"]} | fields)


def seats(reservation):
    return [(member["node"], member["gpu_indexes"]) for member in reservation["placements"]]


def test_inside_is_a_small_pool_of_the_parents_own_cards_and_amounts(berth):
    berth.node("a", cpu=16, gpu=8)
    berth.node("b", cpu=16, gpu=8)
    berth.reserve({"gpu": 3}, nodes=["a"])
    team = parent(berth, {"cpu": 4, "gpu": 2}, nodes=["a"], duration="2h")
    assert (team["open_to"], team["within"], seats(team)) == (["default"], None, [("a", [3, 4])])

    whole = berth.reserve({"cpu": 1, "gpu": 1}, within=team["id"], duration="1h")
    halves = [berth.reserve({"gpu": 0.5}, within=team["id"]) for _ in range(2)]
    assert whole["within"] == team["id"]
    assert [seats(one) for one in (whole, *halves)] == [[("a", [3])], [("a", [4])], [("a", [4])]]
    full = berth.refusal("insufficient_capacity", {"gpu": 1}, within=team["id"], duration="1h")
    assert full["earliest_start"] == at(HOUR)
    assert {one["id"] for one in full["conflicts"]} <= {one["id"] for one in (whole, *halves)}
    assert "the parent" in berth.refusal("unsatisfiable", {"cpu": 5}, within=team["id"])["detail"]
    berth.refusal("unsatisfiable", {"cpu": 1}, within=team["id"], nodes=["b"])
    assert berth.read("nodes/a")["free"] == {"cpu": 12, "gpu": 3}
    assert [one["id"] for one in berth.read("reservations", within=team["id"])["items"]] == [
        one["id"] for one in (whole, *halves)
    ]


def test_shared_resources_and_bandwidth_inside_are_the_parents(berth):
    expect(berth.put("/v1/pools/default", json={"shared": {"license": 10}}), 200)
    berth.node("a", cpu=8, membw_read="100G", membw_write="50G")
    team = parent(berth, {"cpu": 8, "license": 2, "membw_read": "40G"})["id"]
    berth.reserve({"license": 2, "membw_write": "10G"}, within=team)
    berth.refusal("insufficient_capacity", {"cpu": 1, "license": 1}, within=team)
    berth.refusal("insufficient_capacity", {"membw_read": "21G"}, within=team)
    berth.reserve({"membw_read": "20G"}, within=team)
    berth.reserve({"license": 8})


def test_work_keeps_to_the_parents_window(berth, clock):
    berth.node("a", cpu=8)
    team = parent(berth, {"cpu": 2}, start=at(HOUR), duration="2h")
    inside = {"within": team["id"]}
    assert berth.refusal("insufficient_capacity", {"cpu": 1}, **inside)["earliest_start"] == at(HOUR)
    too_long = berth.refusal("unsatisfiable", {"cpu": 1}, when_full="later", duration="3h", **inside)
    assert too_long["latest_end"] == at(3 * HOUR)
    first = berth.reserve({"cpu": 2}, when_full="later", duration="90m", **inside)
    berth.refusal("insufficient_capacity", {"cpu": 1}, when_full="later", duration="1h", **inside)
    rest = berth.reserve({"cpu": 1}, when_full="later", **inside)
    assert (first["start"], rest["start"], rest["end"]) == (at(HOUR), at(2.5 * HOUR), at(3 * HOUR))
    assert change(berth, first, 409, "unsatisfiable", duration="3h")["latest_end"] == at(2.5 * HOUR)

    change(berth, team, duration="3h")
    assert berth.now(rest)["end"] == at(4 * HOUR)
    clock.go_to(5 * HOUR)
    ended = berth.now(rest)
    assert (ended["state"], ended["end"], ended["finished_at"]) == ("expired", at(4 * HOUR), at(4 * HOUR))
    expect(berth.ask({"cpu": 1}, **inside), 409, "invalid_state")


def test_flexible_requests_stop_at_the_parents_edges(berth):
    berth.node("a", cpu=8)
    inside = {"within": parent(berth, {"cpu": 5}, duration="2h")["id"]}
    assert berth.reserve({"cpu": 1}, min_duration="1h", duration="9h", **inside)["end"] == at(2 * HOUR)
    ways = [{"resources": {"cpu": 1}, "duration": duration} for duration in ("3h", "1h")]
    assert berth.reserve(alternatives=ways, **inside)["alternative"] == 1
    assert len(berth.reserve({"cpu": 1}, min_count=1, count=8, **inside)["placements"]) == 3


def test_the_inside_has_its_own_queue(berth, clock):
    berth.node("a", cpu=4)
    team = parent(berth, {"cpu": 4}, duration="3h")
    outside = queue(berth, 4, priority=9)
    running = berth.reserve({"cpu": 3}, within=team["id"], duration="1h")
    large = queue(berth, 4, within=team["id"], duration="1h")
    assert (large["position"], large["estimated_start"]) == (1, at(HOUR))
    berth.refusal("insufficient_capacity", {"cpu": 1}, within=team["id"], duration="2h")
    too_late = queue(berth, 4, within=team["id"], duration="90m")
    assert too_late["estimated_start"] is None
    berth.restart()
    clock.go_to(HOUR)
    assert states(berth, running, large, too_late, outside) == ["expired", "active", "queued", "queued"]
    clock.go_to(2 * HOUR)
    assert states(berth, too_late) == ["queued"]
    clock.go_to(3 * HOUR)
    assert states(berth, too_late, outside) == ["expired", "active"]


def test_tenants_take_turns_inside_by_what_they_use_there(berth):
    berth.node("a", cpu=2)
    for name in ("busy", "idle"):
        tenant(berth, name)
    inside = {"within": parent(berth, {"cpu": 2}, open_to=["busy", "idle"])["id"]}
    held = [berth.reserve({"cpu": 1}, tenant="busy", **inside) for _ in range(2)]
    waiting = [queue(berth, 1, tenant=name, **inside) for name in ("busy", "idle")]
    berth.release(held[0])
    assert states(berth, *waiting) == ["queued", "active"]


def test_only_the_owner_pays(berth, clock):
    berth.node("a", cpu=8)
    tenant(berth, "staff", quotas={"default": {"cpu": 4}})
    tenant(berth, "students", quotas={"default": {"cpu": 0}}, budgets={"default": {"cpu": 0}}, max_priority=1)
    team = parent(berth, {"cpu": 4}, tenant="staff", open_to=["students"], duration="1h")
    berth.refusal("quota_exceeded", {"cpu": 1}, tenant="staff")
    berth.reserve({"cpu": 2}, tenant="students", within=team["id"])
    berth.reserve({"cpu": 2}, tenant="staff", within=team["id"])
    expect(berth.ask({"cpu": 1}, tenant="students", within=team["id"], priority=2), 403)
    clock.go_to(HOUR)
    used = berth.read("usage", start=at(0), end=at(HOUR))["items"]
    assert [(one["tenant"], one["resource_seconds"]) for one in used] == [("staff", {"cpu": 4 * HOUR})]


def test_guests_read_and_enter_a_parent_and_strangers_find_nothing(secured):
    secured.node("a", cpu=8)
    owner, stranger = secured.member("staff"), secured.member("other")
    tenant(secured, "physics")
    tenant(secured, "optics", parent="physics")
    guest = secured.member("optics")
    team = parent(owner, {"cpu": 8}, open_to=["physics"], name="week")
    path = f"/v1/reservations/{team['id']}"

    blocked = guest.refusal("insufficient_capacity", {"cpu": 1})
    assert blocked["conflicts"][0]["id"] == team["id"]
    assert "`within`" in blocked["detail"]
    assert guest.now(team)["name"] == "week"
    assert [one["id"] for one in guest.read("reservations", open_to="optics")["items"]] == [team["id"]]
    job = guest.reserve({"cpu": 1}, within=team["id"])
    for refused in (guest.patch(path, json={"ttl": 5}), guest.post(f"{path}/renew"), guest.delete(path)):
        expect(refused, 403, "forbidden")
    assert owner.read("reservations", within=team["id"])["items"] == []
    assert [one["id"] for one in guest.read("reservations", within=team["id"])["items"]] == [job["id"]]

    unknown = expect(stranger.ask({"cpu": 1}, within="0" * 16), 404)["detail"]
    hidden = expect(stranger.ask({"cpu": 1}, within=team["id"]), 404)["detail"]
    assert hidden == unknown.replace("0" * 16, team["id"])
    expect(stranger.get(path), 404)
    expect(stranger.post("/v1/dags", json={"tasks": [cpu_task("a", 5)], "within": team["id"]}), 404)
    assert stranger.read("reservations", open_to="optics")["items"] == []
    assert team["id"] not in stranger.ask({"cpu": 1}).text


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_what_a_parent_cannot_be_is_refused(berth):
    berth.node("a", cpu=8, gpu=2, gpu_memory="80Gi")
    expect(berth.put("/v1/pools/other", json={}), 201)
    team, plain = parent(berth, {"cpu": 1, "gpu": 1}), berth.reserve({"cpu": 1})
    as_parent, inside = {"open_to": ["default"]}, {"within": team["id"]}
    for loc, fields in [
        ("preemptible", as_parent | {"preemptible": True}),
        ("when_full", as_parent | {"when_full": "queue"}),
        ("within", as_parent | inside),
        ("resources", as_parent | {"resources": {"gpu": 0.5}}),
        ("resources", as_parent | {"resources": {"gpu_memory": "8Gi"}}),
        ("alternatives", as_parent | {"resources": None, "alternatives": [{"resources": {"cpu": 1}}]}),
        ("open_to.0", {"open_to": ["nobody"]}),
        ("open_to", {"open_to": []}),
        ("within", {"within": plain["id"]}),
        ("when_full", inside | {"when_full": "preempt"}),
        ("pool", inside | {"pool": "other"}),
    ]:
        refusal = expect(berth.ask(**{"resources": {"cpu": 1}} | fields), 422)
        assert refusal["errors"][0]["loc"] == loc, fields
    change(berth, team, 422, resources={"gpu": 0.5})


def test_a_reduction_must_hold_what_is_inside(berth):
    for name in "ab":
        berth.node(name, cpu=8, gpu=4)
    team = parent(berth, {"cpu": 8, "gpu": 4}, count=2, duration="4h")
    inside = {"within": team["id"], "nodes": ["b"], "duration": "2h"}
    spare = berth.reserve({"gpu": 3}, **inside)
    job = berth.reserve({"cpu": 4, "gpu": 1}, **inside)
    berth.release(spare)
    for less in (
        {"duration": "1h"},
        {"resources": {"cpu": 3, "gpu": 4}},
        {"resources": {"cpu": 8}},
        {"drop": [1]},
    ):
        change(berth, team, 409, "in_use", **less)
    assert berth.now(team) == team

    smaller = change(berth, team, count=1, resources={"cpu": 4, "gpu": 1}, duration="2h")
    assert seats(smaller) == seats(berth.now(job)) == [("b", [3])]
    berth.refusal("insufficient_capacity", {"cpu": 1}, **inside)
    waiting = queue(berth, 1, **inside)
    change(berth, team, resources={"cpu": 5, "gpu": 1})
    assert states(berth, waiting) == ["active"]


def test_what_is_inside_moves_with_the_parent_in_time(berth, clock):
    berth.node("a", cpu=2)
    team = parent(berth, {"cpu": 2}, start=at(HOUR), duration="3h")
    inside = {"within": team["id"], "when_full": "later", "duration": "1h"}
    jobs = [berth.reserve({"cpu": 2}, **inside) for _ in range(2)]
    dag = Driven(berth, cpu_task("a", 60), cpu_task("b", 60, "a"), within=team["id"])
    change(berth, team, start=at(10 * HOUR))
    assert [berth.now(job)["start"] for job in jobs] == [at(10 * HOUR), at(11 * HOUR)]
    assert events(berth, jobs[0]) == ["reservation.scheduled", "reservation.moved"]
    assert berth.read(f"dags/{dag.id}")["start"] == at(12 * HOUR)

    change(berth, team, start=at(9 * HOUR), end=at(13 * HOUR))
    assert berth.now(jobs[0])["start"] == at(10 * HOUR)
    change(berth, team, 409, "in_use", start=at(11 * HOUR), end=at(13 * HOUR))
    change(berth, team, start=None)
    clock.go_to(HOUR)
    assert states(berth, team, *jobs) == ["active", "active", "scheduled"]


def test_a_drain_moves_the_parent_and_its_bookings_keep_their_packing(berth):
    berth.node("a", cpu=8, gpu=4)
    team = parent(berth, {"cpu": 4, "gpu": 2}, start=at(HOUR), duration="1h")
    inside = {"within": team["id"], "start": at(HOUR)}
    jobs = [berth.reserve({"gpu": share}, **inside) for share in (0.6, 0.7, 0.4, 0.3)]
    berth.node("b", cpu=8, gpu=4)
    berth.reserve({"gpu": 2}, nodes=["b"])
    set_state(berth, "a", "draining")
    assert seats(berth.now(team)) == [("b", [2, 3])]
    assert [seats(berth.now(job)) for job in jobs] == [[("b", [2 + seats(job)[0][1][0]])] for job in jobs]


def test_nothing_starts_inside_a_parent_that_lacks_room(berth, clock):
    for name in "ab":
        berth.node(name, cpu=2)
    team = parent(berth, {"cpu": 2}, count=2, start=at(HOUR), duration="2h")
    jobs = [berth.reserve({"cpu": 2}, within=team["id"], start=at(HOUR)) for _ in range(2)]
    set_state(berth, "b", "down")
    berth.restart(1.5 * HOUR)
    assert [(one["state"], one["degraded"]) for one in map(berth.now, jobs)] == [("scheduled", True)] * 2
    berth.refusal("insufficient_capacity", {"cpu": 1}, within=team["id"])
    berth.refusal("insufficient_capacity", {"cpu": 1}, within=team["id"], every_node=True)
    berth.node("c", cpu=2)
    assert states(berth, team, *jobs) == ["active"] * 3
    assert sorted(seats(berth.now(job))[0][0] for job in jobs) == ["a", "c"]


def test_a_task_that_its_parent_leaves_with_no_node_waits_for_one(berth):
    berth.node("a", cpu=2)
    team = parent(berth, {"cpu": 2}, start=at(HOUR), duration="2h")
    dag = Driven(berth, cpu_task("t", 60), within=team["id"])
    set_state(berth, "a", "down")
    assert dag.windows() == {"t": None}
    berth.node("b", cpu=2)
    assert [member["node"] for member in dag.task("t")["placements"]] == ["b"]


def test_a_task_that_cannot_follow_its_parent_holds_up_its_dependants(berth):
    berth.node("a", {"disk": "ssd"}, cpu=2)
    team = parent(berth, {"cpu": 2}, start=at(HOUR), duration="2h")
    tasks = cpu_task("t", 60, selector={"disk": "ssd"}), cpu_task("after", 10, "t"), cpu_task("u", 10, "t")
    dag = Driven(berth, *tasks, within=team["id"])
    planned = dag.windows()
    berth.node("b", cpu=2)
    set_state(berth, "a", "draining")
    assert dag.windows() == dict.fromkeys(planned)
    berth.node("b", {"disk": "ssd"}, cpu=2)
    assert dag.windows() == planned


@pytest.mark.parametrize("on_node_loss", ["keep", "move"])
def test_running_work_shares_the_fate_of_the_parents_member(berth, on_node_loss):
    for name in "ab":
        berth.node(name, cpu=2)
    team = parent(berth, {"cpu": 2}, count=2, on_node_loss=on_node_loss)
    jobs = [berth.reserve({"cpu": 2}, within=team["id"]) for _ in range(2)]
    berth.node("c", cpu=2)
    set_state(berth, "a", "draining")
    set_state(berth, "b", "down")
    stays, lost = map(berth.now, jobs)
    assert stays == jobs[0]
    assert (seats(lost)[0][0], lost["degraded"]) == (("b", True) if on_node_loss == "keep" else ("c", False))


def test_a_dag_runs_inside_and_ends_with_its_parent(berth, clock):
    berth.node("a", cpu=8)
    team = parent(berth, {"cpu": 1}, duration=200)
    tasks = [cpu_task(name, 60) for name in "abcd"]
    body = {"tasks": tasks, "within": team["id"]}
    refusal = expect(berth.post("/v1/dags", json=body), 409, "insufficient_capacity")
    assert (refusal["earliest_end"], refusal["latest_end"]) == (at(240), at(200))
    dag = Driven(berth, *tasks[:2], within=team["id"])
    (listed,) = berth.read("dags", within=team["id"])["items"]
    assert (listed["id"], listed["within"], listed["makespan"]) == (dag.id, team["id"], 120)
    dag.report("a", "started")
    clock.go_to(200)
    ended = berth.read(f"dags/{dag.id}")
    assert (ended["state"], ended["reason"]) == ("expired", "Its parent reservation expired.")
    assert max(task["end"] or "" for task in ended["tasks"]) <= at(200)


def test_more_bookings_than_a_batch_carries_follow_a_move_and_a_release(launch, monkeypatch):
    monkeypatch.setattr(transaction, "TURN", 500)
    berth, replica = launch(), launch()
    berth.node("a", cpu=9)
    team = parent(berth, {"cpu": 9}, start=at(HOUR), duration="1h")
    jobs = [replica.reserve({"cpu": 1}, within=team["id"], when_full="later") for _ in range(8)]
    dag = Driven(berth, cpu_task("a", 60), within=team["id"])
    waiting = queue(berth, 9, within=team["id"])
    change(berth, team, start=at(2 * HOUR))
    assert {replica.now(job)["start"] for job in jobs} == {at(2 * HOUR)}
    replica.release(team)
    assert states(berth, *jobs, waiting) == ["released"] * 9
    assert berth.read(f"dags/{dag.id}")["state"] == "cancelled"


def test_what_had_yet_to_follow_a_released_parent_does_so_after_a_restart(berth, monkeypatch):
    berth.node("a", cpu=2)
    team = parent(berth, {"cpu": 2})
    job = berth.reserve({"cpu": 1}, within=team["id"])
    with monkeypatch.context() as stopping:
        stopping.setattr(lifecycle, "_schedule_inside", lambda tx, *_: tx.state.agenda.woken.clear())
        berth.release(team)
        assert states(berth, job) == ["active"]
    berth.restart()
    assert states(berth, job) == ["released"]


def test_listed_cards_keep_their_uuids_and_islands_inside(berth):
    cards = [{"uuid": f"GPU-{index}", "island": f"nv{index // 2}", "model": "H100"} for index in range(4)]
    expect(berth.put("/v1/nodes/a", json={"capacity": {"cpu": 4}, "gpus": cards}), 201)
    berth.reserve({"gpu": 1})
    inside = {"within": parent(berth, {"cpu": 1, "gpu": 3})["id"]}
    whole = berth.reserve(exclusive=True, duration=60, **inside)
    assert whole["placements"][0]["gpu_uuids"] == ["GPU-1", "GPU-2", "GPU-3"]
    assert whole["placements"][0]["granted"] == {"cpu": 1, "gpu": 3}
    berth.release(whole)
    pair = berth.reserve({"gpu": 2}, gpus_same="island", gpu_model="H100", **inside)
    assert pair["placements"][0]["gpu_uuids"] == ["GPU-2", "GPU-3"]


def test_every_refusal_inside_speaks_of_the_parent(berth):
    berth.node("n1", cpu=16)
    inside = {"within": berth.reserve({"cpu": 4}, duration=1_000, open_to=["default"])["id"]}
    running = berth.reserve({"cpu": 1}, duration=10, **inside)
    scheduled = berth.reserve({"cpu": 1}, start=at(100), duration=10, **inside)
    queued = expect(berth.ask({"cpu": 4}, duration=10, when_full="queue", **inside), 202)
    open_dag = berth.post("/v1/dags", json={"tasks": [cpu_task("a", 10)], "open": True} | inside)
    series = {"rrule": "FREQ=DAILY;COUNT=1", "first": at(500).removesuffix(".000Z"), "timezone": "UTC"}
    too_large, tasks = {"resources": {"cpu": 8}}, {"tasks": [cpu_task("b", 10, cpu=8)]}
    for response in (
        berth.post("/v1/dags", json=tasks | inside),
        berth.post(f"/v1/dags/{expect(open_dag, 201)['id']}/tasks", json=tasks),
        berth.post("/v1/series", json=series | {"reservation": too_large | inside | {"duration": 10}}),
        *(
            berth.patch(f"/v1/reservations/{one['id']}", json=too_large)
            for one in (running, scheduled, queued)
        ),
        *(berth.patch(f"/v1/reservations/{one['id']}", json={"count": 5}) for one in (running, scheduled)),
    ):
        detail = expect(response, 409)["detail"]
        assert "the parent" in detail, detail
        assert "pool" not in detail and "add nodes" not in detail, detail


def test_a_reservation_that_cannot_follow_its_parent_is_placed_anew_at_once(berth):
    for name in "ab":
        berth.node(name, {"disk": "ssd"}, cpu=2)
    team = parent(berth, {"cpu": 2}, count=2, start=at(HOUR), duration="2h")
    inside = berth.reserve({"cpu": 2}, selector={"disk": "ssd"}, within=team["id"], start=at(HOUR))
    berth.node("c", cpu=2)
    (left,) = nodes_of(inside)
    set_state(berth, left, "draining")
    assert nodes_of(berth.now(inside)) == sorted({"a", "b"} - {left})


def test_a_dag_is_booked_where_its_parent_has_moved_while_it_was_planned(berth, monkeypatch):
    berth.node("a", cpu=2)
    team = parent(berth, {"cpu": 2}, start=at(HOUR), duration="2h")
    berth.node("b", cpu=2)
    admin, draft = berth.client(), drafting.draft

    def meanwhile(given):
        set_state(admin, "a", "draining")
        set_state(admin, "a", "ready")
        return draft(given)

    monkeypatch.setattr(drafting, "draft", meanwhile)
    dag = submit(berth, cpu_task("t", 60), within=team["id"])
    assert nodes_of(dag["tasks"][0]) == nodes_of(berth.now(team)) == ["b"]


def test_work_waits_for_a_parent_that_is_put_off_for_its_victims_grace(berth, clock):
    for name in "ab":
        berth.node(name, {"name": name}, cpu=4)
    team = parent(berth, {"cpu": 4}, count=2, start=at(10), duration=100, when_full="preempt")
    job = berth.reserve({"cpu": 2}, nodes=["a"], start=at(10), duration=50, within=team["id"])
    dag = Driven(berth, cpu_task("t", 5, selector={"name": "a"}), within=team["id"])
    berth.node("c", cpu=4)
    berth.reserve({"cpu": 4}, nodes=["c"], preemptible=True, grace=30)
    set_state(berth, "b", "down")
    assert [(one["start"], one["end"]) for one in map(berth.now, (team, job))] == [
        (at(30), at(110)),
        (at(30), at(60)),
    ]
    assert dag.task("t")["start"] == at(30)
    clock.go_to(30)
    assert states(berth, team, job) == ["active"] * 2


def test_what_is_queued_inside_waits_for_the_parents_new_start(berth, clock):
    berth.node("a", cpu=4)
    team = parent(berth, {"cpu": 4}, start=at(10), end=at(100))
    in_the_way = berth.reserve({"cpu": 4}, start=at(40), duration=10, within=team["id"])
    waiting = queue(berth, 1, duration=35, within=team["id"])
    change(berth, team, start=at(30), end=at(100))
    berth.release(in_the_way)
    clock.go_to(20)
    berth.now(waiting)
    clock.go_to(30)
    assert states(berth, waiting) == ["active"]


def test_nothing_starts_inside_a_parent_that_an_earlier_timer_left_without_room(berth, clock):
    berth.node("a", cpu=4)
    berth.node("b", cpu=4, heartbeat_timeout=10)
    team = parent(berth, {"cpu": 4}, count=2, start=at(11), duration=100)
    job = berth.reserve({"cpu": 2}, nodes=["a"], start=at(11), duration=50, within=team["id"])
    clock.go_to(12)
    assert (berth.now(job)["state"], berth.now(job)["degraded"]) == ("scheduled", True)


def test_a_member_whose_node_failed_before_it_had_followed_the_parent_is_lost(berth, monkeypatch):
    for name in "ab":
        berth.node(name, cpu=2)
    team = parent(berth, {"cpu": 2}, count=2, on_node_loss="move")
    job = berth.reserve({"cpu": 2}, count=2, within=team["id"])
    berth.node("c", cpu=2)
    with monkeypatch.context() as stopping:
        stopping.setattr(lifecycle, "_schedule_inside", lambda tx, *_: tx.state.agenda.woken.clear())
        for name in "ab":
            set_state(berth, name, "down")
    berth.restart()
    assert {one["node"]: one["lost"] for one in berth.now(job)["placements"]} == {"b": True, "c": False}
