"""PostgreSQL as sites really run it: with other defaults, behind a pooler, and through a failover."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest

from app.store.database import Database
from tests import postgres
from tests.harness import Berth, expect
from tests.resilience.clients import add_node, berth
from tests.resilience.load import CORES, SEATS, Load, freeze_under_the_lock
from tests.waiting import eventually

SESSION_SETTINGS = (
    "SELECT name, setting FROM pg_settings WHERE source = 'session' AND name <> 'application_name'"
)
NOTE_DURABILITY_AT_EACH_COMMIT = """
    CREATE TABLE durability (level text);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN INSERT INTO durability VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
    CREATE CONSTRAINT TRIGGER note AFTER UPDATE ON head INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION note()
"""


@pytest.fixture
def start(clock):
    with ExitStack() as servers:
        yield lambda url: servers.enter_context(closing(Berth(url, clock)))


@pytest.fixture
def pooled(cluster):
    if postgres.find_pgbouncer() is None:
        pytest.skip("PgBouncer is not installed")
    with ExitStack() as poolers:
        yield lambda url, size: poolers.enter_context(postgres.pgbouncer(cluster, url, size))


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def book_and_list_at_once(replicas, times=120):
    """The status of each booking."""

    def book(number):
        replica = replicas[number % len(replicas)]
        replica.read("reservations", limit=1)
        return replica.ask({"cpu": 1}).status_code

    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(book, range(times)))


@pytest.mark.parametrize("options", ["", "?target_session_attrs=any"], ids=["refused by libpq", "accepted"])
def test_a_read_only_session_is_logged_and_given_up(cluster, start, caplog, options):
    url = cluster.new_database()
    name = url.rpartition("/")[2]
    replica = start(url + options)
    replica.node("n1", cpu=8)
    cluster.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    cluster.execute(f"SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname = '{name}'")
    for _ in range(3):
        expect(replica.ask({"cpu": 1}), 503, "store_unavailable")
    assert caplog.text.count("read-only") == 1

    cluster.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    eventually(lambda: replica.get("/readyz").status_code == 200, "it is ready again")
    replica.reserve({"cpu": 1})


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_replicas_take_turns_whatever_the_default_isolation(cluster, start, level):
    url = cluster.new_database(default_transaction_isolation=level)
    replicas = [start(url), start(url)]
    replicas[0].node("n1", cpu=100)
    assert sorted(book_and_list_at_once(replicas)) == [201] * 100 + [409] * 20


@pytest.mark.parametrize(
    ("default", "used"),
    [("off", "on"), ("local", "on"), ("remote_write", "on"), ("on", "on"), ("remote_apply", "remote_apply")],
)
def test_durability_is_raised_and_never_lowered(cluster, start, default, used):
    url = cluster.new_database(synchronous_commit=default)
    replica = start(url)
    execute(url, NOTE_DURABILITY_AT_EACH_COMMIT)
    replica.node("n1", cpu=1)
    assert execute(url, "SELECT DISTINCT level FROM durability") == [(used,)]


def test_through_pgbouncer_every_commit_is_durable_and_nothing_reaches_other_clients(cluster, pooled, start):
    direct = cluster.new_database(synchronous_commit="off")
    url = pooled(direct, size=3)
    replicas = [start(url), start(url)]
    execute(direct, NOTE_DURABILITY_AT_EACH_COMMIT)
    replicas[0].node("n1", cpu=100)

    assert sorted(book_and_list_at_once(replicas)) == [201] * 100 + [409] * 20
    assert execute(direct, "SELECT DISTINCT level FROM durability") == [("on",)]
    for _ in range(6):  # each of the pool's connections in turn
        assert execute(url, SESSION_SETTINGS) == []
        assert execute(url, "SELECT name FROM pg_prepared_statements") == []


@pytest.mark.long
def test_through_pgbouncer_a_frozen_replica_loses_the_lock(cluster, pooled, serve):
    direct = cluster.new_database()
    url = pooled(direct, size=4)
    servers = serve(*[f"{url}?application_name={name}" for name in "ab"], lock_timeout_seconds=1)
    add_node(servers[0], cpu=CORES, seat=SEATS)
    with Load(servers) as load:
        freeze_under_the_lock(load, servers[0], "a", direct)
        load.goes_on_at(servers)
    load.audit()


@pytest.mark.long
def test_promoting_a_synchronous_standby_under_load_loses_nothing_that_was_acknowledged(cluster, serve):
    with postgres.Cluster() as primary, postgres.Standby(primary) as standby:
        # The server's own default would acknowledge a commit before the standby had it.
        name = primary.new_database(synchronous_commit="off").rpartition("/")[2]
        primary.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
        primary.execute("SELECT pg_reload_conf()")
        synchronous = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"
        eventually(lambda: primary.execute(synchronous), "the standby is synchronous")
        url = f"postgresql://berth@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/{name}"
        servers = serve(url, url)
        add_node(servers[0], cpu=CORES, seat=SEATS)
        with Load(servers) as load:
            eventually(lambda: len(load.answers) > 150, "the load is under way")
            # Cut the standby off first, so that the primary dies with a commit that only it has.
            standby.execute("ALTER SYSTEM SET primary_conninfo = ''")
            standby.execute("SELECT pg_reload_conf()")
            waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
            eventually(
                lambda: not primary.execute(synchronous) and primary.execute(waiting), "a commit waits"
            )
            primary.stop("immediate")
            standby.promote()
            load.goes_on_at(servers)
        load.audit()


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://berth@127.0.0.1:{closed},127.0.0.1:{port}/{name}",
        "postgres://berth:a,b%40c@127.0.0.1:{port},127.0.0.1:{closed}/{name}?connect_timeout=9",
        "postgresql://berth:a,b@127.0.0.1:{port}/{name}",
        "postgresql+psycopg://berth@/{name}?host=127.0.0.1:{closed}&host=127.0.0.1:{port}",
        "postgresql:///{name}?user=berth&host=127.0.0.1,127.0.0.1&port={closed},{port}",
    ],
)
def test_a_url_may_list_several_hosts(cluster, form):
    url = cluster.new_database()
    listed = form.format(closed=postgres.free_port(), port=cluster.port, name=url.rpartition("/")[2])
    with closing(Database(listed, 5)) as database:
        database.migrate()
    assert execute(url, "SELECT count(*) FROM head") == [(1,)]


def test_a_new_ledger_needs_a_database_in_utf8(cluster):
    for encoding in ("SQL_ASCII", "LATIN1"):
        refused = berth(cluster.new_database(f"ENCODING {encoding} TEMPLATE template0"), "db", "migrate")
        assert refused.returncode == 1
        assert refused.stderr.startswith(f"The database's encoding is {encoding}")
        assert "--encoding UTF8" in refused.stderr


def test_text_is_kept_whatever_the_default_client_encoding(cluster, start):
    replica = start(cluster.new_database(client_encoding="LATIN1"))
    replica.node("n1", cpu=1)
    booked = replica.reserve({"cpu": 1}, name="訓練 🚀")
    assert replica.read("reservations", name="訓練 🚀")["items"] == [booked]
