import pytest

from berth import Client


@pytest.fixture
def database_url(sqlite_url):
    """The package sees only HTTP, so one database serves."""
    return sqlite_url


@pytest.fixture
def client(berth):
    berth.node("a", cpu=4, gpu=2)
    with Client(berth.url) as opened:
        yield opened
