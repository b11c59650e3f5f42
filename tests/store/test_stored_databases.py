"""A database of every format that Berth has had opens whole, and answers as it did."""

import json
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import get_args

import msgspec
import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import MetaData, select

from app.ledger.times import DAY, HOUR, format_instant
from app.records.dags import DagState, TaskState
from app.records.reservations import ReservationState
from app.store import tables
from app.store.database import Database
from app.store.mappings import MAPPINGS
from tests.harness import ADMIN_TOKEN, EPOCH_MS, expect
from tests.store.dumping import dump
from tests.store.killing import migrate_until_killed
from tests.store.recording import KEYED_REQUEST, STORED

MIGRATIONS = str(Path(__file__).parents[2] / "migrations")
NEWEST, *OLDER = [script.revision for script in ScriptDirectory(MIGRATIONS).walk_revisions()]


def lines_of(revision):
    return [json.loads(line) for line in (STORED / f"{revision}.jsonl").read_text().splitlines()]


def load(url, revision):
    with closing(Database(url, 60)) as database:
        database.migrate(revision)
        with database.engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")
            schema = MetaData()
            schema.reflect(connection)
            connection.execute(schema.tables["head"].delete())
            for line in lines_of(revision):
                if "row" in line:
                    connection.execute(schema.tables[line["table"]].insert(), line["row"])
            connection.commit()


def cut_to(recorded, value):
    """The value without the fields that it has gained since the recording."""
    if isinstance(recorded, dict) and isinstance(value, dict):
        return {name: cut_to(recorded[name], item) for name, item in value.items() if name in recorded}
    if isinstance(recorded, list) and isinstance(value, list) and len(recorded) == len(value):
        return list(map(cut_to, recorded, value))
    return value


def test_the_newest_recording_holds_every_kind_of_record_in_every_state():
    rows = [line for line in lines_of(NEWEST) if "row" in line]
    records = {
        kind: [shelf.decode(line["row"]["document"]) for line in rows if line["table"] == shelf.table.name]
        for kind, shelf in MAPPINGS.items()
    }
    assert [kind for kind, found in records.items() if not found] == []
    for kind, states in {"reservation": ReservationState, "dag": DagState, "task": TaskState}.items():
        assert {record.state for record in records[kind]} == set(get_args(states))
    assert {node.spec.state for node in records["node"]} == {"ready", "draining", "down"}
    assert {record.state for record in records["reservation"] if record.degraded} == {"scheduled", "active"}
    assert any(task.overdue for task in records["task"])


@pytest.mark.parametrize("revision", [NEWEST, *OLDER])
@pytest.mark.both_databases
def test_a_stored_database_opens_whole_and_answers_as_recorded(revision, database_url, launch, clock):
    facts, *lines = lines_of(revision)
    load(database_url, revision)
    clock.now_ms = facts["now_ms"]
    berth = launch(admin_token=ADMIN_TOKEN)

    with closing(Database(database_url, 60)) as database, database.snapshot() as connection:
        for shelf in MAPPINGS.values():  # a field that was renamed without a migration would be dropped
            for text in connection.scalars(select(shelf.table.c.document)):
                document, read = json.loads(text), json.loads(msgspec.json.encode(shelf.decode(text)))
                assert cut_to(document, read) == document
        tasks = map(MAPPINGS["task"].decode, connection.scalars(select(tables.tasks.c.document)))
        assert {task.booked_ms for task in tasks if task.dag_margin} == {75_000}
    answers = {line["path"]: line["answer"] for line in lines if "answer" in line}
    if revision == "0002":  # its release left the work on a partitioned card out of a node's share
        [mixed] = [node for node in answers["/v1/nodes"]["items"] if node["name"] == "mixed"]
        mixed["share"]["gpu"] = pytest.approx((2 + 3 / 7) / 4)
    for path, answer in answers.items():
        assert cut_to(answer, expect(berth.get(path), 200)) == answer, path
    assert berth.post(**KEYED_REQUEST).headers["idempotency-replayed"] == "true"
    assert [item["name"] for item in berth.client(facts["token"]).read("reservations")["items"]] == ["träin"]

    for day in range(1, 8):  # its timers still run
        clock.go_to(day * 86_400)
        berth.read("pools")
    assert berth.read("reservations", state="queued,scheduled")["items"] == []
    assert berth.read("dags", state="scheduled,running")["items"] == []
    assert [item["holder"] for item in berth.read("slice-banks/drivers/slices")["items"]] == ["kept"]


@pytest.mark.parametrize("revision", OLDER)
def test_a_migrated_tenants_total_is_the_sum_of_its_parts_at_any_past_instant(
    revision, database_url, launch, clock
):
    facts, *lines = lines_of(revision)
    load(database_url, revision)
    clock.now_ms = facts["now_ms"] + 3_600_000
    berth = launch()
    instants_ms = sorted({line["row"]["at_ms"] for line in lines if line.get("table") == "readings"})
    assert len(instants_ms) > 1

    def used(**query):
        found = Counter()
        for entry in berth.read("usage", **query)["items"]:
            found.update(
                {(entry["tenant"], entry["pool"], name): n for name, n in entry["resource_seconds"].items()}
            )
        return found

    for end in (format_instant(instant_ms + 7) for instant_ms in [*instants_ms, facts["now_ms"]]):
        assert used(end=end) == pytest.approx(used(end=end, by="user"), rel=1e-12)


def test_the_declared_format_is_the_newest_migration():
    assert tables.FORMAT == NEWEST


def test_a_migration_that_is_killed_at_any_point_changes_nothing_and_can_be_run_again(database_url):
    load(database_url, OLDER[-1])
    before, changes = dump(database_url), 1
    while migrate_until_killed(database_url, changes):
        assert dump(database_url) == before
        changes += 1
    assert changes > 10

    after = dump(database_url)
    assert after["alembic_version"].rows == [repr((NEWEST,))]
    assert len(after["readings"].rows) > len(before.pop("readings").rows)
    assert {name: len(after[name].rows) for name in before} == {n: len(t.rows) for n, t in before.items()}


def test_use_from_before_the_upgrade_counts_in_budgets_and_fair_share(database_url, launch, clock):
    """All ten cores of a pool for a week, of which the last hour is in the present month."""
    load(database_url, "0001")
    last_ms, totals = EPOCH_MS + HOUR, {"cpu": 10_000 * 7 * DAY}
    with closing(Database(database_url, 60)) as database, database.engine.connect() as connection:
        connection.exec_driver_sql("BEGIN")
        meter = {"tenant": "old", "pool": "lab", "at_ms": last_ms, "level": {"cpu": 0}, "totals": totals}
        connection.execute(tables.meters.insert(), {"key": "old/lab", "document": json.dumps(meter)})
        for at_ms, used in ((last_ms - 7 * DAY, {}), (last_ms, totals)):
            row = {"meter": "old/lab", "at_ms": at_ms}
            document = json.dumps(row | {"totals": used})
            connection.execute(
                tables.readings.insert(), row | {"key": f"{at_ms}/old/lab", "document": document}
            )
        connection.commit()
    clock.now_ms = last_ms
    berth = launch(admin_token=ADMIN_TOKEN)
    expect(berth.put("/v1/pools/lab", json={}), 201)
    berth.node("lab-1", pool="lab", cpu=10)

    tenant = expect(berth.put("/v1/tenants/old", json={"budgets": {"lab": {"cpu": 12}}}), 201)
    assert tenant["share"]["lab"] == pytest.approx(0.5)
    berth.refusal("budget_exceeded", {"cpu": 1}, duration=2 * 3_600 + 1, tenant="old", pool="lab")
    berth.reserve({"cpu": 1}, duration="2h", tenant="old", pool="lab")
