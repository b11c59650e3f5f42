"""The first release, taken from git history and run on this environment's libraries."""

import subprocess
import sys
from pathlib import Path

from benchmarks.server import Server

COMMIT = "1fcedc3"
_ROOT = Path(__file__).parents[1]


def is_in_history():
    return subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=_ROOT, capture_output=True).returncode == 0


def unpack(folder):
    archive = subprocess.check_output(["git", "archive", COMMIT, "app", "migrations"], cwd=_ROOT)
    subprocess.run(["tar", "--extract", "--file=-", "--directory", folder], input=archive, check=True)
    return folder


def command(*arguments):
    """Its `berth` command. Run it in the folder where the release was unpacked."""
    return [sys.executable, "-c", "from app.cli.main import main; main()", *map(str, arguments)]


class FirstReleaseServer(Server):
    def __init__(self, folder, database_url, **settings):
        super().__init__(database_url, **settings)
        self.folder = folder

    def spawn(self):
        serve = command("serve", "--port", self.port)
        self.process = subprocess.Popen(serve, env=self.environment, cwd=self.folder)
