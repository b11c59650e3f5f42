"""The bridge's note in a job's AdminComment. It tells the user, the submit hook and the next bridge."""

import re
from typing import Literal, NamedTuple, cast

State = Literal["waiting", "refused", "admitted", "requeued", "bypassed"]

HELD, HELD_BY_ROOT = "[held] ", "[held by root] "
"""At the front of a job's Comment, these are a person's own hold. See job_submit.lua."""
REFERENCE = "berth:"
"""After that, this begins a Comment that names a booking."""

_NOTE = re.compile(r"Berth (waiting|refused|admitted|requeued|bypassed): ([^{]*?)(?: \{([^}]*)\})?")
_UNSAFE = re.compile(r"[^ -~]|[{}\"\\]")
_LONGEST_TEXT = 400


class Note(NamedTuple):
    state: State
    text: str
    booking: str = ""
    run: int = 0
    """The job's count of restarts when it was admitted."""
    since: int = 0
    """When it was admitted."""
    asked: tuple[tuple[str, str], ...] = ()
    """What the job had in the fields that the bridge has set, to put back if it waits again."""

    @classmethod
    def read(cls, comment: str) -> "Note | None":
        if not (match := _NOTE.fullmatch(comment)):
            return None
        facts = dict(word.partition("=")[::2] for word in (match[3] or "").split())
        booking, run, since = (facts.pop(name, "") for name in ("booking", "run", "since"))
        state = cast(State, match[1])
        return cls(state, match[2], booking, int(run or 0), int(since or 0), tuple(facts.items()))

    def __str__(self) -> str:
        """A refusal may quote a user's text, which is not to pass for these facts or reach a terminal."""
        facts = {"booking": self.booking, "run": self.run, "since": self.since, **dict(self.asked)}
        tail = " {" + " ".join(f"{key}={value}" for key, value in facts.items()) + "}" if self.booking else ""
        return f"Berth {self.state}: {_UNSAFE.sub('?', self.text[:_LONGEST_TEXT])}{tail}"
