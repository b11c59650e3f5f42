"""Read, change and write back, without undoing what someone else has written in between."""

from collections.abc import Callable
from typing import TypeVar

from berth.cli import files
from berth.cli.overlays import overlaid, without_blanks
from berth.errors import Refused, found
from berth.replies import Document

T = TypeVar("T")
_TRIES = 50


def retried(attempt: Callable[[], T]) -> T:
    """Each refusal means that another's change went through, so no pause is needed."""
    for _ in range(_TRIES - 1):
        try:
            return attempt()
        except Refused as refusal:
            if refusal.code != "precondition_failed":
                raise
    return attempt()


def merge(
    get: Callable[[str], Document], put: Callable[..., T], name: str, changes: Document, file: str | None
) -> T:
    """Lay the changes over the file or, without one, over what the service has under that name."""

    def body(base: Document) -> Document:
        return without_blanks(overlaid(base, changes))

    def attempt() -> T:
        if old := found(get, name):
            return put(name, body(old), if_match=old["etag"])
        return put(name, body({}), if_none_match="*")

    return put(name, body(files.read_mapping(file))) if file else retried(attempt)
