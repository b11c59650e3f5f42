"""A duration is never guessed: a task that has none, in its file or from the request, is refused."""

from collections.abc import Sequence

from app.errors import MOST_FINDINGS, Finding, InvalidRequestError, quoted


def check_durations(untimed: Sequence[str], source: str) -> None:
    """Refuse the tasks that have no duration. Called last: a fault in the graph matters more."""
    if untimed:
        advice = f"give it {source}, or pass default_duration"
        raise InvalidRequestError(
            [
                Finding("default_duration", f"task {quoted(task_id)} has no duration; {advice}")
                for task_id in untimed[:MOST_FINDINGS]
            ]
        )
