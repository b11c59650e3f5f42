"""A slow, obvious model of a pool, in fractions, that shares no arithmetic with the ledger."""

from fractions import Fraction
from itertools import combinations, product

from app.ledger.times import FOREVER

WHOLE = 1_000_000
SPECIAL = ("gpu", "gpu_memory", "membw_read", "membw_write")


class NaivePool:
    def __init__(self, specs, policy, quota):
        self.specs = {spec.name: spec for spec in specs}
        self.policy = policy
        self.quota = quota
        self.holds = {}

    def rounded(self, demand):
        quantum = self.policy.quantum
        return {
            name: -(-units // quantum.get(name, 1)) * quantum.get(name, 1) for name, units in demand.resources
        }

    def instants(self, start, end):
        return {start} | {h.window.start_ms for h in self.holds.values() if start < h.window.start_ms < end}

    def held_at(self, instant):
        return [p for h in self.holds.values() if h.window[0] <= instant < h.window[1] for p in h.placements]

    def sound(self, members):
        """Whether these (node, granted, cards, exclusive) can all be held at once."""
        for limits in (self.policy.shared, self.quota):
            if any(sum(m[1].get(name, 0) for m in members) > limit for name, limit in limits.items()):
                return False
        nodes = {member[0] for member in members}
        return all(self.node_holds(self.specs[n].capacity, [m for m in members if m[0] == n]) for n in nodes)

    def node_holds(self, capacity, members):
        if len(members) > 1 and any(member[3] for member in members):
            return False
        total, cards = {}, {}
        for _, granted, indexes, _ in members:
            for name, units in granted.items():
                total[name] = total.get(name, 0) + units
            for card in indexes:
                if "gpu_memory" in granted:
                    share = Fraction(granted["gpu_memory"], capacity.get("gpu_memory", 1))
                else:
                    share = min(Fraction(granted["gpu"], WHOLE), 1)
                cards[card] = cards.get(card, 0) + share
        for name, units in total.items():
            quantum = self.policy.quantum.get(name, 1)
            plain = name not in SPECIAL and name not in self.policy.shared
            if plain and units > capacity.get(name, 0) // quantum * quantum:
                return False
        buses = [name for name in ("membw_read", "membw_write") if total.get(name)]
        if buses and (
            "membw_read" not in capacity or sum(Fraction(total[n], capacity[n]) for n in buses) > 1
        ):
            return False
        return all(card < capacity.get("gpu", 0) // WHOLE and share <= 1 for card, share in cards.items())

    def accepts(self, members, start, end):
        return all(
            self.sound(members + [(p.node, p.granted, p.cards, p.exclusive) for p in self.held_at(instant)])
            for instant in self.instants(start, end)
        )

    def ways(self, demand):
        """Every way to seat one member, whatever is held."""
        granted = self.rounded(demand)
        for spec in self.specs.values():
            if any(spec.labels.get(key) not in values for key, values in demand.selector):
                continue
            cards = range(spec.capacity.get("gpu", 0) // WHOLE)
            wanted = max(granted.get("gpu", 0) // WHOLE, "gpu" in granted or "gpu_memory" in granted)
            for chosen in combinations(cards, wanted):
                yield spec.name, granted, chosen, demand.exclusive

    def fits(self, demands, start, end):
        return any(self.accepts(list(way), start, end) for way in product(*map(self.ways, demands)))

    def earliest(self, demands, start, duration):
        ends = {h.window.end_ms for h in self.holds.values() if start < h.window.end_ms < FOREVER}
        starts = sorted({start} | ends)
        return next((t for t in starts if self.fits(demands, t, t + duration if duration else FOREVER)), None)
