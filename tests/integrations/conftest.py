import pytest


@pytest.fixture
def database_url(sqlite_url):
    """The tools see only HTTP, so one database serves."""
    return sqlite_url
