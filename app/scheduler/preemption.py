"""Whom a request may evict, and when. A victim keeps its room until its grace is over."""

from collections.abc import Sequence

from msgspec.structs import replace

from app.ledger.accounts import BorrowLimit
from app.ledger.ledger import Owner, by_node
from app.ledger.model import Gang, Hold, Window
from app.scheduler.claims import Rank
from app.scheduler.eviction import evict
from app.scheduler.placement import drawn_from, lacking, least_granted, place
from app.scheduler.proposal import Postponement, Proposal
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import StepBudget

_STARTS_TRIED = 8
_STEPS_A_CANDIDATE = 3
_STEPS_A_BORROWER = 40


def may_evict(ledger: ScoredLedger, rank: Rank) -> bool:
    """False, quickly, if there is nobody whom such work could evict."""
    return bool(ledger.preemptible) and (
        rank.evicts or (not rank.preemptible and bool(ledger.book.borrowing()))
    )


def propose(
    ledger: ScoredLedger,
    gang: Gang,
    window: Window,
    rank: Rank,
    steps: StepBudget,
    *,
    keeps_end: bool = False,
) -> Proposal:
    """A hold and its victims: in the window or, where victims are owed grace, as soon as that allows."""
    evictable = _staying_evicted(ledger, gang, window, candidates(ledger, window, rank, steps))
    found = _among(ledger, gang, window, evictable, steps, keeps_end)
    if rank.evicts or not found.victims or is_entitled(ledger, rank, found.victims, window):
        return found
    # Each of them borrows, but together they hold more than was borrowed.
    return _among(ledger, gang, window, _borrowed(ledger, evictable, window), steps, keeps_end)


def candidates(ledger: ScoredLedger, window: Window, rank: Rank, steps: StepBudget) -> list[Owner]:
    """The cheapest to lose first: already told, lowest priority, not yet started, smallest, and newest."""
    cost = _STEPS_A_CANDIDATE if rank.evicts else _STEPS_A_BORROWER
    if not (may_evict(ledger, rank) and steps.spend(cost * len(ledger.preemptible))):
        return []
    costs = {
        owner: (not one.has_notice, one.priority, one.is_active, len(hold.placements))
        for owner, one in sorted(ledger.preemptible.items(), reverse=True)
        if (hold := ledger.holds.get(owner))
        and (not rank.preemptible or one.priority < rank.priority)
        and (rank.evicts or ledger.book.borrows(hold, window))
    }
    return sorted(costs, key=costs.__getitem__)


def is_entitled(ledger: ScoredLedger, rank: Rank, victims: Sequence[Owner], window: Window) -> bool:
    """Whether such work may evict all these. Unasked, firm work takes back only what was borrowed."""
    if rank.evicts or not victims:
        return True
    told = [owner for owner, one in ledger.preemptible.items() if one.has_notice and owner in ledger.holds]
    untold = [owner for owner in victims if owner in ledger.holds and owner not in told]
    return not rank.preemptible and set(untold) <= set(_borrowed(ledger, told + untold, window))


def may_lose(ledger: ScoredLedger, victim: Owner, at_ms: int) -> bool:
    """Grace is owed to work that will have begun by then."""
    is_unstarted = not ledger.preemptible[victim].is_active and ledger.holds[victim].window.start_ms >= at_ms
    return is_unstarted or _notice_ends_ms(ledger, victim) <= at_ms


def still_in_the_way(ledger: ScoredLedger, hold: Hold, victims: Sequence[Owner]) -> list[Owner]:
    """Those that meet the hold on a node, or in an account that is short. One may have moved or gone."""
    nodes, short = by_node(hold).keys(), lacking(ledger.accounts(hold), hold.total(), hold.window)
    return [
        victim
        for victim in victims
        if (held := ledger.holds.get(victim))
        and held.window.overlaps(hold.window)
        and (nodes & by_node(held) or any(drawn_from(account, held) for account in short))
    ]


def is_affordable(ledger: ScoredLedger, hold: Hold) -> bool:
    """Beside its victims: nobody is evicted for a budget's sake, and their grace is still charged."""
    return not lacking([one for one in ledger.accounts(hold) if one.is_budget], hold.total(), hold.window)


def put_evicting(copy: ScoredLedger, owner: Owner, hold: Hold, victims: Sequence[Owner]) -> None:
    """Count a hold in a copy of the ledger as booking it would: its victims end where it starts."""
    for victim in victims:
        held = copy.holds[victim]
        left = Window(held.window.start_ms, hold.window.start_ms)
        is_left = max(left.start_ms, copy.now_ms) < left.end_ms
        copy.put(victim, replace(held, window=left) if is_left else None)
    copy.put(owner, hold)


def _staying_evicted(ledger: ScoredLedger, gang: Gang, window: Window, owners: list[Owner]) -> list[Owner]:
    """Work that a borrow limit does not bind frees none of it, since it would be reprieved at once."""
    limits = [one for one in ledger.accounts(gang) if isinstance(one, BorrowLimit)] if owners else []
    if not (short := limits and lacking(limits, least_granted(ledger, gang), Window(window.start_ms))):
        return owners
    return [
        owner
        for owner in owners
        if ledger.book.may_borrow(hold := ledger.holds[owner])
        or not any(drawn_from(one, hold) for one in short)
    ]


def _borrowed(ledger: ScoredLedger, owners: Sequence[Owner], window: Window) -> list[Owner]:
    return ledger.book.borrowers({owner: ledger.holds[owner] for owner in owners}, window)


def _among(
    ledger: ScoredLedger,
    gang: Gang,
    window: Window,
    evictable: list[Owner],
    steps: StepBudget,
    keeps_end: bool,
) -> Proposal:
    def meeting(span: Window) -> list[Owner]:
        return [owner for owner in evictable if ledger.holds[owner].window.overlaps(span)]

    ends_ms = {_notice_ends_ms(ledger, owner) for owner in evictable if ledger.preemptible[owner].grace_ms}
    later_ms = sorted(end_ms for end_ms in ends_ms if end_ms > window.start_ms)
    # Only grace may put the request off: any other later start is not what it asked for.
    if later_ms and not (meeting(window) and evict(ledger, gang, window, meeting(window), steps=steps)):
        return Proposal()
    for start_ms in [window.start_ms, *later_ms[: _STARTS_TRIED - 1], *later_ms[_STARTS_TRIED - 1 :][-1:]]:
        postponed = Postponement(window.start_ms, keeps_end) if start_ms > window.start_ms else None
        tried = postponed.window_from(start_ms, window) if postponed else window
        if tried.start_ms >= tried.end_ms:
            break
        if postponed and (hold := place(ledger, gang, tried, steps=steps)):
            return Proposal(hold, postponed=postponed)
        owners = [owner for owner in meeting(tried) if may_lose(ledger, owner, start_ms)]
        found = evict(ledger, gang, tried, owners, steps=steps) if owners else None
        if found and is_affordable(ledger, found[0]):
            return Proposal(*found, postponed)
    return Proposal()


def _notice_ends_ms(ledger: ScoredLedger, victim: Owner) -> int:
    """The soonest that it may lose its room. Earlier notice counts, and so does its own end."""
    return min(ledger.now_ms + ledger.preemptible[victim].grace_ms, ledger.holds[victim].window.end_ms)
