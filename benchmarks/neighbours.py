"""What others cost a lone client's bookings: a tenant that floods, and event streams that sit idle."""

import argparse
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from selectors import EVENT_READ, DefaultSelector
from statistics import median

from benchmarks.admission import BODY, RUNS, register_fleet
from benchmarks.load import Load, middle, post
from benchmarks.server import Server, on_sqlite
from benchmarks.tables import print_table
from tests.postgres import Cluster

_SETTINGS = {"admin_token": "a-secret-for-the-benchmark", "max_backlog": 128}
_FLOODS = (64, 256)
_STREAMS = 500


def token_of(server: Server, tenant: str) -> str:
    server.http.put(f"/v1/tenants/{tenant}", json={}).raise_for_status()
    return server.http.post("/v1/tokens", json={"tenant": tenant, "role": "scheduler"}).json()["token"]


def book_alone(server: Server, token: str, seconds: int) -> Load:
    return post(f"{server.url}/v1/reservations", [BODY], 201, seconds, 1, token)


def beside_flood(server: Server, token: str, seconds: int, clients: int) -> tuple[Load, Load]:
    """The lone client's figures and the flood's. Only the flood may be answered 429."""
    url, flooder = f"{server.url}/v1/reservations", token_of(server, "flood")
    with ThreadPoolExecutor() as pool:
        flood = pool.submit(post, url, [BODY], 201, seconds + 1, clients, flooder, may_refuse=True)
        time.sleep(0.5)
        return book_alone(server, token, seconds), flood.result()


def beside_streams(server: Server, token: str, seconds: int, watcher: str) -> Load:
    """The streams have the token `watcher`, and whatever they are sent is read and dropped."""
    headers = f"Host: localhost\r\nAuthorization: Bearer {watcher}\r\n"
    request = f"GET /v1/events/stream?cursor=now HTTP/1.1\r\n{headers}\r\n"
    with ExitStack() as stack, DefaultSelector() as selector, ThreadPoolExecutor() as pool:
        for _ in range(_STREAMS):
            stream = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 30))
            stream.sendall(request.encode())
            if not stream.recv(4096).startswith(b"HTTP/1.1 200"):
                raise SystemExit("A stream was refused.")
            selector.register(stream, EVENT_READ, stream)
        time.sleep(0.3)
        load, buffer = pool.submit(book_alone, server, token, seconds), bytearray(2**20)
        while not load.done():
            for key, _ in selector.select(0.1):
                if not key.data.recv_into(buffer):
                    raise SystemExit("A stream has ended.")
        return load.result()


def measure(store: str, server: Server, seconds: int) -> list[tuple[object, ...]]:
    token = token_of(register_fleet(server, 1_000), "quiet")
    loads: dict[str, list[Load]] = {}
    floods: dict[str, list[Load]] = {}
    for _ in range(RUNS):
        loads.setdefault("Nobody", []).append(book_alone(server, token, seconds))
        for sent, watcher in (("nothing", token_of(server, "watcher")), ("every booking", token)):
            case = f"{_STREAMS} streams that are sent {sent}"
            loads.setdefault(case, []).append(beside_streams(server, token, seconds, watcher))
        for clients in _FLOODS:
            lone, flood = beside_flood(server, token, seconds, clients)
            loads.setdefault(case := f"A flood of {clients} clients", []).append(lone)
            floods.setdefault(case, []).append(flood)
        time.sleep(0.5)  # what the flood left in the backlog
    quiet = middle(loads["Nobody"])
    return [
        (
            store,
            case,
            f"{(load := middle(runs)).p50_ms:.1f}",
            f"{load.p99_ms:.1f}",
            f"{load.p50_ms / quiet.p50_ms:.2f}",
            f"{quiet.rate / load.rate:.2f}",
            f"{median(flood.rate for flood in floods[case]):,.0f}" if case in floods else "",
            sum(flood.refused for flood in floods[case]) if case in floods else "",
        )
        for case, runs in loads.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=2, help="the length of each of the three runs")
    parser.add_argument("--store", choices=("SQLite", "PostgreSQL"), help="only this one")
    options = parser.parse_args()
    rows = []
    if options.store != "PostgreSQL":
        with on_sqlite(**_SETTINGS) as server:
            rows += measure("SQLite", server, options.seconds)
    if options.store != "SQLite":
        with Cluster() as cluster, Server(cluster.new_database(), **_SETTINGS) as server:
            rows += measure("PostgreSQL", server, options.seconds)
    columns = ("p50 ms", "p99 ms", "Times the p50", "Times the mean", "Flood's bookings a second", "Its 429s")
    print_table("A lone client", ("Store", "Beside", *columns), rows)


if __name__ == "__main__":
    main()
