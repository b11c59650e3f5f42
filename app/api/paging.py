"""Lists: the usual filters, and a page at a time."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Generic, TypedDict, TypeVar

from fastapi import Query

T = TypeVar("T")
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items to return.")]
Cursor = Annotated[str | None, Query(max_length=1024, description="The `next` of the page before.")]
OfPool = Annotated[str | None, Query(description="Only in this pool.")]
OfTenant = Annotated[str | None, Query(description="Only this tenant's.")]
OfUser = Annotated[str | None, Query(description="Only this user's.")]
DEFAULT_LIMIT = 100
MOST_NAMED = 200
"""Names or ids in one query. That many of the longest still fit in a request line."""


class PageOf(TypedDict, Generic[T]):
    items: list[T]
    next: str | None


def page_by_key(keys: Iterable[str], cursor: str | None, limit: int, show: Callable[[str], T]) -> PageOf[T]:
    """The keys after the cursor, in order."""
    found = heapq.nsmallest(limit + 1, keys if cursor is None else (key for key in keys if key > cursor))
    names, following = cut(found, limit, str)
    return {"items": list(map(show, names)), "next": following}


def cut(found: Sequence[T], limit: int, key: Callable[[T], str]) -> tuple[list[T], str | None]:
    """A page and its `next`, from up to one more item than the limit."""
    return list(found[:limit]), key(found[limit - 1]) if len(found) > limit else None
