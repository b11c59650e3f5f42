"""A proxy that serves Berth under a path, tells it nothing of that, and outlasts its restarts."""

import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PREFIX = "/tools/berth"


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        if not self.path.startswith(f"{PREFIX}/"):
            self.server.strays.append(self.path)
            self.send_error(404)
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        port = self.server.berth.base_url.port
        with closing(HTTPConnection("127.0.0.1", port)) as upstream, suppress(OSError, HTTPException):
            upstream.request(self.command, self.path.removeprefix(PREFIX), body, self.headers)
            reply = upstream.getresponse()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            while chunk := reply.read1():
                self.wfile.write(chunk)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward  # noqa: N815


@contextmanager
def serving(berth):
    """The proxy has a `url`, and passes requests to its `berth`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as proxy:
        proxy.berth, proxy.strays = berth, []
        proxy.url = f"http://127.0.0.1:{proxy.server_port}{PREFIX}"
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
    assert proxy.strays == []
