import pytest

from berth import Client


@pytest.fixture
def database_url(tmp_path):
    """The package sees only HTTP, so one database serves."""
    return f"sqlite:///{tmp_path / 'berth.db'}"


@pytest.fixture
def client(berth):
    berth.node("a", cpu=4, gpu=2)
    with Client(berth.url) as opened:
        yield opened
