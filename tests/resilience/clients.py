"""Light clients for many threads, and waiting without timing."""

import json
import os
import time
from http.client import HTTPConnection, HTTPException

from tests import forking
from tests.harness import expect
from tests.waiting import PATIENCE_SECONDS, eventually


def berth(url, *arguments):
    return forking.run(*arguments, environment=os.environ | {"BERTH_DATABASE_URL": url})


def add_node(server, name="n1", **capacity):
    expect(server.http.put(f"/v1/nodes/{name}", json={"capacity": capacity}), 201)


def ask(server, **fields):
    return server.http.post("/v1/reservations", json={"resources": {"cpu": 1}} | fields)


def is_ready(server):
    return server.http.get("/readyz").status_code == 200


def expect_retry(response, status=503, code="store_unavailable"):
    expect(response, status, code)
    assert int(response.headers["retry-after"]) > 0


class Booker:
    """A scheduler that keeps to one replica until that fails, and then sends the same key to the next."""

    def __init__(self, servers, first=0, timeout_seconds=PATIENCE_SECONDS):
        self.connections = [HTTPConnection("127.0.0.1", s.port, timeout=timeout_seconds) for s in servers]
        self.turn = first
        self.replays = 0

    def book(self, key, **resources):
        """The id of what was booked under the name `key`, or None if there was no room."""
        status, reply = self.send("POST", "reservations", key, {"name": key, "resources": resources})
        assert status == 201 or reply["code"] == "insufficient_capacity", reply
        return reply.get("id")

    def send(self, method, path, key=None, body=None):
        return eventually(lambda: self._try(method, path, key, body), f"{key or path} is decided")

    def expect(self, status, *request):
        answer, reply = self.send(*request)
        assert answer == status, (request[:3], reply)
        return reply

    def close(self):
        for connection in self.connections:
            connection.close()

    def _try(self, method, path, key, body):
        connection = self.connections[self.turn % len(self.connections)]
        headers = {"Content-Type": "application/json"} | ({"Idempotency-Key": key} if key else {})
        try:
            connection.request(method, f"/v1/{path}", body and json.dumps(body).encode(), headers)
            response = connection.getresponse()
            reply = json.loads(response.read())
            if response.status not in (429, 503):
                self.replays += "Idempotency-Replayed" in response.headers
                return response.status, reply
        except (OSError, HTTPException):
            connection.close()
        self.turn += 1
        time.sleep(0.2)
        return None
