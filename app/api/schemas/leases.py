"""What replies tell the holder of a lease, and nobody else."""

from typing import NotRequired

from typing_extensions import TypedDict

from app.api.schemas.fields import InstantText


class Leased(TypedDict):
    lease_token: NotRequired[str]
    """Only in the reply that creates it with a `ttl`, and in a replay of that: a bearer token that reads,
    renews, reports on and releases this booking, and does nothing else."""


class Renewed(Leased):
    revision: NotRequired[int]
    """Only in the reply to a renewal: the `after` of the next one."""
    now: NotRequired[InstantText]
    """Only in the reply to a renewal: Berth's time, from which to count what is left."""
