"""The options that `berth dag submit`, `check` and `run` share."""

from typing import Annotated, Literal

from berth.cli import options
from berth.cli.groups import Group
from berth.cli.options import flag, option, stated
from berth.replies import Document


def _planning(
    pool: options.Pool = None,
    within: options.Within = None,
    tenant: options.Tenant = None,
    user: options.User = None,
    name: options.BookingName = None,
    start: options.Start = None,
    deadline: options.Deadline = None,
    plan: Annotated[
        Literal["promise", "forecast"] | None,
        option("PLAN", "promise, or forecast to give way to running tasks that overrun.", "--plan"),
    ] = None,
    effort: Annotated[str | None, option("EFFORT", "fast (the default) or thorough.", "--effort")] = None,
    default_duration: Annotated[str | None, option("DURATION", "For the tasks that state none.")] = None,
    margin: Annotated[float | None, option("SHARE", "0.25 books each task a quarter longer.")] = None,
    priority: options.Priority = None,
    when_full: Annotated[
        Literal["later", "queue"] | None,
        option("POLICY", "later, or queue to wait for room with no end in sight."),
    ] = None,
    learn: Annotated[bool, flag("Book each task for as long as its kind has taken.", "--learn")] = False,
    workflow: Annotated[str | None, option("NAME", "Learn only among the DAGs of this name.")] = None,
) -> Document:
    options.finite("--margin", margin)
    start, deadline = options.instant(start), options.instant(deadline)
    return stated(**locals())


Planning = Annotated[Document, Group(_planning)]
