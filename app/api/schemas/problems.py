"""Refusals as RFC 9457 problem documents, and their HTTP statuses."""

from http import HTTPStatus
from typing import NotRequired, cast

from typing_extensions import TypedDict

from app.api.schemas.fields import InstantText
from app.errors import BerthError
from app.scheduler.refusal import Closest, Reason
from app.service.conflicts import Conflict

_STATUSES = {
    "unauthenticated": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "precondition_failed": 412,
    "too_large": 413,
    "unsupported_media_type": 415,
    "invalid_request": 422,
    "invalid_graph": 422,
    "idempotency_mismatch": 422,
    "overloaded": 429,
    "internal_error": 500,
    "store_unavailable": 503,
    "issuer_unavailable": 503,
}
_CONFLICT = 409
_RENAMED = {413: "Content Too Large", 422: "Unprocessable Content"}
"""RFC 9110's names, which Python has only from 3.13."""


class FieldError(TypedDict):
    """One fault in the input."""

    loc: str
    """A dotted path, such as `tasks.3.resources.memory`; empty for the whole."""
    message: str
    """What to change."""


class SignOn(TypedDict):
    """How a client gets a token from the OpenID Connect issuer."""

    issuer: str
    """The issuer's URL."""
    audience: str
    """Send Berth the access token if that is a JWT for this audience, and else the ID token."""
    client_id: str
    """A public client."""
    client_secret: str | None
    """For an issuer that gives even a public client a secret, as Google does."""
    scope: str
    """The scopes to ask for."""
    claims: list[str]
    """What Berth reads. If an ID token lacks one, append `~` and the access token, for `userinfo`."""
    resource: str | None
    """The resource to ask for (RFC 8707), if any."""
    authorization_endpoint: str | None
    """For the authorization code flow, with PKCE."""
    device_authorization_endpoint: str | None
    """For the device flow."""
    token_endpoint: str | None
    """Where either flow ends."""
    revocation_endpoint: str | None
    """For signing out (RFC 7009)."""


class Problem(TypedDict):
    """A refusal (RFC 9457). Branch on `code`; the members after `detail` come with some codes only."""

    type: str
    """Always `about:blank`."""
    title: str
    """The name of the status."""
    status: int
    """The HTTP status."""
    code: str
    """What went wrong, such as `insufficient_capacity`. Codes are stable."""
    detail: str
    """One sentence that says what to change."""
    errors: NotRequired[list[FieldError]]
    """With a 422: every fault that was found."""
    sign_on: NotRequired[SignOn]
    """With a 401 for a request that has no token, where single sign-on is set up."""
    reasons: NotRequired[list[Reason]]
    """With a refusal for capacity: how many nodes each cause ruled out."""
    closest: NotRequired[Closest | None]
    """The node that came nearest."""
    earliest_start: NotRequired[InstantText | None]
    """When the request would fit; null where no end is in sight."""
    conflicts: NotRequired[list[Conflict]]
    """With a refusal for capacity: up to 20 bookings that stand in the way."""
    latest_end: NotRequired[InstantText]
    """With a refused extension: the latest end that would be granted."""
    start: NotRequired[InstantText]
    """With a refused series: the start of the first occurrence that does not fit."""
    earliest_end: NotRequired[InstantText]
    """With `deadline_unreachable`: the soonest that the work could end."""
    group: NotRequired[str]
    """The group that found no room."""
    alternative: NotRequired[int]
    """Of a request's alternatives, the one that came nearest. The other members describe it."""
    task: NotRequired[str]
    """The task that found no room."""
    step: NotRequired[str]
    """From sizing: the step that cannot run."""
    short: NotRequired[dict[str, int]]
    """From sizing: how many bytes of `driver_memory` or `worker_memory` are lacking."""
    resource: NotRequired[str]
    """The resource of the quota, the budget or the shared total that is short."""
    tenant: NotRequired[str]
    """The tenant whose quota, budget or highest priority was met: the caller's own, or one above it."""
    user: NotRequired[str]
    """With `tenant`, where the limit is one of its `user_quotas`."""
    above_limit: NotRequired[bool]
    """With `resource`: whether the request alone is more than the limit, so that waiting cannot help."""
    node: NotRequired[str]
    """The node that is in conflict."""
    state: NotRequired[str]
    """With `invalid_state`: the state that the object is in."""


def problem(code: str, detail: str, **facts: object) -> Problem:
    status = _STATUSES.get(code, _CONFLICT)
    title = _RENAMED.get(status) or HTTPStatus(status).phrase
    return cast(
        Problem,
        {"type": "about:blank", "title": title, "status": status, "code": code, "detail": detail, **facts},
    )


def problem_of(error: BerthError) -> Problem:
    return problem(error.code, error.detail, **error.facts)
