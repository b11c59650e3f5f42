"""A real Berth on loopback, in this process and in simulated time, and short ways to talk to it."""

import asyncio
import tempfile
import threading
import time
from contextlib import closing
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import httpx
import uvicorn.server

from app.cli.server import Server
from app.ledger.times import format_instant, parse_instant
from app.settings import Settings
from app.store.database import Database
from app.store.sqlite import OWNER_ONLY

EPOCH_MS = parse_instant("2027-03-01T00:00:00Z")
GI = 2**30
ADMIN_TOKEN = "a-secret-for-tests"

# To stop, uvicorn naps twice for a tenth of a second, which is longer than most tests take.
uvicorn.server.asyncio = SimpleNamespace(**vars(asyncio) | {"sleep": lambda nap: asyncio.sleep(nap / 8)})


def at(seconds):
    """The instant that many seconds after the simulated clock's start, as replies write it."""
    return format_instant(EPOCH_MS + round(seconds * 1000))


class Clock:
    def __init__(self):
        self.now_ms = EPOCH_MS

    def __call__(self):
        return self.now_ms

    def go_to(self, seconds):
        self.now_ms = EPOCH_MS + round(seconds * 1000)


def expect(response, status, code=None):
    """The response's JSON, once its status and, for a problem, its code are as expected."""
    assert response.status_code == status, response.text
    if code is not None:
        assert response.headers["content-type"] == "application/problem+json"
        assert response.json()["code"] == code, response.text
    return response.json()


class Client(httpx.Client):
    def __init__(self, url, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(base_url=url, headers=headers, timeout=120, trust_env=False, verify=False)

    def read(self, path, **query):
        return expect(self.get(f"/v1/{path}", params=query), 200)

    def node(self, name, labels=None, taints=None, pool="default", heartbeat_timeout=None, **capacity):
        body = {"capacity": capacity, "labels": labels, "taints": taints, "pool": pool}
        response = self.put(f"/v1/nodes/{name}", json=body | {"heartbeat_timeout": heartbeat_timeout})
        assert response.status_code in (200, 201), response.text
        return response.json()

    def ask(self, resources=None, **fields):
        """The response to a request for a reservation."""
        return self.post("/v1/reservations", json=fields | ({"resources": resources} if resources else {}))

    def reserve(self, resources=None, **fields):
        return expect(self.ask(resources, **fields), 201)

    def refusal(self, code, resources=None, **fields):
        return expect(self.ask(resources, **fields), 409, code)

    def release(self, reservation):
        return expect(self.delete(f"/v1/reservations/{reservation['id']}"), 200)

    def now(self, reservation):
        """The reservation as it now stands."""
        return self.read(f"reservations/{reservation['id']}")


@cache
def _new_sqlite_file():
    """Migrating, too, is longer than most tests take."""
    with tempfile.TemporaryDirectory() as folder:
        with closing(Database(f"sqlite:///{folder}/berth.db", 5)) as database:
            database.migrate()
        return Path(folder, "berth.db").read_bytes()


class Berth(Client):
    """A running server, and an admin's client for it."""

    def __init__(self, database_url, clock, **settings):
        self.clock = clock
        self.settings = Settings(database_url=database_url, **settings)
        self._clients = []
        if (path := database_url.partition("sqlite:///")[2]) and not Path(path).exists():
            Path(path).touch(OWNER_ONLY)
            Path(path).write_bytes(_new_sqlite_file())
        self._start()
        super().__init__(self.url, settings.get("admin_token"))

    def restart(self, seconds_later=0):
        self._stop()
        self.clock.now_ms += round(seconds_later * 1000)
        self._start()
        self.base_url = self.url

    def client(self, token=None):
        self._clients.append(Client(self.url, token))
        return self._clients[-1]

    def member(self, tenant, role="scheduler"):
        """A client with a new token. The tenant is created if need be."""
        if self.get(f"/v1/tenants/{tenant}").status_code == 404:
            expect(self.put(f"/v1/tenants/{tenant}", json={}), 201)
        return self.client(
            expect(self.post("/v1/tokens", json={"tenant": tenant, "role": role}), 201)["token"]
        )

    def close(self):
        for client in self._clients:
            client.close()
        super().close()
        self._stop()

    def _start(self):
        self.server = Server(self.settings, "127.0.0.1", 0, self.clock)
        self._thread = threading.Thread(target=self.server.run, daemon=True)
        self._thread.start()
        while not self.server.started:
            assert self._thread.is_alive(), "the server did not start"
            time.sleep(0.005)
        self.url = self.server.url

    def _stop(self):
        self.server.should_exit = True
        self._thread.join()
