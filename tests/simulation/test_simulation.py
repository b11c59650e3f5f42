"""The service passes the audit under every kind of command and fault, and the audit can fail."""

import re
from collections import Counter

import pytest
from msgspec.structs import replace

from app.engine import pending, subpools, usage_index
from app.engine.pending import QueueOrder
from app.engine.shares import Shares
from app.engine.transaction import Transaction
from app.errors import InsufficientCapacityError
from app.ledger import card_rules
from app.ledger.account_book import AccountBook
from app.ledger.accounts import BorrowLimit
from app.ledger.fit import Constraint
from app.ledger.model import Placement, Window
from app.scheduler import allocator
from app.scheduler import preemption as evicting
from app.scheduler.proposal import Proposal
from app.service import idempotency, kinds, parent_moves
from app.service.reservations import eviction, search, states
from app.store import journal
from tests.lengths import long_case
from tests.simulation.commands.world import SCALES
from tests.simulation.coverage import RARE, never_reached
from tests.simulation.driver import EPISODE_STEPS, findings, run_episode

SEEDS = range(1, 8)


@pytest.mark.parametrize("seed", [1, 2, 3, 4])
def test_no_promise_is_broken_in_a_short_run(seed):
    assert run_episode(seed, 1_500)["audit", "what fits is booked"]


@pytest.mark.long
def test_no_promise_is_broken_under_any_kind_of_command_or_fault():
    tally = sum((run_episode(seed, EPISODE_STEPS) for seed in SEEDS), Counter())
    assert never_reached(tally) <= RARE


def test_a_seed_gives_the_same_run_again():
    assert run_episode(8, 1_000) == run_episode(8, 1_000)


def fit_is_off_by_one_and_nothing_is_verified(monkeypatch):
    monkeypatch.setattr(Transaction, "violation", lambda *_: None)
    holds = Constraint.holds
    monkeypatch.setattr(Constraint, "holds", lambda term: holds(term._replace(have=term.have + 1)))


def a_failed_commit_is_not_undone(monkeypatch):
    undo = Transaction.undo
    monkeypatch.setattr(Transaction, "undo", lambda tx, savepoint=None: savepoint and undo(tx, savepoint))


def workloads_are_not_logged_for_replicas(monkeypatch):
    write = journal.write

    def forgetful(connection, head, records, shared, events):
        write(connection, head, records, [at for at in shared if at[0] != "workload"], events)

    monkeypatch.setattr(journal, "write", forgetful)


def a_renewal_shortens_the_window(monkeypatch):
    def renew(tx, reservation):
        if reservation.state == "scheduled":
            start_ms, end_ms = reservation.window
            tx.put(replace(reservation, window=Window(start_ms, end_ms - 1)))

    monkeypatch.setattr(states, "renew", renew)


def keys_are_not_remembered(monkeypatch):
    monkeypatch.setattr(idempotency, "remember", lambda *_: None)


def the_heads_claim_is_ignored(monkeypatch):
    monkeypatch.setattr(Transaction, "claims", lambda *_, **__: {})


def the_first_node_is_never_offered(monkeypatch):
    propose = search.propose

    def choosy(request, *arguments):
        found = propose(request, *arguments)
        is_first = found.hold and found.hold.placements[0].node == "n0" and not request.gang.may_overdraw
        return Proposal(refusal=InsufficientCapacityError("It is full.")) if is_first else found

    monkeypatch.setattr(search, "propose", choosy)


def nothing_is_backfilled(monkeypatch):
    monkeypatch.setattr(QueueOrder, "first_to_backfill", lambda *_: None)


def victims_go_a_second_early(monkeypatch):
    give_notice = eviction.give_notice

    def early(tx, hold, victims, **asked):
        return give_notice(tx, replace(hold, window=Window(hold.window.start_ms - 1_000)), victims, **asked)

    monkeypatch.setattr(eviction, "give_notice", early)
    monkeypatch.setattr(evicting, "may_lose", lambda *_: True)
    monkeypatch.setattr(eviction, "reprieve", lambda *_: None)


def every_candidate_is_evicted(monkeypatch):
    evict = evicting.evict

    def greedy(ledger, gang, window, owners, **options):
        found = evict(ledger, gang, window, owners, **options)
        return found and (found[0], owners)

    def all_that_are_left(ledger, hold, victims):
        holds = ledger.holds
        return [one for one in victims if one in holds and holds[one].window.end_ms > hold.window.start_ms]

    monkeypatch.setattr(evicting, "evict", greedy)
    monkeypatch.setattr(evicting, "still_in_the_way", all_that_are_left)


def grace_is_ignored(monkeypatch):
    monkeypatch.setattr(evicting, "may_lose", lambda *_: True)


def the_highest_share_goes_first(monkeypatch):
    of = Shares.of
    monkeypatch.setattr(Shares, "of", lambda shares, party: 2 - of(shares, party))


def the_newest_goes_first(monkeypatch):
    describe = pending._describe
    monkeypatch.setattr(pending, "_describe", lambda waiter: [-waiter.arrival[0], *describe(waiter)[1:]])


def banks_never_get_their_turn(monkeypatch):
    monkeypatch.setitem(kinds.KINDS, "bank", kinds.KINDS["bank"]._replace(start=lambda *_: "no room"))


def all_preemptible_work_counts_as_borrowed(monkeypatch):
    monkeypatch.setattr(AccountBook, "borrowing", lambda _: {"all": 1})
    monkeypatch.setattr(AccountBook, "borrows", lambda *_, is_counted=True: is_counted)


def borrowing_is_never_limited(monkeypatch):
    start = BorrowLimit.__init__
    monkeypatch.setattr(
        BorrowLimit, "__init__", lambda limit, *given: start(limit, *given[:3], None, given[4])
    )


def islands_are_ignored(monkeypatch):
    monkeypatch.setattr(allocator, "_choose", lambda devices, count, *_: devices[-count:])
    monkeypatch.setattr(card_rules, "domains_of", lambda cards, _: [0] * len(cards))


def instances_cost_nothing(monkeypatch):
    monkeypatch.setattr(Placement, "charged", property(lambda member: member.granted))
    monkeypatch.setattr(usage_index, "_by_model", lambda _, member: [(None, member.granted)])


def nothing_follows_its_parent(monkeypatch):
    monkeypatch.setattr(parent_moves, "follow", lambda *_: None)
    monkeypatch.setattr(subpools.SubPools, "stale", lambda *_: [])


@pytest.mark.parametrize(
    ("plant", "finding"),
    [
        (fit_is_off_by_one_and_nothing_is_verified, "overbooked"),
        (a_failed_commit_is_not_undone, "memory differs"),
        long_case(workloads_are_not_logged_for_replicas, "memory differs"),
        long_case(a_renewal_shortens_the_window, "promise moved"),
        long_case(keys_are_not_remembered, "doubled"),
        long_case(the_heads_claim_is_ignored, "overtaken"),
        long_case(the_first_node_is_never_offered, "though it fits"),
        long_case(nothing_is_backfilled, "left waiting"),
        long_case(victims_go_a_second_early, "evicted (early|without grace)"),
        long_case(every_candidate_is_evicted, "needlessly"),
        long_case(grace_is_ignored, "without grace"),
        long_case(islands_are_ignored, "(cards apart|one island has room)"),
        long_case(instances_cost_nothing, "meter"),
        long_case(nothing_follows_its_parent, "left behind"),
    ],
)
def test_a_planted_bug_is_caught_with_its_seed_and_step(monkeypatch, plant, finding):
    assert is_caught(monkeypatch, plant, finding, SEEDS)


@pytest.mark.long
@pytest.mark.parametrize(
    ("plant", "finding"),
    [
        (the_highest_share_goes_first, "out of turn"),
        (the_newest_goes_first, "out of turn"),
        (banks_never_get_their_turn, "left waiting"),
        (all_preemptible_work_counts_as_borrowed, "evicted unasked"),
        (borrowing_is_never_limited, "borrowed past"),
    ],
)
def test_a_planted_bug_is_caught_where_work_contends(monkeypatch, plant, finding):
    assert is_caught(monkeypatch, plant, finding, range(3, 40, len(SCALES)))


def is_caught(monkeypatch, plant, finding, seeds):
    plant(monkeypatch)
    return any(re.match(rf"Seed \d+, step \d+: .*{finding}", found) for found in findings(seeds))
