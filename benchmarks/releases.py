"""Admission speed, and start-up with a full ledger, beside the first release."""

import argparse
import os
import shutil
import socket
import socketserver
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

from benchmarks.admission import BODY, NODES, RUNS, audit, book, register_fleet
from benchmarks.ledger_scale import fill
from benchmarks.load import middle
from benchmarks.server import Server
from benchmarks.tables import Row, print_table
from tests import first_release
from tests.first_release import FirstReleaseServer
from tests.postgres import Cluster

_DELAY_SECONDS = 0.001


@contextmanager
def delayed(port: int) -> Iterator[int]:
    """A port that relays to another, and holds back each request as a network would."""

    def relay(source: socket.socket, target: socket.socket, seconds: float) -> None:
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while data := source.recv(2**20):
                time.sleep(seconds)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Link(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", port)) as server:
                threading.Thread(target=relay, args=(self.request, server, _DELAY_SECONDS)).start()
                relay(server, self.request, 0)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Link) as links:
        threading.Thread(target=links.serve_forever).start()
        try:
            yield links.server_address[1]
        finally:
            links.shutdown()


def admission(case: str, release: Path, urls: Iterable[str], clients: int, seconds: int) -> Row:
    old_url, new_url = urls
    with FirstReleaseServer(release, old_url) as old, Server(new_url) as new:
        for server in (old, new):
            register_fleet(server, NODES)
        rounds = [[book(server, seconds, clients) for server in (old, new)] for _ in range(RUNS)]
        before, now = map(middle, zip(*rounds, strict=True))
        audit(new, now.answered)
    rates = f"{before.rate:,.0f} a second", f"{now.rate:,.0f} a second"
    return case, *rates, f"{now.rate / before.rate:.2f} times"


def admissions(release: Path, folder: Path, seconds: int) -> list[Row]:
    with Cluster() as cluster, delayed(cluster.port) as distant:

        def databases(port: int = cluster.port) -> list[str]:
            return [cluster.new_database().replace(f":{cluster.port}/", f":{port}/") for _ in range(2)]

        cases = [
            ("64 clients on SQLite", [f"sqlite:///{folder}/{name}.db" for name in "ab"], 64),
            ("64 clients on PostgreSQL", databases(), 64),
            ("One client on PostgreSQL", databases(), 1),
            ("The same, 1 ms away", databases(distant), 1),
        ]
        return [admission(case, release, urls, clients, seconds) for case, urls, clients in cases]


def start_up(release: Path, folder: Path) -> Row:
    """Both open copies of one ledger, which the first release wrote."""
    old = FirstReleaseServer(release, f"sqlite:///{folder}/old.db")
    with old:
        fill(register_fleet(old, 2 * NODES, heartbeat_timeout="1h"))
    shutil.copy(folder / "old.db", folder / "new.db")
    new = Server(f"sqlite:///{folder}/new.db")

    def seconds_until_booked(server: Server) -> float:
        began = time.perf_counter()
        server.start()
        try:
            server.http.post("/v1/reservations", json=BODY).raise_for_status()
            return time.perf_counter() - began
        finally:
            server.stop()

    old = FirstReleaseServer(release, old.database_url)
    seconds_until_booked(new)  # migrates
    rounds = [[seconds_until_booked(server) for server in (old, new)] for _ in range(RUNS)]
    before, now = map(median, zip(*rounds, strict=True))
    return (
        "Start-up with 100,000 live bookings",
        f"{before:.2f} s",
        f"{now:.2f} s",
        f"{before / now:.2f} times",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=2, help="the length of each of the three runs")
    parser.add_argument("--only", choices=["admission", "start-up"])
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installation does not compile itself at each start
    release = Path("build/first-release").resolve()  # kept, and with it its compiled planner
    release.mkdir(parents=True, exist_ok=True)
    first_release.unpack(release)
    with tempfile.TemporaryDirectory(dir=release.parent) as folder:
        rows = admissions(release, Path(folder), options.seconds) if options.only != "start-up" else []
        rows += [start_up(release, Path(folder))] if options.only != "admission" else []
    print_table("Beside the first release", ("Case", "First release", "Now", "As fast"), rows)


if __name__ == "__main__":
    main()
