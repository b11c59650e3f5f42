"""Reading a request's body within the limit on one body, and the limit on all that are held at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import ClientDisconnect, Request

from app.errors import InvalidRequestError, OverloadedError, TooLargeError

_LARGEST_BODIES_HELD = 4
_SMALL_BYTES = 64 * 1024
"""Bodies up to this size are bounded by the backlog, and are never kept out by large ones."""
_SILENCE_SECONDS = 60


class Bodies:
    def __init__(self, max_body_bytes: int) -> None:
        self._max_body_bytes = max_body_bytes
        self._free_bytes = _LARGEST_BODIES_HELD * max_body_bytes

    @asynccontextmanager
    async def holding(self, request: Request) -> AsyncIterator[bytes]:
        """The body, which counts from its first bytes until its request has been answered."""
        declared = request.headers.get("content-length", "")
        self._check_size(int(declared) if declared.isdecimal() else 0)
        chunks, size, counted = [], 0, 0
        try:
            try:
                async with asyncio.timeout(None) as patience:
                    async for chunk in request.stream():
                        chunks.append(chunk)
                        self._check_size(size := size + len(chunk))
                        if size > _SMALL_BYTES:
                            self._take(size - counted)
                            counted = size
                            patience.reschedule(asyncio.get_running_loop().time() + _SILENCE_SECONDS)
            except (ClientDisconnect, TimeoutError):
                raise InvalidRequestError.at("", "the body ended early; send it again") from None
            body = b"".join(chunks)
            chunks.clear()
            yield body
        finally:
            self._free_bytes += counted

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise TooLargeError(
                f"The body is over the limit of {self._max_body_bytes:,} bytes; "
                "send less, or raise BERTH_MAX_BODY_BYTES."
            )

    def _take(self, size: int) -> None:
        if size > self._free_bytes:
            raise OverloadedError("Too many large requests are in progress; retry shortly.")
        self._free_bytes -= size
