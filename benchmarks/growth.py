"""The server's CPU for each GET route, the common writes and its timers, on two ledgers ten times apart."""

import argparse
import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benchmarks.server import Server, on_sqlite
from benchmarks.stalls import book_all, fleet, in_hours
from benchmarks.tables import print_table

_LEAST_CPU_SECONDS = 0.1
"""The system counts it in hundredths."""
_IDLE_SECONDS = 10
_PAGE = 20
_FILTERS = {
    "/v1/reservations": (
        "state=active",
        "state=queued",
        "node=n00001",
        "label=run=1",
        "name=job-1",
        "user=u1",
    ),
    "/v1/nodes": ("selector=rack=r1",),
    "/v1/events": ("type=dag", "user=u1"),
    "/v1/summaries/reservations": ("state=active", "search=job-1", "sort=start", "degraded=true"),
    "/v1/summaries/holds": ("name=n00001",),
    "/v1/summaries/history": ("type=node",),
}
_TASKS = [{"id": "a", "resources": {"cpu": 1}, "duration": "1h"}]
Steps = Iterator[tuple[str, Callable[[], object]]]


def send(server: Server, method: str, path: str, body: object = None) -> Any:
    return server.http.request(method, f"/v1/{path}", json=body).raise_for_status().json()


def fill(server: Server, nodes: int) -> dict[str, str]:
    """For each node, ten live and ten finished reservations, and a tenth of everything else.

    Returns a name or an id for each noun of the routes.
    """
    names, others = fleet(server, nodes), range(nodes // 10)
    send(server, "PUT", "pools/full", {})
    send(server, "PUT", "nodes/full", {"pool": "full", "capacity": {"cpu": 1}})
    whole = {"pool": "full", "resources": {"cpu": 1}, "duration": "1d", "when_full": "queue"}
    for number in others:
        limits = {"quotas": {"default": {"cpu": 10**5}}, "budgets": {"default": {"cpu": 10**8}}}
        send(server, "PUT", f"tenants/t{number}", limits)
        send(server, "POST", "tokens", {"tenant": f"t{number}", "role": "scheduler"})
        bank = {"tenant": f"t{number}", "block": {"memory": "8Gi"}, "slice": {"memory": "1Mi"}}
        send(server, "PUT", f"slice-banks/b{number}", bank)
        send(server, "PUT", f"slice-banks/b0/slices/h{number}")
        dag = send(server, "POST", "dags", {"tasks": _TASKS, "start": in_hours(1)})
        weekly = {"first": in_hours(1), "rrule": "FREQ=WEEKLY;COUNT=2"}
        series = send(server, "POST", "series", {**weekly, "reservation": _request(number, len(others))})
    for is_live in (False, True):
        requests = [
            {**_request(number, len(others)), "nodes": [names[number % nodes]], "when_full": "later"}
            | ({"start": in_hours(2 * (number // nodes) + number % 60 / 60)} if number >= 5 * nodes else {})
            for number in range(10 * nodes)
        ]
        ids = book_all(server, requests)
        for first in () if is_live else range(0, len(ids), 1_000):
            send(server, "POST", "reservations/release", {"ids": ids[first : first + 1_000]})
    queued = book_all(server, [whole for _ in others])
    return {
        "reservations": queued[1],
        "dags": dag["id"],
        "series": series["id"],
        "nodes": names[1],
        "pools": "default",
        "tenants": "t1",
        "slice-banks": "b0",
        "slices": "h1",
    }


def _request(number: int, tenants: int) -> dict[str, object]:
    owner = {"tenant": f"t{number % tenants}", "user": f"u{number % (5 * tenants)}"}
    named = {"name": f"job-{number}", "labels": {"run": str(number)}}
    return {"resources": {"cpu": 1}, "duration": "12h", **owner, **named}


def reads(server: Server, names: dict[str, str]) -> Steps:
    def get(url: str) -> None:
        server.http.get(url).raise_for_status()

    for route, methods in server.http.get("/openapi.json").json()["paths"].items():
        if "get" not in methods or route.endswith("/stream"):
            continue
        steps = itertools.pairwise(route.split("/"))
        path = "".join(f"/{names[noun] if step.startswith('{') else step}" for noun, step in steps)
        is_paged = any(one["name"] == "limit" for one in methods["get"].get("parameters", ()))
        for query in ("", *_FILTERS.get(route, ())):
            url = f"{path}?{query}{f'&limit={_PAGE}' if is_paged else ''}"
            yield f"`GET {route}?{query}`".replace("?`", "`"), partial(get, url)


def writes(server: Server) -> Steps:
    """Each leaves the ledger as large as it was."""
    numbers = itertools.count()

    def make_and_delete(method: str, noun: str, body: object) -> None:
        name = f"/new-{next(numbers)}" if method == "PUT" else ""
        made = send(server, method, noun + name, body)
        send(server, "DELETE", noun + (name or f"/{made['id']}"))

    def there_and_back(method: str, path: str, *bodies: object) -> None:
        for body in bodies:
            send(server, method, path, body)

    request = _request(1, 2)
    for name, method, noun, body in (
        ("a reservation", "POST", "reservations", request),
        ("a gang", "POST", "reservations", {**request, "count": 8, "same": "rack"}),
        ("a DAG", "POST", "dags", {"tasks": _TASKS}),
        ("a slice", "PUT", "slice-banks/b0/slices", None),
        ("a node", "PUT", "nodes", {"capacity": {"cpu": 8}}),
        ("a tenant", "PUT", "tenants", {}),
        ("a pool", "PUT", "pools", {}),
        ("a token", "POST", "tokens", {"role": "viewer"}),
    ):
        yield f"Make and delete {name}", partial(make_and_delete, method, noun, body)
    held = f"reservations/{send(server, 'POST', 'reservations', {**request, 'ttl': '1h'})['id']}"
    drain = {"state": "draining"}, {"state": None}
    for name, *change in (
        ("Renew a lease", "POST", f"{held}/renew", None),
        ("Extend and shorten", "PATCH", held, {"duration": "13h"}, {"duration": "12h"}),
        ("A heartbeat", "POST", "nodes/n00001/heartbeat?cards=true", None),
        ("Label a node twice", "PATCH", "nodes/n00001", {"labels": {"a": "1"}}, {"labels": {"a": "2"}}),
        ("Drain and undrain a node", "PATCH", "nodes?name=n00002", *drain),
        ("Change a tenant twice", "PUT", "tenants/t1", {"weight": 2}, {"weight": 1}),
        ("A bridge's report", "PUT", "pools/default/bridge", {"scheduler": "slurm"}),
    ):
        yield name, partial(there_and_back, *change)


def cpu_ms(server: Server, step: Callable[[], object]) -> float:
    step()
    began, times = server.cpu_seconds(), 0
    while (spent := server.cpu_seconds() - began) < _LEAST_CPU_SECONDS:
        step()
        times += 1
    return 1000 * spent / times


def measure(server: Server, nodes: int) -> dict[str, float]:
    names = fill(server, nodes)
    costs = {
        name: cpu_ms(server, step) for name, step in itertools.chain(reads(server, names), writes(server))
    }
    began = server.cpu_seconds()
    time.sleep(_IDLE_SECONDS)
    return costs | {"An idle second": max(server.cpu_seconds() - began, 0.01) * 1000 / _IDLE_SECONDS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=250, help="of the smaller ledger")
    smaller = parser.parse_args().nodes
    sizes, costs = (smaller, 10 * smaller), []
    for nodes in sizes:
        with on_sqlite() as server:  # whose work counts as the server's
            costs.append(measure(server, nodes))
    rows = [
        (name, small, costs[1][name], f"{costs[1][name] / small:.1f}") for name, small in costs[0].items()
    ]
    header = ("Request", *(f"{nodes:,} nodes, {10 * nodes:,} live" for nodes in sizes), "Times")
    print_table("The server's CPU, in ms", header, rows)


if __name__ == "__main__":
    main()
