"""What a file asked for that will not have the effect that its author expects."""

from app.errors import quoted

_MOST_WARNINGS = 100
_MOST_NAMED = 3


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
