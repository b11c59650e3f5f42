"""Asking who borrows leaves the ledger as it was."""

from app.ledger.ledger import Ledger
from app.ledger.model import Hold, NodeSpec, Placement, Policy, Quota, Window


def test_holds_that_have_begun_since_they_were_booked_give_back_what_they_took():
    ledger = Ledger(Policy())
    ledger.put_node(NodeSpec("n", {"cpu": 8}))
    ledger.set_quota("t", Quota({"cpu": 3}))
    holds = {("r", key): Hold(Window(10, 30), (Placement("n", {"cpu": 2}),), "t", True) for key in "abc"}
    for owner, hold in holds.items():
        ledger.put(owner, hold)
    ledger.now_ms = 20

    for _ in range(2):
        assert ledger.book.borrowers(holds, Window(20, 30)) == [("r", "a"), ("r", "b")]

    for owner in holds:
        ledger.put(owner, None)
    assert ledger.timelines.steps(0)[1].tolist() == ledger.fleet.offered[:, :1].tolist()
