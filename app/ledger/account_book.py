"""Which accounts each hold draws on, and their balances.

A balance is made from the holds when it is first needed and kept up to date from then on, so changing a
tenant only drops a few. A copy shares every balance until one side writes to it.
"""

import copy
import heapq
from collections import Counter
from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from app.ledger.accounts import Account, AccountKey, BorrowLimit, Budget
from app.ledger.amounts import Amounts
from app.ledger.balances import Booked, Draw, Drawn, Total
from app.ledger.model import Gang, Hold, Quota, Window
from app.ledger.spending import Spending
from app.ledger.tree import TenantTree

Owner = tuple[str, str]
"""The kind and the key of whatever a hold belongs to."""
CLAIM = "claim"
"""The kind of owner of a waiting request's claim."""

_CACHED_PAYERS = 65_536


class _Counted(Struct, frozen=True, gc=False):
    """A hold, with its window as each kind of account counts it: from time 0 if it has begun."""

    hold: Hold
    window: Window
    """As it was when the hold was added, like the nodes' timelines."""
    budget_window: Window

    def window_in(self, account: Account) -> Window:
        return self.budget_window if account.is_budget else self.window


class AccountBook:
    def __init__(self, shared: Amounts) -> None:
        self.now_ms = 0
        self.tree = TenantTree()
        self.spending = Spending(self.tree)
        self._shared = shared
        self._holds: dict[str, dict[Owner, _Counted]] = {}
        """By tenant."""
        self._balances: dict[AccountKey, Total | Drawn | Booked] = {}
        self._unshared: set[AccountKey | str] = set()
        """The balances, and the tenants' holds, that no copy can see."""
        self._accounts: dict[tuple[str, str | None, bool, bool], list[Account]] = {}
        self._borrow_limits: dict[str, list[BorrowLimit]] = {}
        self._preemptible: Counter[str] = Counter()
        """How many preemptible holds each tenant has, if any."""
        self._upcoming: list[tuple[int, str, Owner]] = []
        """A heap of the starts of holds that have not begun. Some may have gone since."""
        self._upcoming_limit = 0

    def copy(self) -> "AccountBook":
        twin = copy.copy(self)
        twin.tree = self.tree.copy()
        twin.spending = self.spending.copy(twin.tree)
        twin._holds, twin._balances = self._holds.copy(), self._balances.copy()
        twin._upcoming, twin._accounts = self._upcoming.copy(), {}
        twin._borrow_limits, twin._preemptible = {}, self._preemptible.copy()
        self._unshared, twin._unshared = set(), set()
        return twin

    # Changes

    def set_shared(self, shared: Amounts) -> None:
        self._shared = shared
        self._drop({None})

    def set_quota(self, tenant: str, quota: Quota | None) -> None:
        old, affected = self.tree.quota(tenant), set(self.tree.path(tenant))
        self.tree.set(tenant, quota)
        new = self.tree.quota(tenant)
        if old == new:
            return
        if (old.parent, old.may_borrow) == (new.parent, new.may_borrow):
            affected = {tenant}
        else:
            affected.update(self.tree.path(tenant), self.tree.subtree(tenant))
        for name in affected:
            self.spending.forget(name)
        self._drop({*affected})

    def advance(self, now_ms: int) -> None:
        """Meters count a hold from its start, so from then on budgets must count only what is left of it."""
        self.now_ms = now_ms
        while self._upcoming and self._upcoming[0][0] <= now_ms:
            start_ms, tenant, owner = heapq.heappop(self._upcoming)
            counted = self._holds[tenant].get(owner)
            if counted is not None and counted.budget_window.start_ms == start_ms:
                begun = replace(counted, budget_window=Window(0, counted.window.end_ms))
                self._holds_to_change(tenant)[owner] = begun
                self._draw(owner, counted, -1)
                self._draw(owner, begun, 1)

    def add(self, owner: Owner, hold: Hold) -> Window:
        """Returns the window in which it is counted."""
        window = hold.window if hold.window.start_ms > self.now_ms else Window(0, hold.window.end_ms)
        counted = self._holds_to_change(hold.tenant)[owner] = _Counted(hold, window, window)
        if self._balances:
            self._draw(owner, counted, 1)
        if hold.preemptible:
            self._preemptible[hold.tenant] += 1
        if window.start_ms:
            self._note_start(window.start_ms, hold.tenant, owner)
        return window

    def remove(self, owner: Owner, hold: Hold) -> None:
        self._draw(owner, self._holds_to_change(hold.tenant).pop(owner), -1)
        if hold.preemptible:
            self._preemptible[hold.tenant] -= 1
            if not self._preemptible[hold.tenant]:
                del self._preemptible[hold.tenant]

    # Questions

    def counted_window(self, owner: Owner, hold: Hold) -> Window:
        return self._holds[hold.tenant][owner].window

    @property
    def shared(self) -> list[Account]:
        return [Account(self, resource, limit, None) for resource, limit in self._shared.items()]

    def accounts(self, payer: Gang | Hold) -> list[Account]:
        """Those that bind it: shared resources, quotas or borrow limits from the top down, and budgets."""
        may_overdraw = not isinstance(payer, Gang) or payer.may_overdraw
        key = (payer.tenant, payer.user, payer.preemptible, may_overdraw)
        accounts = self._accounts.get(key)
        if accounts is None:
            if len(self._accounts) >= _CACHED_PAYERS:
                self._accounts.clear()
            quotas = (
                [one for one in self.borrow_limits(payer.tenant) if one.binds]
                if self.may_borrow(payer)
                else self._quotas(payer.tenant, payer.user)
            )
            budgets = self.budgets(payer.tenant, may_overdraw=may_overdraw)
            accounts = self._accounts[key] = [*self.shared, *quotas, *budgets]
        return accounts

    def drawn_on_by(self, hold: Hold) -> list[Account]:
        accounts, limits = self.accounts(hold), self.borrow_limits(hold.tenant)
        return [*accounts, *(one for one in limits if one not in accounts)] if limits else accounts

    def borrow_limits(self, tenant: str) -> list[BorrowLimit]:
        """One for each quota on its path, whether or not borrowing is limited there."""
        if tenant not in self._borrow_limits:
            self._borrow_limits[tenant] = [
                BorrowLimit(self, resource, units, quota.borrow_limits.get(resource), name)
                for name in self.tree.path(tenant)
                for quota in [self.tree.quota(name)]
                for resource, units in quota.limits.items()
            ]
        return self._borrow_limits[tenant]

    def may_borrow(self, payer: Gang | Hold) -> bool:
        return payer.preemptible and self.tree.may_borrow(payer.tenant)

    def borrows(self, hold: Hold, window: Window, *, is_counted: bool = True) -> bool:
        """Whether a preemptible hold takes its tenant, or an ancestor, past a quota within a window."""
        if not (self.may_borrow(hold) and (limits := self.borrow_limits(hold.tenant))):
            return False
        total = hold.total()
        span = Window(
            max(window.start_ms, hold.window.start_ms, self.now_ms), min(window.end_ms, hold.window.end_ms)
        )
        return span.start_ms < span.end_ms and any(
            one.is_past_quota(span, 0 if is_counted else total[one.resource])
            for one in limits
            if total.get(one.resource)
        )

    def borrowers(self, holds: Mapping[Owner, Hold], window: Window) -> list[Owner]:
        """Those of these counted holds that still borrow once the ones before them have gone."""
        gone: dict[Owner, _Counted] = {}
        for owner, hold in holds.items():
            if self.borrows(hold, window):
                gone[owner] = self._holds_to_change(hold.tenant).pop(owner)
                self._draw(owner, gone[owner], -1)
        for owner, counted in gone.items():
            self._holds_to_change(counted.hold.tenant)[owner] = counted
            self._draw(owner, counted, 1)
        return list(gone)

    def borrowing(self) -> dict[AccountKey, int]:
        """The quotas that tenants with preemptible work may be past, and all that is drawn on each."""
        limits = (one for tenant in self._preemptible for one in self.borrow_limits(tenant))
        return {one.key: total for one in limits if (total := self.total(one)) > one.quota}

    def budgets(self, tenant: str, *, may_overdraw: bool = False) -> list[Budget]:
        """Its ancestors' and its own, from the top down."""
        return [
            Budget(self, resource, hours, name, self.tree.quota(name).period, may_overdraw=may_overdraw)
            for name in self.tree.path(tenant)
            for resource, hours in self.tree.quota(name).budgets.items()
        ]

    def total(self, account: Account) -> int:
        """Of all its draws, whenever they are."""
        balance = self._balances.get(account.key)
        if balance is None or isinstance(balance, Booked):
            balance = self._balances[account.key] = Total(sum(units for _, units in self._draws_on(account)))
        return balance.total

    def drawn(self, account: Account) -> Drawn:
        balance = self._balances.get(account.key)
        if not isinstance(balance, Drawn):
            balance = self._balances[account.key] = Drawn(self._draws_on(account))
        return balance

    def booked(self, budget: Budget) -> Booked:
        balance = self._balances.get(budget.key)
        if not isinstance(balance, Booked):
            balance = self._balances[budget.key] = Booked(budget.period, self._draws_on(budget))
        return balance

    def _quotas(self, tenant: str, user: str | None) -> Iterator[Account]:
        for name in self.tree.path(tenant):
            quota = self.tree.quota(name)
            yield from (Account(self, resource, limit, name) for resource, limit in quota.limits.items())
            if user is not None:
                yield from (Account(self, r, limit, name, user) for r, limit in quota.per_user.items())

    def _draws_on(self, account: Account) -> Iterator[Draw]:
        is_quota = account.tenant is not None and type(account) is Account
        for tenant in self._holds if account.tenant is None else self.tree.subtree(account.tenant):
            for owner, counted in self._holds.get(tenant, {}).items():
                hold = counted.hold
                is_exempt = self.may_borrow(hold) if is_quota else _ignores(account, owner)
                if not is_exempt and account.user in (None, hold.user):
                    yield counted.window_in(account), hold.total().get(account.resource, 0)

    def _draw(self, owner: Owner, counted: _Counted, sign: int) -> None:
        hold = counted.hold
        accounts = self.drawn_on_by(hold) if self._balances else ()
        total = hold.total() if accounts else {}
        for account in accounts:
            if account.resource not in total or (balance := self._balances.get(account.key)) is None:
                continue
            if account.key not in self._unshared:
                balance = self._balances[account.key] = balance.copy()
                self._unshared.add(account.key)
            if not _ignores(account, owner):
                balance.add(counted.window_in(account), sign * total[account.resource])

    def _holds_to_change(self, tenant: str) -> dict[Owner, _Counted]:
        if tenant not in self._unshared:
            self._holds[tenant] = self._holds.get(tenant, {}).copy()
            self._unshared.add(tenant)
        return self._holds[tenant]

    def _note_start(self, start_ms: int, tenant: str, owner: Owner) -> None:
        heapq.heappush(self._upcoming, (start_ms, tenant, owner))
        if len(self._upcoming) > self._upcoming_limit:
            self._upcoming = [
                (counted.window.start_ms, name, its_owner)
                for name, holds in self._holds.items()
                for its_owner, counted in holds.items()
                if counted.window.start_ms
            ]
            heapq.heapify(self._upcoming)
            self._upcoming_limit = 2 * sum(map(len, self._holds.values())) + 1_024

    def _drop(self, tenants: set[str | None]) -> None:
        self._accounts.clear()
        self._borrow_limits.clear()
        self._balances = {key: balance for key, balance in self._balances.items() if key[0] not in tenants}


def _ignores(account: Account, owner: Owner) -> bool:
    """A claim is not booked yet, so it spends no budget and borrows nothing."""
    return owner[0] == CLAIM and type(account) is not Account
