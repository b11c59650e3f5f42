"""Reads of live state take no lock on the head row, and still see all that any replica has acknowledged."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.harness import ADMIN_TOKEN, at, expect
from tests.waiting import eventually

pytestmark = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
WAITING = (
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
)


def test_a_replica_reads_and_answers_long_polls_while_its_writer_waits_for_the_lock(launch, database_url):
    first, second = (launch(admin_token=ADMIN_TOKEN, lock_timeout_seconds=600) for _ in range(2))
    first.node("a", cpu=4)
    member = first.member("vision")
    held = member.reserve({"cpu": 1}, ttl=60)
    dag = expect(member.post("/v1/dags", json={"tasks": [{"id": "a", "duration": 60}]}), 201)
    queued = expect(member.ask({"cpu": 4}, when_full="queue"), 202)
    reader = second.client(member.headers["Authorization"].removeprefix("Bearer "))
    with (
        ThreadPoolExecutor() as pool,
        psycopg.connect(database_url, autocommit=True) as observer,
        psycopg.connect(database_url) as outsider,
    ):
        outsider.execute("SELECT * FROM head FOR UPDATE")
        booking = pool.submit(second.node, "b", cpu=1)
        eventually(lambda: observer.execute(WAITING).fetchone() == (2,))
        assert reader.read(f"reservations/{held['id']}", wait=60)["state"] == "active"
        assert reader.read(f"reservations/{queued['id']}", wait=0.2)["position"] == 1
        assert reader.read(f"dags/{dag['id']}/tasks", state="ready", wait=60)["items"]
        assert reader.read("nodes/a")["free"] == {"cpu": 3}
        assert len(reader.read("reservations")["items"]) == 2
        for path in ("nodes", "pools", "pools/default", "tenants", "dags", "events", "usage", "slice-banks"):
            reader.read(path)
        assert not booking.done()


def test_a_renewal_that_has_been_committed_waits_and_is_answered_without_the_lock(
    launch, clock, database_url
):
    first, second = (launch(lock_timeout_seconds=600) for _ in range(2))
    first.node("a", cpu=4)
    held = first.reserve({"cpu": 1}, ttl=60)
    path = f"/v1/reservations/{held['id']}/renew"
    revision = expect(second.post(path, params={"after": 0}), 200)["revision"]
    clock.go_to(10)
    with ThreadPoolExecutor() as pool, psycopg.connect(database_url) as outsider:
        renewal = pool.submit(second.post, path, params={"after": revision, "wait": 3})
        eventually(lambda: first.now(held)["expires_at"] == at(70))
        outsider.execute("SELECT * FROM head FOR UPDATE")
        assert expect(renewal.result(60), 200)["expires_at"] == at(70)


def test_a_read_sees_each_write_of_another_replica_and_what_time_has_ended(launch, clock):
    first, second = launch(), launch()
    first.node("a", cpu=4)
    for _ in range(20):
        held = first.reserve({"cpu": 1}, ttl=60)
        assert second.now(held)["state"] == "active"
        first.release(held)
        assert second.now(held)["state"] == "released"
    held = first.reserve({"cpu": 1}, ttl=60)
    clock.go_to(50)
    expect(first.post(f"/v1/reservations/{held['id']}/renew"), 200)
    clock.go_to(100)
    assert second.now(held)["expires_at"] == at(110)
    clock.go_to(111)
    assert second.now(held)["state"] == "expired"
