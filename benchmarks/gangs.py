"""How many gangs that are known to fit are booked, and how often a gang evicts the fewest victims.

    python -m benchmarks.gangs [--gangs 100] [--evictions 300] [--seed 0]

Each gang is cut out of an idle pool by filling its nodes, so a placement exists. Every placement is audited
by arithmetic of its own, and the run fails if one is wrong or a gang is called unsatisfiable.
"""

import argparse
import random
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from app.ledger.amounts import CARD, CORE, CPU, GPU, MEMORY, Amounts
from app.ledger.model import Demand, Gang, Group, NodeSpec, Placement, Policy, Window
from app.scheduler.eviction import evict
from app.scheduler.placement import place
from app.scheduler.refusal import unsatisfiable
from app.scheduler.scored_ledger import ScoredLedger
from benchmarks.tables import print_table

GIB = 2**30
MOST_MEMBERS = 500
MODELS = [(32, 128, 0), (64, 256, 0), (96, 384, 0), (48, 192, 2), (64, 256, 4), (64, 512, 8), (128, 1024, 8)]
"""Cores, GiB and cards."""
GPUS = [0, 0, 0, 0.1, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 1, 1, 2, 4]
POOLS = {
    "equal": "equal nodes",
    "repeated": "equal nodes, filled alike",
    "mixed": "2 to 4 models",
    "distinct": "every node different",
    "exact": "every node different, no cpu or memory to spare",
    "labels": "2 to 4 models, with `same` and `apart`",
}


class Case(NamedTuple):
    nodes: list[NodeSpec]
    gang: Gang

    def ledger(self) -> ScoredLedger:
        ledger = ScoredLedger(Policy())
        for node in self.nodes:
            ledger.put_node(node)
        return ledger


def amounts(cores: int, gib: int, gpus: float) -> Amounts:
    wanted = {CPU: cores * CORE, MEMORY: gib * GIB, GPU: round(gpus * CARD)}
    return {name: units for name, units in wanted.items() if units}


def fill(rng: random.Random, capacity: Amounts, shapes: list[Amounts], most: list[int]) -> list[int]:
    """Put members of random shapes on a node until no more fit. Returns how many of each."""
    free, cards = dict(capacity), [CARD] * (capacity.get(GPU, 0) // CARD)
    counts, open_shapes = [0] * len(shapes), list(range(len(shapes)))
    while open_shapes:
        shape = shapes[index := rng.choice(open_shapes)]
        each, needed = min(shape.get(GPU, 0), CARD), -(-shape.get(GPU, 0) // CARD)
        usable = [card for card, left in enumerate(cards) if left >= each][:needed]
        if (
            counts[index] == most[index]
            or len(usable) < needed
            or any(free[r] < shape[r] for r in (CPU, MEMORY))
        ):
            open_shapes.remove(index)
            continue
        counts[index] += 1
        for resource in (CPU, MEMORY):
            free[resource] -= shape[resource]
        for card in usable:
            cards[card] -= each
    return counts


def cut(rng: random.Random, pool: str, most_members: int = MOST_MEMBERS) -> Case:
    """A pool of that kind, and a gang of 2 to 6 groups that fills every node of it."""
    models = rng.sample(MODELS, 1 if pool in ("equal", "repeated") else rng.randint(2, 4))
    gpus = [gpus for gpus in GPUS if gpus <= max(cards for *_, cards in models)]
    cores = [1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32]
    shapes = [
        amounts(rng.choice(cores), rng.randint(2, 96), rng.choice(gpus)) for _ in range(rng.randint(2, 6))
    ]
    rules = [rng.choice([{}, {}, {"same": "rack"}, {"apart": "rack"}, {"apart": "node"}]) for _ in shapes]
    rules = rules if pool == "labels" else [{} for _ in shapes]
    target, totals, nodes = rng.randint(8, most_members), [0] * len(shapes), []
    homes, counts = [rng.randrange(3) for _ in shapes], None
    in_rack: Counter[tuple[int, int]] = Counter()
    while len(nodes) < most_members:
        size, rack = rng.choice(models), len(nodes) // 6
        if pool in ("distinct", "exact"):
            size = (size[0] + rng.randint(-12, 12), size[1] + rng.randint(-48, 48), size[2])
        most = [_allowed(rule, rack == homes[at], in_rack[at, rack]) for at, rule in enumerate(rules)]
        capacity = amounts(*size)
        counts = counts if counts and pool == "repeated" else fill(rng, capacity, shapes, most)
        if nodes and sum(totals) + sum(counts) > target:
            break
        if pool == "exact" and any(counts):
            capacity |= {r: sum(n * s[r] for n, s in zip(counts, shapes, strict=True)) for r in (CPU, MEMORY)}
        nodes.append(NodeSpec(f"n{len(nodes):03}", capacity, {"rack": f"r{rack}"}))
        in_rack.update({(at, rack): count for at, count in enumerate(counts)})
        totals = [total + count for total, count in zip(totals, counts, strict=True)]
    groups = [Group(Demand.of(shapes[at]), n, f"g{at}", **rules[at]) for at, n in enumerate(totals) if n]
    return Case(nodes, Gang(tuple(groups))) if len(groups) > 1 else cut(rng, pool, most_members)


def _allowed(rule: dict[str, str], is_home: bool, in_rack: int) -> int:
    if "apart" in rule:
        return int(rule["apart"] == "node" or not in_rack)
    return MOST_MEMBERS if is_home or not rule else 0


def faults(case: Case, placements: Sequence[Placement], others: Sequence[Placement] = ()) -> list[str]:
    """What is wrong with a gang's placements, beside others that are held at the same time."""
    specs, found = {node.name: node for node in case.nodes}, []
    for group in case.gang.groups:
        members = [member for member in placements if member.group == group.name]
        asked = dict(group.demand.resources)
        places = {
            "node": {m.node for m in members},
            "rack": {specs[m.node].labels.get("rack") for m in members},
        }
        if len(members) != group.count or any(member.granted != asked for member in members):
            found.append(f"{group.name} is not granted what it asked")
        if any(len(set(member.cards)) != -(-asked.get(GPU, 0) // CARD) for member in members):
            found.append(f"{group.name} has the wrong number of cards")
        if (group.same and len(places[group.same]) > 1) or (
            group.apart and len(places[group.apart]) < group.count
        ):
            found.append(f"{group.name} breaks its rule")
    used: dict[tuple[str, str | int], int] = defaultdict(int)
    for member in (*placements, *others):
        for resource in (CPU, MEMORY):
            used[member.node, resource] += member.granted.get(resource, 0)
        for card in member.cards:
            used[member.node, card] += min(member.granted[GPU], CARD)
    for (node, what), units in used.items():
        capacity = specs[node].capacity
        if units > (
            capacity[what] if isinstance(what, str) else CARD * (what < capacity.get(GPU, 0) // CARD)
        ):
            found.append(f"{node} is over capacity in {what}")
    return found


def book_gangs(pool: str, gangs: int, seed: int) -> list[object]:
    booked, largest, seconds = 0, 0, []
    for number in range(gangs):
        case = cut(random.Random(f"{pool} {seed} {number}"), pool)
        ledger, began = case.ledger(), time.process_time()
        hold = place(ledger, case.gang, Window(0))
        seconds.append(time.process_time() - began)
        if wrong := faults(case, hold.placements) if hold else unsatisfiable(ledger, case.gang):
            raise SystemExit(f"{pool} gang {number}: {wrong}")
        booked, largest = booked + (hold is not None), max(largest, case.gang.members)
    return [
        POOLS[pool],
        f"{booked} of {gangs}",
        largest,
        f"{statistics.median(seconds):.3f}",
        f"{max(seconds):.1f}",
    ]


def busy_pool(rng: random.Random) -> tuple[Case, ScoredLedger]:
    """9 to 14 evictable holds, some over two nodes, and a gang that fits only if some go."""
    while True:
        nodes = [
            NodeSpec(f"n{n}", amounts(16, 64, 4), {"rack": f"r{n % 2}"}) for n in range(rng.randint(3, 6))
        ]
        groups = [
            Group(
                Demand.of(amounts(rng.randint(3, 12), rng.randint(4, 32), rng.choice([0, 0.5, 1, 2]))),
                rng.randint(1, 3),
                f"g{n}",
                rng.choice([None, None, "rack"]),
            )
            for n in range(rng.randint(1, 2))
        ]
        case = Case(nodes, Gang(tuple(groups)))
        ledger = case.ledger()
        if case.gang.members == 1 or not place(ledger, case.gang, Window(0)):
            continue
        for number in range(rng.randint(9, 14)):
            demand = Demand.of(amounts(rng.randint(2, 7), rng.randint(4, 24), rng.choice([0, 0, 0.5, 1])))
            resident = Gang((Group(demand, rng.choice([1, 1, 2]), apart="node"),), preemptible=True)
            ledger.put(("resident", str(number)), place(ledger, resident, Window(0)))
        if len(ledger.holds) > 8 and not place(ledger, case.gang, Window(0)):
            return case, ledger


def extra_victims(case: Case, ledger: ScoredLedger) -> int:
    """How many more victims are chosen than the fewest, which is found by trying every smaller set."""
    owners = list(ledger.holds)
    outcome = evict(ledger, case.gang, Window(0), owners)
    if outcome is None:
        raise SystemExit("no victims were found, although the gang fits the idle pool")
    hold, victims = outcome
    staying = [
        member for owner in owners if owner not in victims for member in ledger.holds[owner].placements
    ]
    if wrong := faults(case, hold.placements, staying):
        raise SystemExit(f"eviction: {wrong}")
    fewest = len(victims)
    while any(_fits_without(case, ledger, some) for some in combinations(owners, fewest - 1)):
        fewest -= 1
    return len(victims) - fewest


def _fits_without(case: Case, ledger: ScoredLedger, victims: Sequence[tuple[str, str]]) -> bool:
    """By trying every node and card for every member."""
    free = {node.name: [node.capacity[CPU], node.capacity[MEMORY], *[CARD] * 4] for node in case.nodes}
    racks = {node.name: node.labels["rack"] for node in case.nodes}

    def less(left: list[int], asked: Amounts, cards: Sequence[int]) -> list[int]:
        on_cards = [min(asked.get(GPU, 0), CARD) * (card in cards) for card in range(4)]
        return [have - want for have, want in zip(left, [asked[CPU], asked[MEMORY], *on_cards], strict=True)]

    def fits(members: list[Group], free: dict[str, list[int]], last: dict[str, str]) -> bool:
        if not members:
            return True
        group, asked = members[0], dict(members[0].demand.resources)
        before = last.get(group.name)
        for node in free:
            if before and (node < before or (group.same and racks[node] != racks[before])):
                continue
            ways = (
                less(free[node], asked, cards)
                for cards in combinations(range(4), -(-asked.get(GPU, 0) // CARD))
            )
            for left in {(*way[:2], *sorted(way[2:])) for way in ways if min(way) >= 0}:
                if fits(members[1:], free | {node: list(left)}, last | {group.name: node}):
                    return True
        return False

    for owner in ledger.holds.keys() - victims:
        for member in ledger.holds[owner].placements:
            free[member.node] = less(free[member.node], member.granted, member.cards)
    return fits([group for group in case.gang.groups for _ in range(group.count)], free, {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gangs", type=int, default=100, help="for each kind of pool")
    parser.add_argument("--evictions", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.gangs:
        rows = [book_gangs(pool, options.gangs, options.seed) for pool in POOLS]
        print_table(
            "Gangs that fit", ["Pool", "Booked", "Most members", "Median CPU s", "Longest CPU s"], rows
        )
    if options.evictions:
        cases = (busy_pool(random.Random(f"{options.seed} {n}")) for n in range(options.evictions))
        extra = Counter(extra_victims(*case) for case in cases)
        print_table("Evicting for a gang", ["Victims beyond the fewest", "Cases"], sorted(extra.items()))


if __name__ == "__main__":
    main()
