"""Berth as users get it: from a wheel, from a git URL, and through Compose."""

import json
import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from urllib.parse import urljoin

import pytest

from benchmarks.server import Server
from tests.harness import expect

ROOT = Path(__file__).parents[1]
# Root may write to a read-only file until it gives up that privilege.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
SECRETS = {"BERTH_ADMIN_TOKEN": "a-token", "POSTGRES_PASSWORD": "p@ss/w:rd%41#? x"}

composes = pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not installed")


class InstalledServer(Server):
    """Runs outside the checkout, and can write nowhere but to its database's folder."""

    def __init__(self, home, data):
        super().__init__(f"sqlite:///{data / 'berth.db'}")
        self.home = home
        self.environment = {
            name: value for name, value in self.environment.items() if name.startswith("BERTH_")
        }
        self.environment |= {"HOME": str(home), "PATH": os.environ["PATH"]}

    def spawn(self):
        command = [*UNPRIVILEGED, self.home / "bin/berth", "serve", "--port", str(self.port)]
        self.process = subprocess.Popen(command, env=self.environment, cwd=self.home)


def from_a_wheel(folder):
    """The wheel is built from the source archive, so both must be whole."""
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    [wheel] = folder.glob("*.whl")
    return wheel


def from_git(folder):
    """A new repository, so that what is not yet committed is tested too."""
    repository = folder / "berth.git"
    subprocess.run(["git", "init", "--quiet", "--bare", repository], check=True)
    git = ["git", f"--git-dir={repository}", "--work-tree=.", "-c", "user.name=test", "-c", "user.email=test"]
    subprocess.run([*git, "add", "--all"], check=True, cwd=ROOT)
    subprocess.run([*git, "commit", "--quiet", "--no-gpg-sign", "--message=Test"], check=True, cwd=ROOT)
    return f"git+{repository.as_uri()}"


@pytest.fixture(params=[from_a_wheel, from_git])
def installation(request, tmp_path):
    home = tmp_path / "home"
    venv.create(home, with_pip=True, symlinks=True)
    install = [home / "bin/pip", "install", "--quiet", "--constraint", ROOT / "requirements.txt"]
    subprocess.run([*install, request.param(tmp_path)], check=True, cwd=tmp_path)
    subprocess.run(["chmod", "-R", "a-w", home], check=True)
    assert subprocess.run([*UNPRIVILEGED, "touch", home / "lib/probe"], capture_output=True).returncode != 0
    yield home
    subprocess.run(["chmod", "-R", "u+w", home], check=True)
    shutil.rmtree(home)


def submit(server, path, file_name):
    body = (ROOT / "examples" / file_name).read_bytes()
    return server.http.post(path, content=body, headers={"Content-Type": "application/json"})


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_a_read_only_installation_migrates_books_and_serves_its_own_pages(installation, tmp_path):
    with InstalledServer(installation, tmp_path) as server:
        expect(submit(server, "/v1/nodes", "fleet.json"), 200)
        booked = expect(submit(server, "/v1/reservations", "reservation.json"), 201)
        expect(submit(server, "/v1/dags", "dag.json"), 201)
        for page in (f"{server.url}/", f"{server.url}/docs"):
            html = server.http.get(page).raise_for_status().text
            assets = [
                urljoin(page, url)
                for url in re.findall(r'<(?:script|link)[^>]* (?:src|href)="([^"]+)"', html)
            ]
            assert any(asset.endswith(".js") for asset in assets)
            for asset in (asset for asset in assets if not asset.startswith("data:")):
                assert asset.startswith(server.url)
                server.http.get(asset).raise_for_status()
        documented = expect(server.http.get("/openapi.json"), 200)["paths"]
        assert "/v1/dags" in documented
        server.restart()
        assert expect(server.http.get(f"/v1/reservations/{booked['id']}"), 200) == booked


def compose_config(secrets):
    command = [shutil.which("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=secrets, capture_output=True, text=True)


@composes
def test_compose_gives_both_services_the_password_as_typed_and_publishes_on_loopback():
    run = compose_config(SECRETS)
    assert run.returncode == 0, run.stderr
    services = json.loads(run.stdout)["services"]
    assert services["berth"]["environment"]["PGPASSWORD"] == SECRETS["POSTGRES_PASSWORD"]
    assert services["postgres"]["environment"]["POSTGRES_PASSWORD"] == SECRETS["POSTGRES_PASSWORD"]
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", ())] == [
        "127.0.0.1"
    ]


@composes
@pytest.mark.parametrize("secret", SECRETS)
def test_compose_has_no_default_secret(secret):
    run = compose_config(SECRETS | {secret: ""})
    assert run.returncode != 0
    assert secret in run.stderr
