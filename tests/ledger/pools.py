"""A pool that books and learns as the service does, for tests of where things go."""

from app.ledger.amounts import parse_amount
from app.ledger.model import Demand, Gang, Group, NodeSpec, Policy, Window
from app.scheduler.placement import place
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.scoring.workload import Workload

NOW = Window(0)


def amounts(written):
    return {name: parse_amount(name, value, "request") for name, value in written.items()}


def demand(selector=None, nodes=(), **resources):
    return Demand.of(amounts(resources), selector, nodes=nodes)


class Pool:
    def __init__(self, strategy, quantum=None, **nodes):
        self.ledger = ScoredLedger(Policy(amounts(quantum or {}), strategy))
        self.workload = Workload()
        for name, capacity in nodes.items():
            self.add(name, **capacity)

    def add(self, name, model="any", **capacity):
        self.ledger.put_node(NodeSpec(name, amounts(capacity), {"model": model}))

    def teach(self, *demands_and_counts):
        self.workload = self.workload.seeing([Group(*pair) for pair in demands_and_counts])
        self.ledger.learn(self.workload)

    def book(self, wanted, window=NOW):
        """The node and cards that were granted, or None."""
        hold = place(self.ledger, Gang((Group(wanted),)), window)
        if hold is None:
            return None
        self.ledger.put(("test", str(len(self.ledger.holds))), hold)
        return hold.placements[0].node, hold.placements[0].cards

    def node_for(self, wanted, window=NOW):
        return self.book(wanted, window)[0]
