"""Who a command runs for."""

from typing import NamedTuple

from app.errors import ForbiddenError, quoted
from app.ledger.model import DEFAULT_TENANT
from app.records.access import Role
from app.records.base import Booking


class Caller(NamedTuple):
    actor: str
    """The name that events record."""
    role: Role = "admin"
    tenant: str = DEFAULT_TENANT
    token_id: str | None = None
    user: str | None = None
    own_only: bool = False
    """Whether it may change only its user's bookings."""

    @property
    def scope(self) -> str | None:
        """The one tenant whose bookings it may see; None for all."""
        return None if self.role == "admin" else self.tenant

    def sees(self, tenant: str) -> bool:
        return self.role == "admin" or tenant == self.tenant

    def acting_for(self, tenant: str | None) -> str:
        """The tenant that a request names, or else the caller's own."""
        if tenant is not None and not self.sees(tenant):
            raise ForbiddenError(
                f"This token acts for tenant {quoted(self.tenant)} only; leave out `tenant`."
            )
        return self.tenant if tenant is None else tenant

    def user_for(self, user: str | None) -> str | None:
        """The user that a request names, or else the caller's own."""
        if self.own_only and user not in (None, self.user):
            raise ForbiddenError(f"This token acts for user {quoted(self.user)} only; leave out `user`.")
        return self.user if user is None else user

    def check_owns(self, booking: Booking) -> None:
        """Before a booking that the caller sees is changed, renewed, reported on or ended."""
        if self.own_only and booking.user != self.user:
            raise ForbiddenError(
                f"This {booking.KIND} does not belong to user {quoted(self.user)}; ask its owner or an admin."
            )


ADMIN = Caller("admin")
BERTH = Caller("berth")
"""The service itself: what time or another's command brings about is done in this name."""
