"""`berth serve` and `berth db`, as an operator runs them."""

import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from app.store.database import Database
from tests.harness import ADMIN_TOKEN, expect
from tests.resilience.clients import add_node, ask, berth
from tests.waiting import eventually


def test_a_database_from_a_newer_berth_is_refused_by_name(database_url):
    with closing(Database(database_url, 5)) as database:
        database.migrate()
        with database.writing() as (connection, _):
            connection.exec_driver_sql("UPDATE alembic_version SET version_num = '0999'")
            connection.commit()
    refused = berth(database_url, "serve", "--port", 0)
    assert refused.returncode == 1
    assert "format '0999', which a newer Berth wrote" in refused.stderr
    assert "Traceback" not in refused.stderr


def test_without_a_token_it_refuses_to_serve_other_hosts(sqlite_url, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:  # so that even a broken guard could not listen
        refused = berth(sqlite_url, "serve", "--host", "0.0.0.0", "--port", taken.getsockname()[1])
    assert refused.returncode == 1
    assert refused.stderr.startswith("Set BERTH_ADMIN_TOKEN to serve on 0.0.0.0")
    assert not (tmp_path / "berth.db").exists()


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_without_a_token_start_up_warns_that_a_proxy_would_open_it_to_all(launch, caplog):
    launch(admin_token=ADMIN_TOKEN)
    assert "proxy" not in caplog.text
    launch()
    (warning,) = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert "BERTH_ADMIN_TOKEN" in warning
    assert "proxy" in warning


def back_up_and_restore(url, tmp_path, request):
    """The steps of docs/backup.md. Returns the URL of the copy."""
    copy = tmp_path / "copy"
    if url.startswith("sqlite"):
        assert berth(url, "db", "backup", copy).returncode == 0
        assert "exists" in berth(url, "db", "backup", copy).stderr
        return f"sqlite:///{copy}"
    cluster = request.getfixturevalue("cluster")
    restored = cluster.new_database()
    subprocess.run([cluster.binaries / "pg_dump", "--format=custom", "--file", copy, url], check=True)
    restore = [
        cluster.binaries / "pg_restore",
        "--single-transaction",
        "--no-owner",
        "--dbname",
        restored,
        copy,
    ]
    subprocess.run(restore, check=True)
    return restored


def test_a_backup_made_while_serving_is_consistent(serve, database_url, tmp_path, request):
    (server,) = serve(database_url)
    add_node(server, cpu=10**6)
    acknowledged, done = [], threading.Event()

    def book():
        while not done.wait(0.005):
            acknowledged.append(expect(ask(server), 201))

    with ThreadPoolExecutor(1) as threads:
        booking = threads.submit(book)
        try:
            before = eventually(lambda: len(acknowledged), "something is booked")
            url = back_up_and_restore(database_url, tmp_path, request)
        finally:
            done.set()
        booking.result()

    (restored,) = serve(url)
    kept = list(restored.listing("/v1/reservations"))
    assert len(kept) >= before
    assert kept == acknowledged[: len(kept)]
    assert expect(restored.http.get("/v1/nodes/n1"), 200)["free"] == {"cpu": 10**6 - len(kept)}
    for booked, logged in ((kept[-1], True), *((later, False) for later in acknowledged[len(kept) :][:1])):
        assert bool(expect(restored.http.get(f"/v1/events?subject={booked['id']}"), 200)["items"]) == logged
    expect(ask(restored), 201)
