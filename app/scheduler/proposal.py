"""What a search hands back. None of it is trusted: the verifier judges the hold when it is put."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from app.errors import NoRoomError
from app.ledger import verifier
from app.ledger.ledger import Ledger, Owner
from app.ledger.model import Gang, Hold, Value, Window

NEWCOMER = ("newcomer", "")
"""The owner of a hold that is not in the ledger yet."""


class Postponement(Value, frozen=True):
    """An evicting booking was put off, so that its victims have their grace."""

    asked_start_ms: int
    keeps_end: bool
    """Whether it asked for an end, and not for a duration."""

    def window_from(self, start_ms: int, window: Window) -> Window:
        return (
            Window(start_ms, window.end_ms)
            if self.keeps_end
            else Window.lasting(start_ms, window.duration_ms)
        )


class Proposal(NamedTuple):
    hold: Hold | None = None
    victims: Sequence[Owner] = ()
    """Who must be evicted for the hold."""
    postponed: Postponement | None = None
    has_start: bool = True
    """False for a claim behind work that has no end. Its hold then lies on top of that work."""
    claim: "Proposal | None" = None
    """For a gang that is to wait: the room that it can claim."""
    refusal: NoRoomError | None = None
    in_the_way: Sequence[tuple[Owner, str]] = ()
    """With a refusal: the holds that cause it, and their nodes."""
    alternative: int = 0
    """Which of the request's alternatives it is for."""
    is_unfinished: bool = False
    """The search goes on in the background, so having no hold does not mean that there is no room."""

    def retimed(self, window: Window) -> "Proposal":
        """The same for the request's window as it is now, which is later if the search took time.

        A claim whose start has passed is dropped, or the request would be booked from before it was made.
        """
        if self.hold is None:
            claimed = self.claim.hold if self.claim and self.claim.has_start else None
            is_past = claimed is not None and claimed.window.start_ms < window.start_ms
            return self._replace(claim=None) if is_past else self
        if self.postponed and (delay_ms := window.start_ms - self.postponed.asked_start_ms) > 0:
            put_off = self.postponed.window_from(self.hold.window.start_ms + delay_ms, window)
            postponed = replace(self.postponed, asked_start_ms=window.start_ms)
            if put_off.start_ms < put_off.end_ms:  # or else the grace now outlasts it, which eviction refuses
                return self._replace(hold=replace(self.hold, window=put_off), postponed=postponed)
        is_past = self.hold.window.start_ms < window.start_ms
        return self._replace(hold=replace(self.hold, window=window)) if is_past else self


def fitting(ledger: Ledger, gang: Gang, hold: Hold | None, window: Window | None = None) -> Hold | None:
    """The hold, moved to the window if one is given, provided that it would pass the verifier."""
    moved = replace(hold, window=window) if hold and window else hold
    return moved if moved and not verifier.violation(ledger, NEWCOMER, moved, gang) else None
