"""Record a database that holds every kind of record, and its answers: `python -m tests.store.recording`.

Run it once for each new format. The files of released formats are what users' databases look like, so they
are never recorded again.
"""

import json
import tempfile
from contextlib import closing
from pathlib import Path

from alembic.runtime.migration import MigrationContext
from msgspec.structs import replace

from app.engine.engine import Engine
from app.service import lifecycle
from app.store import tables
from app.store.database import Database
from tests.banks import Bank
from tests.dags import Driven, cpu_task
from tests.harness import ADMIN_TOKEN, Berth, Clock, at, expect

STORED = Path(__file__).parent / "stored"
KEYED_REQUEST = {
    "url": "/v1/reservations/batch",
    "json": {"requests": [{"resources": {"cpu": 1}}, {"resources": {"cpu": 1000}}]},
    "headers": {"Idempotency-Key": "once"},
}
_LISTS = ("pools", "nodes", "tenants", "tokens", "reservations", "dags", "task-kinds", "slice-banks")


def _add_nodes(berth):
    policy = {"quantum": {"memory": "1Gi"}, "strategy": "spread", "shared": {"license": 4}}
    expect(berth.put("/v1/pools/gpus", json=policy), 201)
    cards = {"gpu": 2, "gpu_memory": "80Gi", "membw_read": "150G", "membw_write": "100G"}
    berth.node("g1", {"rack": "r1"}, [{"key": "team", "value": "vision"}], "gpus", memory="64Gi", **cards)
    berth.node("main", cpu=32, memory="16Gi")
    berth.node("whole", slot=1)
    berth.node("scarce", seat=1)
    berth.node("silent", heartbeat_timeout=5, disk=1)
    berth.node("drained", heartbeat_timeout="1d", tape=1)


def _add_reservations(berth):
    terms = {"weight": 2, "max_priority": 5, "may_borrow": False, "quotas": {"gpus": {"gpu": 2}}}
    expect(berth.put("/v1/tenants/vision", json=terms), 201)
    where = {"tolerations": [{"key": "team"}], "selector": {"rack": "r1"}}
    groups = [
        {"name": "share", "resources": {"gpu": 0.25, "memory": "1500Mi", "license": 1}, **where},
        {
            "name": "bytes",
            "resources": {"gpu_memory": "8Gi", "membw_read": "9G"},
            "count": 2,
            "same": "rack",
            **where,
        },
    ]
    berth.reserve(groups=groups, pool="gpus", tenant="vision", name="träin", labels={"run": "7"}, ttl="1h")
    berth.reserve(exclusive=True, nodes=["whole"], start=at(86_400), duration="1h")
    berth.release(berth.reserve({"cpu": 1}))
    berth.reserve({"cpu": 1}, duration=5)
    berth.reserve({"disk": 1}, on_node_loss="move")
    berth.reserve({"tape": 1}, start=at(3_600), duration=60)
    berth.reserve({"seat": 1}, preemptible=True)
    berth.reserve({"seat": 1}, when_full="preempt", duration="2h")
    expect(berth.ask({"seat": 1}, when_full="queue", priority=3, duration=60, deadline=at(86_400)), 202)
    expect(berth.ask({"seat": 1}, when_full="queue", start=at(600), queue_timeout="3h"), 202)
    expect(berth.post(**KEYED_REQUEST), 200)
    patch = {"state": "draining", "labels": {"rack": "r2"}, "capacity": {"tape": 2}}
    expect(berth.patch("/v1/nodes/drained", json=patch), 200)

    pod = berth.reserve({"cpu": 1}, name="default/web")["id"]
    with closing(Database(berth.settings.database_url, 60)) as database:  # binding one takes a cluster
        engine = Engine(database, berth.settings, berth.clock, lifecycle)
        engine.run(lambda tx: tx.put(replace(tx.state.reservations[pod], pod="6f1c")))


def _add_dags(berth):
    Driven(berth, cpu_task("a", 60), start=at(3_600), deadline=at(7_200), margin=0.25, labels={"run": "7"})
    Driven(berth, cpu_task("a", 60), idle_timeout=5)
    Driven(berth, cpu_task("a", 60)).report("a", "succeeded")
    Driven(berth, cpu_task("a", 60), cpu_task("b", 60, "a")).report("a", "failed")
    expect(berth.delete(f"/v1/dags/{Driven(berth, cpu_task('a', 60)).id}"), 200)
    grows = Driven(berth, cpu_task("a", 60, kind="align"), open=True, learn=True, ttl="1h")
    for status in ("started", "succeeded"):
        grows.report("a", status)
    running = Driven(
        berth,
        *(cpu_task(name, 60) for name in ("runs", "skipped", "ready")),
        cpu_task("overdue", 2, timeout=4),
        cpu_task("retried", 60, retry={"max_retries": 2, "backoff": 30}, tags=["nightly"]),
        cpu_task("waits", 60, "runs", count=2),
        max_parallel=8,
        on_failure="continue",
    )
    for task, status in {
        "runs": "started",
        "overdue": "started",
        "skipped": "skipped",
        "retried": "failed",
    }.items():
        running.report(task, status)


def _add_banks(berth):
    bank = Bank(berth)
    bank.create(spare=2)
    bank.take("kept")
    bank.take("leased", ttl="1h")


def _answers(berth):
    paths = [f"/v1/{name}" for name in _LISTS]
    paths += [f"/v1/dags/{dag['id']}" for dag in berth.read("dags")["items"]]
    paths += [
        "/v1/slice-banks/drivers/slices",
        "/v1/events?limit=1000",
        f"/v1/usage?start={at(0)}&end={at(10)}",
    ]
    return {path: expect(berth.get(path), 200) for path in paths}


def record():
    with tempfile.TemporaryDirectory() as folder:
        url, clock = f"sqlite:///{folder}/berth.db", Clock()
        with closing(Berth(url, clock, admin_token=ADMIN_TOKEN)) as berth:
            for add in (_add_nodes, _add_reservations, _add_dags, _add_banks):
                add(berth)
            token = expect(berth.post("/v1/tokens", json={"tenant": "vision", "role": "viewer"}), 201)
            clock.go_to(10)
            berth.read("pools")  # lets what is due happen
            answers = _answers(berth)
        with closing(Database(url, 60)) as database, database.snapshot() as connection:
            revision = MigrationContext.configure(connection).get_current_revision()
            rows = [
                {"table": table.name, "row": dict(row)}
                for table in tables.metadata.sorted_tables
                for row in connection.execute(table.select()).mappings()
            ]
    lines = [{"now_ms": clock.now_ms, "token": token["token"]}, *rows]
    lines += [{"path": path, "answer": answer} for path, answer in answers.items()]
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    (STORED / f"{revision}.jsonl").write_text(text)


if __name__ == "__main__":
    record()
