"""What tenants have used of one pool, summed up the tree from their meters."""

from typing import NamedTuple, Protocol

from app.ledger.amounts import Amounts, add_to
from app.ledger.periods import period_at
from app.ledger.tree import TenantTree


class Use(Protocol):
    """A meter."""

    @property
    def level(self) -> Amounts: ...

    def excess_since(self, start_ms: int) -> Amounts: ...


class _Sum(NamedTuple):
    """At any time in the period, what has been used is `excess` plus `level` times the time elapsed."""

    period_start_ms: int
    level: Amounts
    excess: Amounts


class Spending:
    """A tenant's sum is made when it is first asked for in a period, and kept up to date from then on."""

    def __init__(self, tree: TenantTree) -> None:
        self._tree = tree
        self._meters: dict[str, dict[str, Use]] = {}
        self._sums: dict[str, _Sum] = {}
        self._unshared: set[str] = set()
        """The tenants whose meters and sum no copy can see."""

    def copy(self, tree: TenantTree) -> "Spending":
        twin = Spending(tree)
        twin._meters, twin._sums = self._meters.copy(), self._sums.copy()
        self._unshared = set()
        return twin

    def set_meter(self, tenant: str, key: str, meter: Use | None) -> None:
        if tenant not in self._unshared:
            self._unshare(tenant)
        meters = self._meters[tenant]
        old = meters.pop(key, None)
        if meter is not None:
            meters[key] = meter
        change = None
        for name in self._tree.path(tenant) if self._sums else ():
            if name in self._sums:
                if name not in self._unshared:
                    self._unshare(name)
                start_ms, level, excess = self._sums[name]
                if change is None or change.period_start_ms != start_ms:
                    change = _summed(start_ms, [(meter, 1), (old, -1)])
                    moved = [
                        (r, change.level.get(r, 0), change.excess.get(r, 0))
                        for r in change.level | change.excess
                    ]
                for resource, units, amount in moved:
                    level[resource] = level.get(resource, 0) + units
                    excess[resource] = excess.get(resource, 0) + amount

    def forget(self, tenant: str) -> None:
        """Its subtree or its period has changed."""
        self._sums.pop(tenant, None)

    def has_used(self, tenant: str) -> bool:
        """Whether it or any beneath it has ever used anything."""
        return any(self._meters.get(name) for name in self._tree.subtree(tenant))

    def level(self, tenant: str, now_ms: int) -> Amounts:
        """What it and all beneath it are using."""
        return self._sum(tenant, period_at(self._tree.quota(tenant).period, now_ms).start_ms).level.copy()

    def used(self, tenant: str, resource: str, period_start_ms: int, now_ms: int) -> int:
        """Units times milliseconds that it and all beneath it have used in the present period."""
        total = self._sums.get(tenant)
        if total is None or total[0] != period_start_ms:
            total = self._sum(tenant, period_start_ms)
        _, level, excess = total
        return excess.get(resource, 0) + level.get(resource, 0) * (now_ms - period_start_ms)

    def _unshare(self, tenant: str) -> None:
        self._meters[tenant] = self._meters.get(tenant, {}).copy()
        if total := self._sums.get(tenant):
            self._sums[tenant] = _Sum(total.period_start_ms, total.level.copy(), total.excess.copy())
        self._unshared.add(tenant)

    def _sum(self, tenant: str, start_ms: int) -> _Sum:
        total = self._sums.get(tenant)
        if total is None or total.period_start_ms != start_ms:
            meters = (self._meters.get(name, {}).values() for name in self._tree.subtree(tenant))
            total = self._sums[tenant] = _summed(start_ms, [(one, 1) for some in meters for one in some])
        return total


def _summed(start_ms: int, meters: list[tuple[Use | None, int]]) -> _Sum:
    total = _Sum(start_ms, {}, {})
    for meter, sign in meters:
        if meter is not None:
            add_to(total.level, meter.level, sign)
            add_to(total.excess, meter.excess_since(start_ms), sign)
    return total
