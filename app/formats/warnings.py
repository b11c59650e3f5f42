"""What a file asked for that will not have the effect that its author expects."""

import re
from collections.abc import Iterable, Iterator

from app.errors import quoted
from app.ledger.amounts import BUILT_IN

_MOST_WARNINGS = 100
_MOST_NAMED = 3
_GPU_NAME = re.compile(r"gpu|\bmig-|^(?:shard|mps)$", re.IGNORECASE)


class Warnings:
    """Says each thing once, with the first few tasks or nodes that it concerns."""

    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._subjects: dict[str, dict[str, None]] = {}

    def add(self, message: str, subject: str | None = None) -> None:
        """`message` is a sentence without its full stop; `subject` names a task, template or node."""
        subjects = self._subjects.setdefault(message, {})
        if subject is not None:
            subjects[subject] = None

    def sentences(self) -> tuple[str, ...]:
        sentences = [f"{message}{self._naming(list(names))}." for message, names in self._subjects.items()]
        if (more := len(sentences) - _MOST_WARNINGS) > 0:
            sentences[_MOST_WARNINGS:] = [f"{more:,} more warnings are not shown."]
        return tuple(sentences)

    def _naming(self, names: list[str]) -> str:
        if not names:
            return ""
        listed = ", ".join(map(quoted, names[:_MOST_NAMED]))
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        return f" ({self._noun}{'s' if len(names) > 1 else ''} {listed}{more})"


def uncounted_gpus(resources: Iterable[str]) -> Iterator[str]:
    """A warning for each name under which GPUs, or parts of them, escape a `gpu` quota."""
    for name in resources:
        if name not in BUILT_IN and _GPU_NAME.search(name):
            yield f"{quoted(name)} is a resource of its own, which a `gpu` quota does not count"
