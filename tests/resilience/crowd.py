"""Clients that work side by side until they are stopped."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tests.resilience.clients import Booker

_MOST_TURNS = 10_000


class Crowd:
    """Each client is a thread, which takes its turn and then rests for up to `pause_seconds`."""

    def __init__(self, servers, clients, pause_seconds):
        self.servers, self.pause_seconds = servers, pause_seconds
        self.bookers = [Booker(servers, number, timeout_seconds=30) for number in range(clients)]
        self.stopped = threading.Event()
        self._pauses = [random.Random(number) for number in range(clients)]
        self._resting = threading.Condition()
        self._threads = ThreadPoolExecutor(clients)

    def __enter__(self):
        self._runs = [self._threads.submit(self._run, client) for client in range(len(self.bookers))]
        return self

    def __exit__(self, *_):
        self.stop()
        self._threads.shutdown()
        self.check()

    def take_turn(self, client, turn):
        raise NotImplementedError

    def stop(self):
        """Each client still finishes its turn."""
        self.stopped.set()
        self.stir(len(self.bookers))

    def stir(self, clients):
        """End the rest of so many, for a fault to find them at work."""
        with self._resting:
            self._resting.notify(clients)

    def rest(self, client):
        with self._resting:
            if not self.stopped.is_set():
                self._resting.wait(self._pauses[client].uniform(0, self.pause_seconds))

    def check(self):
        """Raise what has ended a client, if anything has."""
        for run in self._runs:
            if run.done():
                run.result()

    def _run(self, client):
        with closing(self.bookers[client]):
            for turn in range(_MOST_TURNS):
                self.take_turn(client, turn)
                if self.stopped.is_set():
                    return
