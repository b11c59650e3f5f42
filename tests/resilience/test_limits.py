"""Input past a limit is refused by a process that has little memory, and little processor time, to spare."""

import json
import resource
import socket
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import psutil
import pytest

from tests.forking import Server
from tests.harness import expect
from tests.lengths import long_case, sized
from tests.resilience.clients import add_node, ask, expect_retry
from tests.waiting import eventually

pytestmark = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="this system has no prlimit")
MIB = 2**20
BODY_BYTES = 32 * MIB
SPARE_BYTES = 1280 * MIB
"""One request needs about half. The tests share a server, whose allocator keeps some of what each freed."""
MOST_CPU_SECONDS = 15
JSON = {"Content-Type": "application/json"}
CPU = {"resources": {"cpu": 1}}
JSON_ROUTES = [
    "POST /v1/reservations",
    "PATCH /v1/reservations/x",
    "POST /v1/reservations/batch",
    "POST /v1/reservations/release",
    "POST /v1/reservations/observed",
    "POST /v1/series",
    "POST /v1/dags",
    "POST /v1/dags/x/tasks/x/report",
    "POST /v1/dags/x/reports",
    "POST /v1/dags/x/tasks",
    "PATCH /v1/dags/x",
    "POST /v1/kubernetes/default/filter",
    "POST /v1/kubernetes/default/prioritize",
    "POST /v1/kubernetes/default/bind",
    "POST /v1/kubernetes/default/preempt",
    "PUT /v1/slice-banks/x",
    "PUT /v1/slice-banks/x/slices/x",
    "PUT /v1/nodes/x",
    "PATCH /v1/nodes/n1",
    "POST /v1/nodes",
    "POST /v1/nodes/n1/hand-over",
    "PATCH /v1/nodes?selector=a=b",
    "PUT /v1/pools/x",
    "PUT /v1/pools/default/bridge",
    "PUT /v1/configuration",
    "POST /v1/sizing",
    "PUT /v1/tenants/x",
    "POST /v1/tokens",
]


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    with Server(f"sqlite:///{tmp_path_factory.mktemp('limits')}/berth.db") as server:
        add_node(server, cpu=4, memory="64Gi")
        cap = psutil.Process(server.process.pid).memory_info().data + SPARE_BYTES
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        yield server
        assert expect(server.http.get("/v1/nodes/n1"), 200)["free"]["cpu"] == 4
        expect(ask(server), 201)


def send(server, route, content):
    """The response, which must not have cost much. Processor time does not depend on the machine's load."""
    process = psutil.Process(server.process.pid)
    before = process.cpu_times().user
    response = server.http.request(*route.split(), content=content, headers=JSON)
    assert process.cpu_times().user - before < MOST_CPU_SECONDS, route
    return response


def refusal(server, route, content):
    """What was said to be wrong. The extender's protocol says it in a 200, or names no node."""
    response = send(server, route, content)
    if "/kubernetes/" not in route:
        return expect(response, 422, "invalid_request")["detail"]
    reply = expect(response, 200)
    if reply in ([], {"NodeNameToMetaVictims": {}}):
        return ""
    assert reply["Error"] and "internal" not in reply["Error"], reply
    return reply["Error"]


def many(item, count):
    return f"[{','.join([item] * count)}]"


def wide(value, count):
    return "{" + ",".join(f'"{key:x}":{value}' for key in range(count)) + "}"


def test_every_json_route_refuses_a_body_too_large_too_deep_or_of_too_many_values(capped):
    paths = expect(capped.http.get("/openapi.json"), 200)["paths"].values()
    bodies = [operation.get("requestBody", {"content": {}}) for path in paths for operation in path.values()]
    assert len(JSON_ROUTES) == sum("application/json" in body["content"] for body in bodies)
    tiny_items, unknown_fields = many("0", BODY_BYTES // 2 - 1), wide("0", 200_000)
    dag = expect(capped.http.post("/v1/dags", json={"tasks": [], "open": True}), 201)["id"]
    for route in JSON_ROUTES[:: sized(7, 1)]:
        for body in (tiny_items, unknown_fields, "[" * 10**6, '{"a":' * 65 + "0" + "}" * 65):
            refusal(capped, route.replace("dags/x", f"dags/{dag}"), body)
    for body in (b" " * (BODY_BYTES + 1), iter([b" " * MIB] * 33)):
        expect(send(capped, "POST /v1/reservations", body), 413, "too_large")


@pytest.mark.parametrize("route", ["dags/from/argo", "dags/from/bijux", "nodes/from/kubernetes"])
def test_a_file_too_large_or_too_deep_is_refused(capped, route):
    expect(send(capped, f"POST /v1/{route}", iter([b" " * MIB] * 33)), 413, "too_large")
    for body in ("[" * 10**6, "a: " + "{a: " * 10**5):
        expect(send(capped, f"POST /v1/{route}", body), 422, "invalid_request")


# Each is as many faults, or as many valid items, as the limits on a body's bytes and values let through.
FLOODS = {
    "groups": ("POST /v1/reservations", '{"groups":%s}', lambda: many('{"exclusive":true}', 1_700_000)),
    "group fields": ("POST /v1/reservations", '{"groups":%s}', lambda: many(wide("0", 60), 10_000)),
    "node names": ("POST /v1/reservations", '{"nodes":%s}', lambda: many("0", 3_900_000)),
    "labels": ("PUT /v1/nodes/x", '{"labels":%s}', lambda: wide("0", 2_800_000)),
    "selector": ("PUT /v1/slice-banks/x", '{"selector":%s}', lambda: wide(many("0", 900), 4_000)),
    "unknown fields": ("POST /v1/tokens", "%s", lambda: wide("0", 2_800_000)),
    "batch items": ("POST /v1/reservations/batch", '{"requests":%s}', lambda: many("{}", 1_900_000)),
    "ids": ("POST /v1/reservations/release", '{"ids":%s}', lambda: many("0", 3_900_000)),
    "nodes": ("POST /v1/nodes", '{"nodes":%s}', lambda: many("{}", 1_900_000)),
    "taints": ("POST /v1/nodes", '{"nodes":%s}', lambda: many(f'{{"taints":{many("0", 256)}}}', 10_000)),
    "tasks": ("POST /v1/dags", '{"tasks":%s}', lambda: many("{}", 1_900_000)),
    "task fields": ("POST /v1/dags", '{"tasks":%s}', lambda: many(wide("0", 36), 100_000)),
    "needs": ("POST /v1/dags", '{"tasks":[{"id":"a","needs":%s}]}', lambda: many("0", 1_000_000)),
    "quotas": ("PUT /v1/tenants/x", '{"quotas":%s}', lambda: wide(wide("-1", 800), 4_000)),
    "blocks": ("POST /v1/sizing", '{"program":%s}', lambda: many("{}", 1_900_000)),
    "plans": (
        "POST /v1/sizing",
        '{"program":[{"kind":"step","plans":%s}]}',
        lambda: many(wide("0", 60), 50_000),
    ),
    "candidates": ("POST /v1/kubernetes/default/filter", '{"NodeNames":%s}', lambda: many("0", 3_900_000)),
    "node objects": (
        "POST /v1/kubernetes/default/filter",
        '{"Nodes":{"items":%s}}',
        lambda: many("{}", 1_900_000),
    ),
}


@pytest.mark.parametrize("flood", [name if name in ("ids", "tasks") else long_case(name) for name in FLOODS])
def test_millions_of_tiny_items_are_refused(capped, flood):
    route, frame, items = FLOODS[flood]
    assert "values; split it" not in refusal(capped, route, frame % items()), (
        "the flood did not reach validation"
    )


@pytest.mark.long
def test_a_batch_of_items_full_of_faults_answers_each(capped):
    item = f'{{"tolerations":{many(wide("0", 14), 256)}}}'
    reply = expect(send(capped, "POST /v1/reservations/batch", f'{{"requests":{many(item, 1_000)}}}'), 200)
    assert [result["status"] for result in reply["results"]] == [422] * 1_000


def test_one_past_each_stated_limit_is_refused_by_that_limit(capped):
    task = {"duration": 1, **CPU}
    names = [str(number) for number in range(100_001)]
    bank = {"block": {"memory": "2Gi"}, "slice": {"memory": "400Mi"}}
    edges = [{"id": f"t{n}", "needs": names[: 1_000 + (n == 0)]} for n in range(1_000)]
    for route, body, limit in [
        ("POST /v1/dags", {"defaults": task, "tasks": [{"id": name} for name in names]}, "100000"),
        ("POST /v1/dags", {"defaults": task, "tasks": edges + [{"id": n} for n in names[:1_001]]}, "1000000"),
        ("POST /v1/reservations/batch", {"requests": [CPU] * 1_001}, "1000"),
        ("POST /v1/reservations/release", {"ids": names[:1_001]}, "1000"),
        ("POST /v1/nodes", {"nodes": [{"name": n, "capacity": {"cpu": 1}} for n in names[:10_001]]}, "10000"),
        ("POST /v1/reservations", CPU | {"count": 10_001}, "10000"),
        ("POST /v1/reservations", CPU | {"count": 2**31 - 1}, "10000"),
        ("PUT /v1/nodes/x", {"capacity": {"gpu": 65}}, "64"),
        ("PUT /v1/nodes/x", {"capacity": {"gpu": 10**9}}, "64"),
        ("PUT /v1/nodes/x", {"capacity": dict.fromkeys(names[:257], 1)}, "256"),
        ("PUT /v1/slice-banks/x", bank | {"spare": 10_001}, "10000"),
        ("POST /v1/reservations", CPU | {"duration": "1828d"}, "1827"),
        ("POST /v1/reservations", {"resources": {"disk": 2**53 + 1}}, str(2**53)),
        ("POST /v1/reservations", {"resources": {"disk": "1e999999999"}}, "disk"),
        ("POST /v1/reservations", {"resources": {"membw_read": (2**24 + 1) * 10**6}}, "largest"),
        ("PUT /v1/nodes/x", {"capacity": {"gpu": 1, "gpu_memory": "1025Gi"}}, "largest"),
        ("POST /v1/reservations", CPU | {"name": "\0"}, "NUL"),
        ("POST /v1/reservations", CPU | {"name": "\ud800x"}, "JSON"),
    ]:
        assert limit in expect(send(capped, route, json.dumps(body)), 422)["detail"].replace(",", "")


def test_large_bodies_that_wait_are_bounded_and_keep_out_no_small_one(capped):
    head = f"POST /v1/dags HTTP/1.1\r\nHost: localhost\r\nContent-Length: {BODY_BYTES}\r\n\r\n".encode()

    def send_large():
        return send(capped, "POST /v1/reservations?dry_run=true", json.dumps(CPU) + " " * MIB)

    with ExitStack() as uploads:
        for _ in range(4):
            upload = uploads.enter_context(socket.create_connection(("127.0.0.1", capped.port), timeout=120))
            upload.sendall(head + b" " * (BODY_BYTES - 1))
        for _ in range(50):  # each is a turn of the server's loop, in which it reads more of the uploads
            expect(send(capped, "POST /v1/reservations?dry_run=true", json.dumps(CPU)), 200)
        expect_retry(send_large(), 429, "overloaded")
    eventually(lambda: send_large().status_code == 200, "the abandoned uploads are forgotten")


@pytest.mark.long
def test_four_bodies_that_each_take_much_memory_are_answered_in_turn(capped):
    route, frame, items = FLOODS["task fields"]
    body, process = frame % items(), psutil.Process(capped.process.pid)

    def peak_with(clients):
        with ThreadPoolExecutor(clients) as pool:
            replies = [
                pool.submit(capped.http.request, *route.split(), content=body, headers=JSON)
                for _ in range(clients)
            ]
            peak = 0
            while wait(replies, 0.02).not_done:
                peak = max(peak, process.memory_info().rss)
        assert [reply.result().status_code for reply in replies] == [422] * clients
        return peak

    assert peak_with(4) < peak_with(1) + 8 * BODY_BYTES
