"""The options of a change that can be tried first, and how its result is shown."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from berth.cli import terminal
from berth.cli.groups import Group
from berth.cli.options import Json, flag, option
from berth.replies import Document

Expect = Annotated[str | None, option("PREVIEW", "Only if it comes out as that dry run showed.", "--expect")]
_NOT_CHANGED = "Dry run: nothing was changed."
NOT_BOOKED = "Dry run: nothing was booked."


@dataclass(frozen=True)
class PreviewOptions:
    dry_run: Annotated[bool, flag("Show what would happen, and change nothing.", "--dry-run")] = False
    expect: Expect = None
    as_json: Json = False

    @property
    def query(self) -> Document:
        return {"dry_run": self.dry_run, "expect": self.expect}

    def show(self, reply: Document, render: Callable[[Any], None] | str, verdict: str = _NOT_CHANGED) -> None:
        terminal.show(reply, self.as_json, render)
        self.note(reply, verdict)

    def note(self, reply: Document, verdict: str) -> None:
        if self.dry_run:
            terminal.note(verdict)
            if digest := reply.get("preview"):
                terminal.note((f"To do it only as shown, add --expect {digest}", "dim"))


Preview = Annotated[PreviewOptions, Group(PreviewOptions)]
