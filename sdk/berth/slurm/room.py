"""The room that a booking holds, as Slurm can use it, and which jobs fit in it."""

import math
from collections.abc import Iterable, Mapping

from berth.models import Placement
from berth.slurm.jobs import Share
from berth.slurm.shapes import Shape


class Room(dict[str, Share]):
    """By node."""

    @classmethod
    def of(cls, placements: Iterable[Placement], *, is_whole: bool = False) -> "Room":
        """Slurm gives whole cores and cards: part of a core counts as one, and of a card as none."""
        amounts: dict[str, dict[str, float]] = {}
        cards: dict[str, list[int]] = {}
        for member in placements:
            there = amounts.setdefault(member.node, {})
            for name, amount in member.granted.items():
                there[name] = there.get(name, 0) + (int(amount) if name == "gpu" else amount)
            whole_cards = member.gpu_indexes if member.granted.get("gpu", 0) >= 1 else ()
            cards.setdefault(member.node, []).extend(whole_cards)
        room = cls()
        for node, there in amounts.items():
            rounded = {name: math.ceil(amount) for name, amount in there.items()}
            room[node] = Share(rounded, tuple(sorted(cards[node])), is_whole)
        return room

    def held_part(self, amounts: Mapping[str, int]) -> dict[str, int]:
        """Slurm gives every job a core and some memory, even in a booking that holds only cards."""
        held = {name for share in self.values() for name in share.amounts}
        return {
            name: amount for name, amount in amounts.items() if name in held or name not in ("cpu", "memory")
        }

    def place(
        self, shapes: Iterable[Shape], taken: Iterable[Mapping[str, Share]] = ()
    ) -> tuple[Shape, list[str]] | None:
        """The first shape that fits beside the other jobs in it, and its nodes."""
        left = {node: dict(share.amounts) for node, share in self.items()}
        for shares in taken:
            for node in shares.keys() & left.keys():
                for name in left[node]:
                    left[node][name] -= shares[node].amounts.get(name, 0)
        untouched = {node for node, share in self.items() if share.exclusive and share.amounts == left[node]}
        for shape in shapes:
            needs = self.held_part(shape.share.amounts).items()
            offered = (untouched if shape.share.exclusive else set(left)).intersection(shape.nodes)
            nodes = [
                node
                for node in sorted(offered, key=lambda node: (node not in shape.required, node))
                if all(amount <= left[node].get(name, 0) for name, amount in needs)
            ][: shape.size]
            if len(nodes) == shape.size and set(shape.required) <= set(nodes):
                return shape, nodes
        return None
