"""The dashboard and /docs behind a proxy that serves Berth under a path, and tells it nothing of that."""

import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

PREFIX = "/tools/berth"


@pytest.fixture
def proxied(berth):
    strays = []

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{PREFIX}/"):
                strays.append(self.path)
                self.send_error(404)
                return
            with closing(HTTPConnection("127.0.0.1", berth.base_url.port)) as upstream, suppress(OSError):
                upstream.request("GET", self.path.removeprefix(PREFIX), headers=self.headers)
                reply = upstream.getresponse()
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    if name != "transfer-encoding":
                        self.send_header(name, value)
                self.end_headers()
                while chunk := reply.read1():
                    self.wfile.write(chunk)

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}{PREFIX}"
        proxy.shutdown()
    assert strays == []


def test_the_dashboard_keeps_up_and_gives_commands_with_the_prefix(berth, proxied, page):
    page.goto(f"{proxied}/")
    expect(page.locator("pre")).to_contain_text(f"{proxied}/v1/nodes")
    expect(page.locator(".connection")).to_have_text("Live")
    berth.node("gpu-01", cpu=8, gpu=4)
    expect(page.get_by_role("img", name="4 of 4 cards free")).to_be_visible()


def test_a_request_can_be_tried_on_the_docs_page(proxied, page):
    page.goto(f"{proxied}/docs#/Operations/check_health")
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".request-url pre")).to_have_text(f"{proxied}/healthz")
    expect(page.locator(".live-responses-table")).to_contain_text('"status": "ok"')
