"""How a command fails: an exit code that a script can branch on, and lines that say why."""

from collections.abc import Iterator
from enum import IntEnum

from berth import units
from berth.errors import BerthError, HoldLost, InvalidArgument
from berth.models import Conflict, Problem
from berth.replies import Document

_CONFLICTS_SHOWN = 5
_FINDINGS_SHOWN = 20


class Exit(IntEnum):
    """Berth's own verdicts keep clear of the small numbers, which `berth run` passes on from its command."""

    FAILED = 1
    BAD_INPUT = 2
    UNREACHABLE = 69
    NOT_NOW = 75
    NEVER = 76
    DENIED = 77
    LOST = 78
    NOT_EXECUTABLE = 126
    NO_SUCH_COMMAND = 127


_EXIT_BY_CODE = {
    "insufficient_capacity": Exit.NOT_NOW,
    "quota_exceeded": Exit.NOT_NOW,
    "budget_exceeded": Exit.NOT_NOW,
    "in_use": Exit.NOT_NOW,
    "precondition_failed": Exit.NOT_NOW,
    "unsatisfiable": Exit.NEVER,
    "deadline_unreachable": Exit.NEVER,
    "identity_conflict": Exit.NEVER,
    "invalid_state": Exit.LOST,
    "invalid_request": Exit.BAD_INPUT,
    "invalid_graph": Exit.BAD_INPUT,
    "idempotency_mismatch": Exit.BAD_INPUT,
    "too_large": Exit.BAD_INPUT,
    "not_found": Exit.BAD_INPUT,
    "unauthenticated": Exit.DENIED,
    "forbidden": Exit.DENIED,
    "overloaded": Exit.UNREACHABLE,
    "store_unavailable": Exit.UNREACHABLE,
    "issuer_unavailable": Exit.UNREACHABLE,
}
_HEADINGS = {Exit.NOT_NOW: "Not now", Exit.NEVER: "Never", Exit.DENIED: "Denied", Exit.LOST: "Lost"}


class CommandError(Exception):
    """Ends the command. `problem` is the service's refusal, where there was one."""

    def __init__(self, status: Exit, message: str, *notes: str, problem: Document | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.heading = _HEADINGS.get(status, "Error")
        self.notes = notes
        self.problem = problem


def bad_input(message: str) -> CommandError:
    return CommandError(Exit.BAD_INPUT, message)


def failure(error: BerthError) -> CommandError:
    if error.problem:
        return _refusal(error.problem)
    if isinstance(error, InvalidArgument):
        return bad_input(str(error))
    if isinstance(error, HoldLost):
        return CommandError(Exit.LOST, str(error))
    hint = "Start it with `berth serve`, or give its address in BERTH_URL or with --url."
    return CommandError(Exit.UNREACHABLE, str(error), hint)


def _refusal(problem: Problem) -> CommandError:
    status = Exit.NEVER if problem.above_limit else _EXIT_BY_CODE.get(problem["code"], Exit.FAILED)
    findings = problem.errors
    message = f"The input has {len(findings)} faults." if len(findings) > 1 else problem["detail"]
    return CommandError(status, message, *_explain(problem), problem=problem)


def describe_reasons(reasons: list[Document]) -> str:
    return ", ".join(f"{each['reason']} ({units.count(each['nodes'], 'node')})" for each in reasons)


def _explain(problem: Problem) -> Iterator[str]:
    if len(findings := problem.errors) > 1:
        for finding in findings[:_FINDINGS_SHOWN]:
            yield ": ".join(filter(None, (finding["loc"], finding["message"])))
        if len(findings) > _FINDINGS_SHOWN:
            yield "and more; --json lists them all"
    if problem.task:
        yield f"Task: {problem.task}"
    if (reasons := problem.get("reasons")) and "resource" not in problem:
        yield f"Ruled out by: {describe_reasons(reasons)}"
    for conflict in problem.conflicts[:_CONFLICTS_SHOWN]:
        yield f"In the way: {describe_conflict(conflict)}"
    if len(problem.conflicts) > _CONFLICTS_SHOWN:
        yield "and more in the way; --json lists them"
    for bound in ("earliest_start", "earliest_end", "latest_end"):
        if problem.get(bound):
            yield f"{bound.replace('_', ' ').capitalize()}: {units.instant(problem[bound])}"
    if any(finding["loc"] == "default_duration" for finding in findings):
        yield "Here that is --default-duration, as in --default-duration 10m."
    if problem["code"] == "idempotency_mismatch":
        yield "+1h is another time on each run. With a key, write times in full."
    if problem["code"] == "unauthenticated":
        yield "Give a token in BERTH_TOKEN or with --token."


def describe_conflict(conflict: Conflict) -> str:
    whose = f"{conflict.of} {conflict.id}" if conflict.id else f"another tenant's {conflict.of}"
    clauses = [
        whose,
        conflict.name and f"({conflict.name})",
        conflict.node and f"on {conflict.node}",
        f"from {units.instant(conflict['start'])}",
        f"until {units.instant(conflict['end'])}" if conflict.end else "with no end",
    ]
    return " ".join(filter(None, clauses))
