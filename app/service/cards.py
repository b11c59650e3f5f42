"""What becomes of a node's list of cards when the node is declared again, imported or patched."""

from collections.abc import Sequence
from itertools import zip_longest

from msgspec.structs import asdict, replace

from app.engine.transaction import Transaction
from app.ledger.amounts import CARD, GPU
from app.ledger.cards import cards_of, cards_under, instance_counts, model_of, size_of, with_cards
from app.ledger.model import Card, NodeSpec
from app.records.cluster import CardOverride, Node, Overrides


def declared(spec: NodeSpec, old: Node | None) -> NodeSpec:
    """A node that says nothing of its cards keeps its list while the number agrees."""
    former = (old and old.declared.cards) or ()
    if spec.cards is None:
        return with_cards(spec, former) if former and spec.capacity.get(GPU) == len(former) * CARD else spec
    # A reply that is sent back with another list still has the old instances in its capacity.
    return with_cards(spec, spec.cards, former if spec.cards else ())


def imported(spec: NodeSpec, old: Node) -> NodeSpec:
    """A file knows little of a card, so it only adds to the list. What an agent found comes first."""
    former, listed = old.declared.cards or (), cards_of(spec)
    counts = instance_counts(former)
    whole = sum(not card.instances for card in former)
    if counts and len(listed) == whole and counts.keys() <= spec.capacity.keys():
        return replace(spec, cards=former)  # Slurm and Kubernetes do not count a partitioned card as a GPU
    if not spec.cards or len(former) != len(listed):
        return spec
    cards = [
        _laid_over(new, card) if card.uuid else _laid_over(card, new)
        for card, new in zip(former, listed, strict=True)
    ]
    return replace(spec, cards=tuple(cards))


def patched(node: Node, overrides: Overrides, changes: Sequence[CardOverride] | None) -> Overrides:
    """A value that repeats the declared one overrides nothing, so a list sent back hides no later fault."""
    if changes is None:
        capacity = {r: units for r, units in overrides.capacity.items() if r != GPU or not overrides.cards}
        return replace(overrides, cards=(), capacity=capacity)
    cards, merged = cards_of(node.declared), []
    for index, (old, new) in enumerate(zip_longest(overrides.cards[: len(changes)], changes)):
        card = cards[index] if index < len(cards) else Card()
        wanted = new.applied_to(old.applied_to(card) if old else card)
        named = {*(old.fields if old else ()), *new.fields}
        if "usable" in new.fields and wanted.usable and "reason" not in new.fields:
            named.discard("reason")
        # An operator's "not usable" must outlast the agent's, which comes and goes.
        kept = (f for f in named if getattr(wanted, f) != getattr(card, f) or _marks_unusable(wanted, f))
        merged.append(CardOverride(tuple(sorted(kept)), wanted))
    capacity = {resource: units for resource, units in overrides.capacity.items() if resource != GPU}
    if len(changes) != len(cards):
        capacity[GPU] = len(changes) * CARD
    return replace(overrides, cards=tuple(merged), capacity=capacity)


def spelled_out(spec: NodeSpec) -> list[Card]:
    """Its cards, each with the size and the model that it has from the node."""
    return [
        replace(card, memory=size_of(spec, card) or None, model=model_of(spec, card) or None)
        for card in cards_of(spec)
    ]


def booked(tx: Transaction, node: Node) -> list[int]:
    """The cards on which work may be running now."""
    ledger = tx.ledger(node.pool)
    held = ledger.owners_on(node.key).items()
    begun = (members for owner, members in held if ledger.holds[owner].window.start_ms <= tx.now_ms)
    return sorted({card for members in begun for member in members for card in cards_under(member)})


def announce(tx: Transaction, old: NodeSpec, new: NodeSpec) -> None:
    """An event for each card that has turned unusable, or usable again."""
    for index, (was, card) in enumerate(zip(cards_of(old), cards_of(new), strict=False)):
        if was.usable != card.usable:
            change = "node.card_usable" if card.usable else "node.card_unusable"
            tx.emit(change, new.name, None, pool=new.pool, card=index, reason=card.reason)


def _marks_unusable(card: Card, field: str) -> bool:
    return field == "usable" and not card.usable


def _laid_over(below: Card, above: Card) -> Card:
    blank = asdict(Card())
    return replace(below, **{name: value for name, value in asdict(above).items() if value != blank[name]})
