"""One coroutine as a method of both clients: blocking on `Client`, and awaitable on `AsyncClient`."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from functools import wraps
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypedDict, TypeVar, overload

from berth.replies import Reply
from berth.transport import AsyncTransport, BlockingTransport, Transport, finish

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", bound=Reply)
Mode = TypeVar("Mode", bound=Transport, covariant=True)

PAGE_SIZE = 1000
LONG_POLL_SECONDS = 5

Amounts = Mapping[str, float | str]
"""By resource: a number, or a quantity such as `16Gi`."""
Labels = Mapping[str, str] | Sequence[str]
"""In a filter: a mapping, or `key=value` texts."""


class Filter(TypedDict, total=False):
    pool: str | None
    tenant: str | None
    user: str | None
    state: str | Sequence[str] | None
    name: str | None
    label: Labels | None
    order: str | None


class BookingFilter(Filter, total=False):
    node: str | None
    within: str | None


class Conditions(TypedDict, total=False):
    if_match: str | None
    """The `etag` that was read. If it has changed since, the change is refused: `precondition_failed`."""
    if_none_match: str | None
    """`*` creates, and never replaces."""


def headers(if_match: str | None = None, if_none_match: str | None = None) -> dict[str, str]:
    given = {"If-Match": if_match, "If-None-Match": if_none_match}
    return {name: tag for name, tag in given.items() if tag is not None}


class Noun(Generic[Mode]):
    """Its operations await only `self._http`, and private helpers that do the same."""

    def __init__(self, http: Mode) -> None:
        self._http = http

    async def _pages(
        self, item: type[R], path: str, most: int | None = None, /, **query: Any
    ) -> AsyncIterator[R]:
        cursor = None
        while most is None or most > 0:
            page = await self._http.get(path, **query, limit=min(most or PAGE_SIZE, PAGE_SIZE), cursor=cursor)
            for each in page["items"]:
                yield item(each)
            most = most and most - len(page["items"])
            if not (cursor := page["next"]):
                return


class operation(Generic[P, T]):
    def __init__(self, method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> None:
        self._awaitable = method
        self._blocking = wraps(method)(lambda *args, **kwargs: finish(method(*args, **kwargs)))

    @overload
    def __get__(self, noun: Noun[BlockingTransport], owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, noun: Noun[AsyncTransport], owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, noun: Noun[Transport] | None, owner: type) -> Any:
        return _bound(noun, self._blocking, self._awaitable)


class listing(Generic[P, T]):
    """As `operation`, for what is read with `for` or `async for`."""

    def __init__(self, method: Callable[Concatenate[Any, P], AsyncIterator[T]]) -> None:
        self._awaitable = method
        self._blocking = wraps(method)(lambda *args, **kwargs: _iterate(method(*args, **kwargs)))

    @overload
    def __get__(self, noun: Noun[BlockingTransport], owner: type) -> Callable[P, Iterator[T]]: ...
    @overload
    def __get__(self, noun: Noun[AsyncTransport], owner: type) -> Callable[P, AsyncIterator[T]]: ...
    def __get__(self, noun: Noun[Transport] | None, owner: type) -> Any:
        return _bound(noun, self._blocking, self._awaitable)


def _bound(noun: Noun[Transport] | None, blocking: Callable[..., Any], awaitable: Callable[..., Any]) -> Any:
    if noun is None:
        return awaitable
    return MethodType(blocking if isinstance(noun._http, BlockingTransport) else awaitable, noun)


def _iterate(items: AsyncIterator[T]) -> Iterator[T]:
    async def following() -> T:
        return await anext(items)

    while True:
        try:
            item = finish(following())
        except StopAsyncIteration:
            return
        yield item
