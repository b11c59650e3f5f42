"""Telling the ways in which a database fails apart."""

from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

_PROGRAM_LIMIT_EXCEEDED = "54"


class UnusableDatabaseError(Exception):
    """Berth cannot work with this database, however long it waits."""


def is_outage(error: Exception) -> bool:
    """Whether the store itself failed, as opposed to refusing the rows that it was given."""
    return (
        isinstance(error, DBAPIError)
        and not isinstance(error, IntegrityError | DataError)
        and not (getattr(error.orig, "sqlstate", None) or "").startswith(_PROGRAM_LIMIT_EXCEEDED)
    )
