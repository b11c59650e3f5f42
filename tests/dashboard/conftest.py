"""A page in real Chromium. A test fails if the page throws, logs an error or breaks its security policy."""

import re

import pytest
from playwright.sync_api import expect

from tests.dashboard import chromium

# Chromium logs every refusal and every broken connection, though the dashboard handles them.
_HANDLED = re.compile(r"Failed to load resource: (the server responded with a status of (4|503)|net::)")
_PATIENCE_MS = 60_000


@pytest.fixture
def database_url(tmp_path):
    """Nothing here depends on the database."""
    return f"sqlite:///{tmp_path / 'berth.db'}"


@pytest.fixture(scope="module")
def browser():
    """Playwright's event loop occupies the thread, so it must not outlast the module."""
    if chromium.find() is None:
        pytest.skip("Chromium is not on PATH")
    expect.set_options(timeout=_PATIENCE_MS)
    with chromium.launch() as running:
        yield running


@pytest.fixture
def page(browser):
    faults = []

    def note(message):
        from_the_api = "/v1/" in message.location["url"] and _HANDLED.match(message.text)
        if message.type == "error" and not from_the_api:
            faults.append(message.text)

    tab = browser.new_page(viewport={"width": 1440, "height": 900}, locale="en-GB", timezone_id="Asia/Tokyo")
    tab.set_default_timeout(_PATIENCE_MS)
    tab.on("console", note)
    tab.on("pageerror", lambda error: faults.append(error.stack))
    yield tab
    tab.close()
    assert not faults
