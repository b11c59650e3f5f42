"""The list of cards that the agent declares: what it reads now, laid over what the node has listed."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace

from berth.cli import nvml, terminal
from berth.replies import Document

_HIDDEN = "The agent's CUDA_VISIBLE_DEVICES leaves it out."


class CardWatch:
    """Call `look`, then ask Berth what is booked, then `cards`: a process is seen before its booking is."""

    def __init__(self, *, checks_processes: bool) -> None:
        self._checks_processes = checks_processes
        self._reading: list[nvml.Card] | None = None
        self._booked_before: Collection[int] = ()
        self._last_error: str | None = None
        self._driver_fault: str | None = None

    def look(self) -> None:
        try:
            self._reading, self._last_error = nvml.read(), None
        except nvml.ReadingError as error:
            self._reading = None
            self._driver_fault = f"The driver does not work: {error}." if error.stops_work else None
            if str(error) != self._last_error and not error.has_no_library:
                terminal.note(f"The GPUs cannot be read, so the node keeps its list of cards: {error}.")
            self._last_error = str(error)

    def cards(self, listed: Sequence[Document], booked: Collection[int]) -> list[Document]:
        """Bookings name cards by position, so a card that the node lists keeps its own."""
        # Work is given one interval to exit after its booking has ended.
        expected, self._booked_before = {*booked, *self._booked_before}, booked
        if self._reading is None:
            fault_facts = {"usable": False, "reason": self._driver_fault} if self._driver_fault else {}
            return [card | fault_facts if card["uuid"] else card for card in listed]
        visible = _visible(self._reading)
        hidden = {card.facts.get("uuid") for card in self._reading} - {c.facts.get("uuid") for c in visible}
        known = [old for old in listed if booked or old["uuid"] not in hidden]
        cards = []
        fault: str | None
        for index, (old, card) in enumerate(_aligned(known, visible)):
            if card is None:
                facts, fault = old, _HIDDEN if old["uuid"] in hidden else nvml.LOST
            else:
                facts = card.facts if "model" in card.facts else old | card.facts
                fault = card.fault or self._why_unusable(card, is_booked=index in expected)
            cards.append(facts | {"usable": fault is None, "reason": fault})
        return cards

    def _why_unusable(self, card: nvml.Card, *, is_booked: bool) -> str | None:
        if card.facts.get("instances") == []:
            return "MIG is on, and it has no instance."
        if card.processes and self._checks_processes and not is_booked:
            return f"Process {min(card.processes)} computes on it, and nothing is booked there."
        return None


def _aligned(listed: list[Document], found: list[nvml.Card]) -> list[tuple[Document, nvml.Card | None]]:
    """Each listed card with its reading. A new card takes the place of one that is gone, or comes last."""
    if not any(old["uuid"] for old in listed):
        return [({}, card) for card in found]
    by_uuid = {card.facts["uuid"]: card for card in found if card.facts}
    known = {old["uuid"] for old in listed}
    others = iter([card for card in found if not card.facts or card.facts["uuid"] not in known])
    pairs = [(old, by_uuid.get(old["uuid"]) or next(others, None)) for old in listed]
    return pairs + [({}, card) for card in others]


def _visible(cards: list[nvml.Card]) -> list[nvml.Card]:
    """As CUDA reads its variable: indexes or the beginnings of uuids, up to the first that names nothing."""
    if (setting := os.getenv("CUDA_VISIBLE_DEVICES")) is None:
        return cards
    named: dict[int, list[Document]] = {}
    for word in map(str.strip, setting.split(",")):
        matches = [(index, _parts(card, str(index), word)) for index, card in enumerate(cards)]
        if not (found := [(index, parts) for index, parts in matches if parts is not None]):
            if word.startswith(("GPU-", "MIG-")) and any("model" not in card.facts for card in cards):
                continue  # it may well name the card that cannot be read, and the others are still ours
            break
        index, parts = found[0]
        named[index] = named.get(index, []) + parts
    return [_with_only(cards[index], named[index]) for index in sorted(named)]


def _parts(card: nvml.Card, index: str, word: str) -> list[Document] | None:
    """The instances of the card that the word names, or None if it does not name the card or one of them."""
    instances = card.facts.get("instances", [])
    if word == index or (word.startswith("GPU-") and card.facts.get("uuid", "").startswith(word)):
        return list(instances)
    return [one for one in instances if word.startswith("MIG-") and one["uuid"].startswith(word)] or None


def _with_only(card: nvml.Card, instances: list[Document]) -> nvml.Card:
    if "instances" not in card.facts:
        return card
    kept = [instance for instance in card.facts["instances"] if instance in instances]
    return replace(card, facts=card.facts | {"instances": kept})
