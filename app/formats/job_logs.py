"""What a log of jobs says, whichever scheduler wrote it."""

from collections import Counter
from typing import NamedTuple

from app.errors import InvalidRequestError
from app.ledger.amounts import Amounts
from app.ledger.times import DAY

MOST_JOBS = 2_000_000
LONGEST_MS = 1_800 * DAY
"""A longer limit stands for none, since Berth does not book that far ahead."""


class LoggedJob(NamedTuple):
    id: str
    submit_ms: int
    run_ms: int
    limit_ms: int | None
    resources: Amounts
    """Over all its nodes."""
    nodes: int | None = None
    """None if its processors may lie anywhere."""
    wait_ms: int | None = None
    tenant: str | None = None
    user: str | None = None
    partitions: tuple[str, ...] = ()
    model: str | None = None
    """Of its GPUs."""


class JobLog(NamedTuple):
    jobs: list[LoggedJob]
    left_out: Counter[str]
    """How many jobs cannot be replayed, by the reason."""
    notes: list[str]
    """What the log does not tell."""
    processors: int | None = None
    """The machine's, where the log states them."""
    needs_limits: bool = False
    """Whether a job with no limit lacks a record of it, and did not simply have none."""


def lines_of(data: bytes) -> list[str]:
    """Names and comments in any encoding are harmless: only ASCII fields decide anything."""
    text = data.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InvalidRequestError.at(
            "", "the file holds a NUL character; unpack it, or save it as UTF-8 text"
        )
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    if not text.strip():
        raise InvalidRequestError.at("", "the file is empty")
    return lines


def check_count(jobs: list[LoggedJob]) -> None:
    if len(jobs) > MOST_JOBS:
        raise InvalidRequestError.at("", f"a log has at most {MOST_JOBS:,} jobs; cut it to a shorter span")
