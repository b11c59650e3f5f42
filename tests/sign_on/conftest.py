import shutil

import pytest

from tests.dashboard.conftest import browser, new_page, page
from tests.harness import ADMIN_TOKEN, expect
from tests.sign_on.provider import INSTALLED, Provider

__all__ = ["browser", "new_page", "page"]
GROUPS = {
    "vision": {"vision-lab": "scheduler"},
    "speech": {"speech-lab": "scheduler", "vision-lab-alumni": "viewer"},
    "finance": {"audit": "viewer"},
    "other": {},
}


@pytest.fixture
def database_url(sqlite_url):
    """Nothing here depends on the database."""
    return sqlite_url


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    return tmp_path / "berth"


@pytest.fixture
def provider():
    """It is not started yet."""
    if not (shutil.which("node") and (INSTALLED / "installed").exists()):
        pytest.skip("run `make provider` first")
    made = Provider()
    yield made
    made.stop()


@pytest.fixture
def institute(launch, provider):
    """Start a Berth that trusts the provider, with a node and the tenants of GROUPS."""

    def start(**settings):
        berth = launch(admin_token=ADMIN_TOKEN, **provider.settings | settings)
        berth.node("n1", cpu=8)
        for name, groups in GROUPS.items():
            expect(berth.put(f"/v1/tenants/{name}", json={"oidc_groups": groups}), 201)
        return berth

    return start
