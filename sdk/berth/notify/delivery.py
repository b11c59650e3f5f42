"""Sending the outbox through Apprise. Each address has its own thread and its own pause after a failure."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

import apprise

from berth.errors import InvalidArgument
from berth.notify.config import Address, Config
from berth.notify.state import Mailbox, QueuedMessage, State

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2, 600
_GIVE_UP_SECONDS = 7 * 86_400
_CONNECTIONS_A_LINE = 8


class _Result(NamedTuple):
    mailbox: Mailbox
    sent: list[QueuedMessage]
    has_failed: bool


class _Pause(NamedTuple):
    seconds: float
    until: float


def check(config: Config) -> None:
    for place, url in config.samples():
        if apprise.Apprise.instantiate(url) is None:
            raise InvalidArgument(
                f"{place}: Apprise cannot use this URL; `apprise --details` lists its forms."
            )


class Sender:
    """Only the thread that calls it touches the state."""

    def __init__(self, config: Config, state: State, warn: Callable[[str], None]) -> None:
        self._config, self._state, self._warn = config, state, warn
        self._results: SimpleQueue[_Result] = SimpleQueue()
        self._under_way: dict[Mailbox, Address] = {}
        self._pauses: dict[Mailbox, _Pause] = {}

    def work(self, seconds: float) -> None:
        """Deliver for that long."""
        until = time.monotonic() + seconds
        self._dispatch(time.monotonic())
        with suppress(Empty):
            while True:
                self._record(self._results.get(timeout=max(until - time.monotonic(), 0)))
                self._dispatch(time.monotonic())

    def finish(self) -> None:
        """Return once each address has had all its messages, or has failed."""
        began = time.monotonic()
        self._dispatch(began)
        while self._under_way:
            self._record(self._results.get())
            self._dispatch(began)

    def _dispatch(self, now: float) -> None:
        """An address that has failed takes no connection from those that have not."""
        busy = Counter((one.line, mailbox in self._pauses) for mailbox, one in self._under_way.items())
        for mailbox in self._state.mailboxes():
            pause, addresses = self._pauses.get(mailbox), self._config.addresses(mailbox.recipient)
            if mailbox in self._under_way or (pause and pause.until > now):
                continue
            if mailbox.position >= len(addresses):  # it has been taken out of the configuration
                with self._state.database:
                    self._state.give_up(mailbox, 0)
            elif busy[(address := addresses[mailbox.position]).line, bool(pause)] < _CONNECTIONS_A_LINE:
                busy[address.line, bool(pause)] += 1
                self._under_way[mailbox] = address
                arguments = mailbox, address, self._state.messages(mailbox)
                threading.Thread(target=self._send, args=arguments, daemon=True).start()

    def _send(self, mailbox: Mailbox, address: Address, messages: list[QueuedMessage]) -> None:
        sent: list[QueuedMessage] = []
        try:
            service = apprise.Apprise(address.url)
            for message in messages:
                if not service.notify(message.body, message.title, body_format=apprise.NotifyFormat.TEXT):
                    break
                sent.append(message)
        finally:
            self._results.put(_Result(mailbox, sent, sent != messages))

    def _record(self, result: _Result) -> None:
        mailbox, sent, has_failed = result
        del self._under_way[mailbox]
        with self._state.database:
            for message in sent:
                self._state.remove(message)
            dropped = self._state.give_up(mailbox, _GIVE_UP_SECONDS) if has_failed else 0
        last = self._pauses.pop(mailbox, None)
        if has_failed:
            seconds = min(2 * last.seconds, _LONGEST_PAUSE_SECONDS) if last else _FIRST_PAUSE_SECONDS
            self._pauses[mailbox] = _Pause(seconds, time.monotonic() + seconds)
            whose = f"user {mailbox.recipient}" if mailbox.recipient else "the admins"
            fate = f"{dropped} that waited a week are dropped" if dropped else "its messages wait"
            self._warn(f"Address {mailbox.position + 1} of {whose} cannot be reached; {fate}.")
