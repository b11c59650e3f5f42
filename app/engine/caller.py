"""Who a command runs for."""

from typing import NamedTuple

from app.errors import ForbiddenError, quoted
from app.ledger.model import DEFAULT_TENANT
from app.records.access import Role


class Caller(NamedTuple):
    actor: str
    """The name that events record."""
    role: Role = "admin"
    tenant: str = DEFAULT_TENANT
    token_id: str | None = None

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


ADMIN = Caller("admin")
BERTH = Caller("berth")
"""The service itself: what time or another's command brings about is done in this name."""
