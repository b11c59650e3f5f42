"""Signals that ask a command to stop, made to leave through its `finally` blocks."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NoReturn

STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


@contextmanager
def handled(numbers: Iterable[int], handle: Callable[[int], object]) -> Iterator[None]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    before = {
        number: signal.signal(number, lambda received, _: handle(received))
        for number in numbers
        if not (under_nohup and number == signal.SIGHUP)
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def unwinding() -> AbstractContextManager[None]:
    return handled(STOPS, _leave)


@contextmanager
def postponed() -> Iterator[None]:
    """Finish this block before leaving, unless the user insists with a second signal."""
    received: list[int] = []
    with handled(STOPS, lambda number: _leave(number) if received else received.append(number)):
        yield
    if received:
        _leave(received[0])


def _leave(number: int) -> NoReturn:
    raise SystemExit(128 + number)  # as a shell reports it
