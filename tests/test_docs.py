"""The manual is true: its `sh` blocks run, and its links lead somewhere."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from tests.forking import Server
from tests.harness import ADMIN_TOKEN
from tests.integrations.environments import environment_of
from tests.lengths import long_case

ROOT = Path(__file__).parents[1]
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("examples/**/*.md")),
]
SECURED = "<!-- secured -->"
INTEGRATION = re.compile(r"<!-- integration: (\w+) -->")


def name_of(page):
    return str(page.relative_to(ROOT))


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def script_of(page):
    return "\n".join(
        token.content for token in tokens_of(page) if token.type == "fence" and token.info == "sh"
    )


def anchors_of(page):
    tokens = tokens_of(page)
    headings = [tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links_of(page):
    inline = [child for token in tokens_of(page) for child in token.children or ()]
    targets = [child.attrs.get("href") or child.attrs.get("src") for child in inline]
    return [unquote(target) for target in targets if target and not re.match(r"[a-z]+:", target)]


def run_script(script, folder, environment):
    """Its exit status and its trace. What it left running in the background is ended."""
    with (
        (folder / "trace.txt").open("w+") as trace,
        subprocess.Popen(
            ["bash", "-e", "-x", "-c", script],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=trace,
            stderr=trace,
            start_new_session=True,
        ) as shell,
    ):
        try:
            shell.wait(300)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        trace.seek(0)
        return shell.returncode, trace.read()


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("bash")), reason="needs curl and bash")
@pytest.mark.parametrize(
    "page",
    [page if page.parent == ROOT else long_case(page) for page in PAGES if script_of(page)],
    ids=name_of,
)
def test_the_commands_of_a_page_run_in_order(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    settings = {"admin_token": ADMIN_TOKEN} if SECURED in page.read_text(encoding="utf-8") else {}
    with Server(f"sqlite:///{tmp_path / 'berth.db'}", **settings) as server:
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "BERTH_URL": server.url,
            "no_proxy": "127.0.0.1",
        }
        if integration := INTEGRATION.search(page.read_text(encoding="utf-8")):
            environment = environment_of(integration[1], tmp_path, environment)
        if settings:
            environment |= {"BERTH_ADMIN_TOKEN": ADMIN_TOKEN, "BERTH_TOKEN": ADMIN_TOKEN}
        script = script_of(page).replace("http://127.0.0.1:8000", server.url)
        status, trace = run_script(script, tmp_path, environment)
    assert status == 0, trace[-4000:]


def test_links_lead_to_files_and_headings_that_exist():
    broken = []
    for page in PAGES:
        for link in relative_links_of(page):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (
                anchor and target.suffix == ".md" and anchor not in anchors_of(target)
            ):
                broken.append(f"{name_of(page)}: {link}")
    assert not broken, "\n".join(broken)
