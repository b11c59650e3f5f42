"""What tenants have used of one pool, summed up the tree from their meters."""

from collections.abc import Mapping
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
        self._meters: dict[str, Mapping[str, Use]] = {}
        self._sums: dict[str, _Sum] = {}

    def copy(self, tree: TenantTree) -> "Spending":
        twin = Spending(tree)
        twin._meters, twin._sums = self._meters.copy(), self._sums.copy()
        return twin

    def set_meter(self, tenant: str, key: str, meter: Use | None) -> None:
        meters = dict(self._meters.get(tenant, {}))
        old = meters.pop(key, None)
        if meter is not None:
            meters[key] = meter
        self._meters[tenant] = meters
        changes: dict[int, _Sum] = {}
        for name in self._tree.path(tenant) if self._sums else ():
            if total := self._sums.get(name):
                start_ms = total.period_start_ms
                if start_ms not in changes:
                    changes[start_ms] = _summed(start_ms, [(meter, 1), (old, -1)])
                level, excess = total.level.copy(), total.excess.copy()
                add_to(level, changes[start_ms].level)
                add_to(excess, changes[start_ms].excess)
                self._sums[name] = _Sum(start_ms, level, excess)

    def forget(self, tenant: str) -> None:
        """Its subtree or its period has changed."""
        self._sums.pop(tenant, None)

    def has_used(self, tenant: str) -> bool:
        """Whether it or any beneath it has ever used anything."""
        return any(self._meters.get(name) for name in self._tree.subtree(tenant))

    def level(self, tenant: str, now_ms: int) -> Amounts:
        """What it and all beneath it are using."""
        return self._sum(tenant, period_at(self._tree.quota(tenant).period, now_ms).start_ms).level

    def used(self, tenant: str, resource: str, period_start_ms: int, now_ms: int) -> int:
        """Units times milliseconds that it and all beneath it have used in the present period."""
        _, level, excess = self._sum(tenant, period_start_ms)
        return excess.get(resource, 0) + level.get(resource, 0) * (now_ms - period_start_ms)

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
