"""The refusal of work that an account cannot pay for."""

from app.errors import (
    BudgetExceededError,
    InsufficientCapacityError,
    NoRoomError,
    QuotaExceededError,
    UnsatisfiableError,
    quoted,
)
from app.ledger.accounts import Account, BorrowLimit, Budget
from app.ledger.amounts import to_text
from app.ledger.ledger import Ledger
from app.ledger.model import Window
from app.ledger.periods import period_at
from app.ledger.times import FOREVER, HOUR, format_instant, instant_or_none


def over_limit(
    ledger: Ledger, account: Account, units: int, window: Window | None, earliest_ms: int | None
) -> NoRoomError:
    """For so many units throughout a window, or, with no window, even if nothing else were held."""
    if isinstance(account, Budget):
        return _over_budget(ledger, account, units, window or Window(ledger.now_ms), earliest_ms)
    resource, hopeless = account.resource, units > account.limit
    left = max(account.least(window), 0) if window else account.limit
    advice = "ask for less or have the limit raised" if hopeless else when_to_ask(earliest_ms)
    over = "over " if units > left and to_text(resource, units) == to_text(resource, left) else ""
    detail = (
        f"This takes {over}{to_text(resource, units)} of {_whose(ledger, account)} {resource}, of which "
        f"{to_text(resource, left)} of {to_text(resource, account.limit)} is left; {advice}."
    )
    shortage = UnsatisfiableError if hopeless else InsufficientCapacityError
    kind = shortage if account.tenant is None else QuotaExceededError
    return kind(detail, **_facts(ledger, account, hopeless, earliest_ms))


def when_to_ask(earliest_ms: int | None) -> str:
    if earliest_ms is None:
        return "ask for less, or wait for capacity to be released"
    return f"ask for less, or for a start at {format_instant(earliest_ms)}"


def budget_lacks(
    ledger: Ledger, budget: Budget, period: Window, charge: int, earliest_ms: int | None = None
) -> BudgetExceededError:
    """For a charge, in units times milliseconds, to one period."""
    hours = [_hours(budget, amount) for amount in (charge, max(budget.left(period), 0), budget.allowance)]
    detail = (
        f"This takes {hours[0]} {budget.resource}-hours of the budget of tenant {quoted(budget.tenant)} for "
        f"the {budget.period} from {format_instant(period.start_ms)[:10]}, of which {hours[1]} of {hours[2]} "
        "are left; ask for less or for a shorter time, or have the budget raised."
    )
    return BudgetExceededError(detail, **_facts(ledger, budget, charge > budget.allowance, earliest_ms))


def _over_budget(
    ledger: Ledger, budget: Budget, units: int, window: Window, earliest_ms: int | None
) -> NoRoomError:
    if window.end_ms < FOREVER and (short := budget.shortfall(window, units)):
        return budget_lacks(ledger, budget, *short, earliest_ms)
    tenant, resource = quoted(budget.tenant), budget.resource
    if not budget.may_overdraw:
        detail = f"Tenant {tenant} has a budget for {resource}, so this needs an end; give a `duration`."
        return BudgetExceededError(detail, **_facts(ledger, budget, True, None))
    renewal_ms = period_at(budget.period, ledger.now_ms).end_ms
    detail = (
        f"The {resource} budget of tenant {tenant} is spent until {format_instant(renewal_ms)[:10]}; "
        "wait, or have the budget raised."
    )
    return BudgetExceededError(
        detail, **_facts(ledger, budget, not budget.allowance, renewal_ms if budget.allowance else None)
    )


def _whose(ledger: Ledger, account: Account) -> str:
    if account.tenant is None:
        return f"{ledger.noun}'s shared"
    if isinstance(account, BorrowLimit):
        return f"the quota and borrow limit of tenant {quoted(account.tenant)} for"
    of_user = "" if account.user is None else f"user {quoted(account.user)} in "
    return f"the quota of {of_user}tenant {quoted(account.tenant)} for"


def _hours(budget: Budget, amount: int) -> str:
    return to_text(budget.resource, amount // HOUR)


def _facts(ledger: Ledger, account: Account, hopeless: bool, earliest_ms: int | None) -> dict[str, object]:
    cause = account.resource if account.tenant is None else "budget" if account.is_budget else "quota"
    whose = {"tenant": account.tenant, "user": account.user}
    return {
        "reasons": [{"reason": cause, "nodes": len(ledger.fleet.columns)}],
        "closest": None,
        "resource": account.resource,
        "above_limit": hopeless,
        "earliest_start": instant_or_none(earliest_ms),
        **{fact: name for fact, name in whose.items() if name is not None},
    }
