"""When the store fails, Berth says so, acknowledges nothing that it cannot keep, and recovers by itself."""

import resource
import signal
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager
from itertools import islice

import psutil
import psycopg
import pytest

from tests.harness import expect
from tests.resilience.clients import add_node, ask, expect_retry, is_ready
from tests.waiting import PATIENCE_SECONDS, eventually


def expect_outage(server):
    expect_retry(ask(server))
    expect_retry(server.http.get("/readyz"))
    expect(server.http.get("/healthz"), 200)
    assert server.http.get("/metrics").status_code == 200


def expect_recovery(server, acknowledged):
    eventually(lambda: is_ready(server), "it is ready again")
    acknowledged = [*acknowledged, expect(ask(server), 201)]
    assert list(server.listing("/v1/reservations")) == acknowledged
    assert expect(server.http.get("/v1/nodes/n1"), 200)["free"] == {"cpu": 1000 - len(acknowledged)}


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, timeout=PATIENCE_SECONDS)) as outsider:
        outsider.execute("BEGIN IMMEDIATE")
        yield


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="this system has no prlimit")
def test_a_full_disk_is_an_outage_until_there_is_room(serve, sqlite_url, tmp_path):
    (server,) = serve(sqlite_url, log_level="error")
    add_node(server, cpu=1000)
    _, unlimited = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    full = (tmp_path / "berth.db-wal").stat().st_size + 300_000
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (full, unlimited))
    acknowledged = []
    with closing(sqlite3.connect(tmp_path / "berth.db")) as outsider:
        outsider.execute("SELECT * FROM head").fetchall()  # the last to close the file would empty the log
        while (response := ask(server)).status_code == 201:
            acknowledged.append(response.json())
        expect_retry(response)
        expect_retry(server.http.get("/readyz"))
        expect_outage(server)

    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert acknowledged
    expect_recovery(server, acknowledged)


def test_nothing_is_booked_in_a_sqlite_file_that_is_gone(serve, sqlite_url, tmp_path):
    (server,) = serve(sqlite_url)
    add_node(server, cpu=1000)
    booked = expect(ask(server), 201)
    moved = (tmp_path / "berth.db").rename(tmp_path / "elsewhere.db")
    expect_outage(server)
    expect_retry(server.http.get("/v1/reservations"))
    assert not (tmp_path / "berth.db").exists()
    moved.rename(tmp_path / "berth.db")
    expect_recovery(server, [booked])


def test_a_postgresql_that_stops_or_hangs_is_an_outage_until_it_is_back(serve, cluster):
    url = cluster.new_database()
    (server,) = serve(f"{url}?application_name=berth", lock_timeout_seconds=2)
    add_node(server, cpu=1000)
    booked = expect(ask(server), 201)

    with psycopg.connect(url, autocommit=True) as observer:
        sessions = observer.execute("SELECT pid FROM pg_stat_activity WHERE application_name = 'berth'")
        backends = [psutil.Process(pid) for (pid,) in sessions]
    try:
        for backend in backends:
            backend.suspend()
        expect_retry(server.http.get("/readyz"))
    finally:
        for backend in backends:
            backend.resume()
    eventually(lambda: is_ready(server), "it is ready again")

    cluster.stop()
    try:
        expect_outage(server)
        expect_retry(server.http.get("/v1/reservations"))
    finally:
        cluster.start()
    expect_recovery(server, [booked])


def test_past_the_backlog_the_answer_is_429_and_sigterm_finishes_what_was_taken(serve, sqlite_url, tmp_path):
    (server,) = serve(sqlite_url, max_backlog=4, lock_timeout_seconds=PATIENCE_SECONDS)
    add_node(server, cpu=1000)
    with ThreadPoolExecutor(24) as threads:
        with locked(tmp_path / "berth.db"):
            requests = [threads.submit(ask, server) for _ in range(24)]
            # At most one backlog is with the writer, and one more waits.
            for refused in islice(as_completed(requests), 24 - 2 * 4):
                expect_retry(refused.result(), 429, "overloaded")
            server.process.terminate()
            eventually(lambda: not is_listening(server), "it stops listening")
            assert server.process.poll() is None
        answers = [request.result() for request in requests if request.exception() is None]
    booked = {answer.json()["id"] for answer in answers if answer.status_code != 429}
    assert 4 <= len(booked) <= 8
    assert server.process.wait(PATIENCE_SECONDS) in (0, -signal.SIGTERM)
    server.start()
    assert {item["id"] for item in server.listing("/v1/reservations")} == booked


def is_listening(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.port)) == 0


def start_get(server, path):
    """A connection that has sent a request and reads nothing yet."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(PATIENCE_SECONDS)
    connection.connect(("127.0.0.1", server.port))
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return closing(connection)


def test_a_stalled_reader_holds_up_nobody_and_sigterm_ends_streams_and_long_polls(
    serve, sqlite_url, tmp_path
):
    (server,) = serve(sqlite_url)
    add_node(server, cpu=1)
    expect(ask(server), 201)
    queued = expect(ask(server, when_full="queue"), 202)
    with start_get(server, "/v1/events/stream"):
        # About 9 MB of events, which is more than the buffers between the two ends hold.
        server.register([{"name": f"{n:0250}", "capacity": {"disk": 1}} for n in range(20_000)])
        expect(ask(server, resources={"disk": 1}), 201)
        with closing(sqlite3.connect(tmp_path / "berth.db", timeout=PATIENCE_SECONDS)) as outsider:
            emptied = "PRAGMA wal_checkpoint(TRUNCATE)"
            eventually(lambda: outsider.execute(emptied).fetchone() == (0, 0, 0), "no reader holds the log")

    with (
        start_get(server, f"/v1/reservations/{queued['id']}?wait=300") as poll,
        server.http.stream("GET", "/v1/events/stream?cursor=now") as stream,
    ):
        last = expect(ask(server, resources={"disk": 1}), 201)
        lines = stream.iter_lines()
        assert any(last["id"] in line for line in lines)
        server.process.terminate()
        list(lines)  # a stream that is cut off, and not ended, raises here
        answer = b"".join(iter(lambda: poll.recv(4096), b""))
    assert answer.startswith(b"HTTP/1.1 200")
    assert b'"state":"queued"' in answer
    assert server.process.wait(PATIENCE_SECONDS) in (0, -signal.SIGTERM)
