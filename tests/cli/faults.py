"""A proxy on loopback that fails on demand, and a way to wait for what another process does."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class Proxy(ThreadingHTTPServer):
    """Each request takes the next of `faults`: a status, one with a document, or "lose" for no answer."""

    request_queue_size = 1024

    def __init__(self, berth):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.berth = berth
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults = []
        self.is_down = False
        self.turned_away = 0
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # a client may give up on a long poll
            super().handle_error(request, client_address)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def relay(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("content-length", 0)))
        if proxy.is_down:
            proxy.turned_away += 1
            return
        fault = proxy.faults.pop(0) if proxy.faults else None
        if isinstance(fault, int):
            self.send_error(fault)
            return
        if isinstance(fault, tuple):
            self.send_response(fault[0])
            self.end_headers()
            self.wfile.write(json.dumps(fault[1]).encode())
            return
        headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
        try:
            answer = proxy.berth.request(self.command, self.path, content=body, headers=headers)
        except httpx.TransportError:
            self.send_error(502)
            return
        if fault != "lose":
            self.send_response(answer.status_code)
            self.end_headers()
            self.wfile.write(answer.content)

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = relay  # noqa: N815 (http.server's names)

    def log_message(self, *_):
        """Keeps the command's own stderr clean."""
