"""A page in real Chromium. A test fails if the page throws, logs an error or breaks its security policy."""

import re
from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect

from tests.dashboard import chromium

# Chromium logs every refusal and every broken connection, though the dashboard handles them.
_HANDLED = re.compile(r"Failed to load resource: (the server responded with a status of (4|50[23])|net::)")
_PATIENCE_MS = 60_000
_DESK = {"viewport": {"width": 1280, "height": 800}, "locale": "en-GB", "timezone_id": "Asia/Tokyo"}


@pytest.fixture
def database_url(sqlite_url):
    """Nothing here depends on the database."""
    return sqlite_url


@pytest.fixture(scope="module")
def browser():
    """Playwright's event loop occupies the thread, so it must not outlast the module."""
    if chromium.find() is None:
        pytest.skip("Chromium is not on PATH")
    expect.set_options(timeout=_PATIENCE_MS)
    with chromium.launch() as running:
        yield running


@pytest.fixture
def new_page(browser):
    """Opens a page in a browser profile of its own. Options are those of Playwright's contexts."""
    faults = []

    def note(message):
        from_the_api = "/v1/" in message.location["url"] and _HANDLED.match(message.text)
        if message.type == "error" and not from_the_api:
            faults.append(message.text)

    def open_page(**options):
        context = contexts.enter_context(closing(browser.new_context(**_DESK | options)))
        context.set_default_timeout(_PATIENCE_MS)
        context.on("console", note)
        context.on("weberror", lambda error: faults.append(error.error.stack))
        return context.new_page()

    with ExitStack() as contexts:
        yield open_page
    assert not faults


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture
def phone(new_page):
    viewport = {"width": 390, "height": 760}
    return new_page(viewport=viewport, is_mobile=True, has_touch=True, timezone_id="America/New_York")
