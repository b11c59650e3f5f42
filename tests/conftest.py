"""Fixtures: a test that takes `berth` or `launch` runs on SQLite, and in the long form on PostgreSQL too."""

import gc
import logging
import os
import signal
import sys
from contextlib import ExitStack, closing

import pytest

from tests import postgres
from tests.harness import ADMIN_TOKEN, Berth, Clock
from tests.lengths import LONG


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The tests start Python hundreds of times, and each would compile all that it imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    gc.set_threshold(50_000, 20, 20)  # as `berth serve` does


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Many tests only wait, for Slurm, a browser or a lease."""
    return 2 * os.cpu_count()


def _is_long(item):
    marks = {mark.name for mark in item.iter_markers()}
    return "long" in marks or ("second_database" in marks and "both_databases" not in marks)


def pytest_collection_modifyitems(config, items):
    if not LONG:
        config.hook.pytest_deselected(items=list(filter(_is_long, items)))
        items[:] = [item for item in items if not _is_long(item)]
    gc.freeze()  # no collection need look at the libraries and the tests again


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _no_settings_from_outside(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("BERTH_")]:
            patch.delenv(name)
        # Tests that run side by side have nodes of the same name and id.
        patch.setenv("BERTH_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))  # agents keep their keys there
        yield


@pytest.fixture(scope="session")
def cluster():
    if postgres.find_binaries() is None:
        pytest.skip("PostgreSQL is not installed")
    with postgres.Cluster(fsync="off") as running:
        yield running


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'berth.db'}"


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.second_database)])
def database_url(request, sqlite_url):
    if request.param == "sqlite":
        yield sqlite_url
    else:
        cluster = request.getfixturevalue("cluster")
        yield (url := cluster.new_database())
        # Before its files reach the disk. Some disks take many minutes to delete them all at the end.
        cluster.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def launch(database_url, clock, caplog):
    """Start a server with some settings. Call it again for a replica on the same database."""
    with ExitStack() as servers:
        yield lambda **settings: servers.enter_context(closing(Berth(database_url, clock, **settings)))
    # A fault in a timer or in the queue reaches no reply, only the log.
    faults = [
        record for record in caplog.get_records("call") if record.levelno >= logging.ERROR and record.exc_info
    ]
    assert not faults, faults[0].exc_text


@pytest.fixture
def berth(launch):
    return launch()


@pytest.fixture
def secured(launch):
    """As `berth`, with authentication on."""
    return launch(admin_token=ADMIN_TOKEN)
