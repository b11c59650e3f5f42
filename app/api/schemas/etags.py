"""The ETags of pools, tenants, nodes and banks."""

import hashlib

import msgspec
from typing_extensions import TypedDict


class Tagged(TypedDict):
    etag: str
    """For `If-Match`, as in the header `ETag`. It changes only with what a client may set."""


def digest(*values: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(values, order="sorted"), digest_size=10).hexdigest()


def etag_of(*settings: object) -> str:
    """Equal settings give an equal tag, on every replica, so nothing has to be stored."""
    return f'"{digest(*settings)}"'
