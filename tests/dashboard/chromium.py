"""The machine's own Chromium, driven by Playwright."""

import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

_KEEP_TO_ITSELF = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
]


def find():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def launch():
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=find(), args=_KEEP_TO_ITSELF)) as browser,
    ):
        yield browser
