"""Whether a request fits, found by trying every node and card for each of its members."""

from itertools import combinations, islice

from msgspec.structs import replace

from app.ledger.model import Demand, Placement, Window
from app.records.reservations import Reservation
from tests.simulation.auditor import borrowing, cards
from tests.simulation.auditor.cards import MIG, MILLIONTHS
from tests.simulation.auditor.spending import shortfall

PROBE = ("probe", "")
_MOST_TRIES = 400


def belongs(demand, name, books):
    """Whether the node's name, labels and taints allow the demand."""
    node = books.nodes[name]
    if demand.every_node:
        return name in demand.nodes
    return (
        (not demand.nodes or name in demand.nodes)
        and all(node.labels.get(label) in values for label, values in demand.selector)
        and all(any(one.key == taint.key for one in demand.tolerations) for taint in node.taints)
    )


def surely_fits(books, capacity, request, window, now_ms):
    """False also where the search is cut short, or the request is of a form that it does not know."""
    if not all(map(_is_known, request.gang.groups)):
        return False
    members = [group for group in request.gang.groups for _ in range(group.count)]

    held = [*books.live["reservation"].values(), *books.live["task"].values()]

    def tries(placed):
        """Yields, for each partial placement that is tried, whether it is whole and sound."""
        for placement in _options(books, capacity, request.pool, window, members[len(placed)], placed):
            tried = (*placed, placement)
            with capacity.supposing({PROBE: (probe := as_booked(request, window, tried))}):
                is_sound = not (capacity.excess(PROBE, now_ms) or shortfall(books, probe, now_ms))
            is_sound = is_sound and not borrowing.past_limit(books, probe, held, now_ms)
            yield is_sound and len(tried) == len(members)
            if is_sound and len(tried) < len(members):
                yield from tries(tried)

    return any(islice(tries(()), _MOST_TRIES))


def as_booked(request, window, placements):
    return Reservation(
        request.pool, request.gang.tenant, "", request, "scheduled", 0, Window(*window), placements
    )


def _is_known(group):
    demand = group.demand
    plain = Demand(demand.resources, demand.selector, demand.tolerations, demand.nodes)
    general = replace(demand, gpus_same=None, gpu_models=(), min_gpu_memory=0)
    return general == plain and not any(name.startswith(("gpu_memory", MIG)) for name, _ in demand.resources)


def _options(books, capacity, pool, window, group, placed):
    quantum = books.live["pool"][pool].policy.quantum
    granted = {name: units + -units % quantum.get(name, 1) for name, units in group.demand.resources}
    cards_needed = -(-granted.get("gpu", 0) // MILLIONTHS)
    beside = [member.node for member in placed if member.group == group.name]
    for name, node in books.nodes.items():
        if node.pool != pool or node.state != "ready" or not belongs(group.demand, name, books):
            continue
        if group.same and len({_domain(books, one, group.same) for one in (name, *beside)}) > 1:
            continue
        if group.apart and _domain(books, name, group.apart) in {
            _domain(books, one, group.apart) for one in beside
        }:
            continue
        if cards_needed and not capacity.offers_cards(name, window):
            continue
        same, offered = group.demand.gpus_same, cards.offered(node, group.demand)
        if (group.demand.gpu_models or group.demand.min_gpu_memory) and not offered:
            continue  # even if it takes no card, it wants a node that has such a one
        for chosen in combinations(offered, cards_needed):
            if not same or len(cards.domains(node, chosen, same)) <= 1:
                yield Placement(name, granted, group.name, chosen)


def _domain(books, node, label):
    return node if label == "node" else books.nodes[node].labels[label]
