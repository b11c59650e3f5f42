"""More clients than the process may open files."""

import resource
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

from benchmarks.server import Server
from tests.harness import expect
from tests.resilience.clients import add_node, ask
from tests.waiting import PATIENCE_SECONDS, eventually

SOFT, HARD = 100, 400


class LimitedServer(Server):
    def spawn(self):
        serve = [Path(sys.executable).with_name("berth"), "serve", "--port", str(self.port)]
        limited = ["sh", "-c", f'ulimit -Sn {SOFT} && ulimit -Hn {HARD} && exec "$@"', "sh", *serve]
        self.process = subprocess.Popen(limited, env=self.environment)


def status_of(connection):
    """Lists of history open the database once for each thread."""
    try:
        connection.request("GET", "/v1/reservations")
        with connection.getresponse() as response:
            response.read()
            return response.status
    except ConnectionError:
        return 429  # closed before the request was sent


def test_it_raises_its_limit_and_past_the_hard_one_turns_only_new_connections_away(sqlite_url):
    assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 2 * HARD
    with LimitedServer(sqlite_url) as server:

        def connect(stack):
            return stack.enter_context(
                closing(HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE_SECONDS))
            )

        with ExitStack() as stack:
            clients = [connect(stack) for _ in range(HARD + 50)]
            statuses = list(map(status_of, clients))
            served = statuses.count(200)
            assert 2 * SOFT < served < HARD
            assert statuses == [200] * served + [429] * (len(clients) - served)
            assert set(map(status_of, clients[:served])) == {200}
            add_node(server, cpu=1)
            expect(ask(server), 201)
        with ExitStack() as stack:
            eventually(lambda: status_of(connect(stack)) == 200, "new connections are served again")
