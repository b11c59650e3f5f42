from types import SimpleNamespace

import pytest

from tests.cli.conftest import Command


@pytest.fixture
def database_url(sqlite_url):
    """A replay sees only HTTP, so one database serves."""
    return sqlite_url


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """The command, in a folder of its own and with no service."""
    monkeypatch.chdir(tmp_path)
    return Command(SimpleNamespace(url="http://127.0.0.1:1"))
