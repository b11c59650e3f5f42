import pytest


@pytest.fixture
def database_url(tmp_path):
    """The tools see only HTTP, so one database serves."""
    return f"sqlite:///{tmp_path / 'berth.db'}"
