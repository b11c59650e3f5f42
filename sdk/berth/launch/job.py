"""A command on each placement of a booking, as one thing to wait for and to stop."""

import signal
import time
from collections.abc import Iterable

from berth.launch.member import Member
from berth.models import Placement

POLL_SECONDS = 0.05


class Job:
    def __init__(self) -> None:
        self._members: list[Member] = []
        self._placements: dict[Member, Placement] = {}
        """Of the members that have not been dropped."""
        self._code = 0

    def add(self, member: Member, placement: Placement) -> None:
        self._members.append(member)
        self._placements[member] = placement

    def follow(self, placements: Iterable[Placement]) -> str | None:
        """Keep to the booking's placements as they are now. Returns why all of it must stop, if it must.

        A member that a resize has dropped is stopped alone, and how it ends counts for nothing.
        """
        nodes = {(each.group, each.member): each.node for each in placements}
        for member, placement in list(self._placements.items()):
            node = nodes.get((placement.group, placement.member))
            if node is None and not member.has_started:  # the others would wait for it
                return f"Its member on {placement.node} was dropped before it began."
            if node is None:
                del self._placements[member]
                member.terminate(signal.SIGTERM, keeps_hold=False)
            elif node != placement.node:
                return f"Its room has moved from {placement.node} to {node}."
        return None

    def poll(self) -> int | None:
        """The exit code, once no process is left. The first member to fail gives it, and ends the rest."""
        is_running = any(member.may_be_running for member in self._members)
        if not self._code and (codes := [member.code for member in self._placements if member.code]):
            self._code = codes[0]
            self.terminate(keeps_hold=True)
        return None if is_running else self._code

    @property
    def is_waiting(self) -> bool:
        """Whether a member waits for an earlier command to leave its room."""
        return any(member.is_waiting for member in self._members)

    @property
    def is_cut_off(self) -> bool:
        """Whether a member's connection broke while its command ran."""
        return any(member.is_cut_off for member in self._placements)

    @property
    def is_unreachable(self) -> bool:
        """Whether a member's node could not be reached at all."""
        return any(member.is_unreachable for member in self._members)

    def send_signal(self, number: int) -> None:
        """To each command's process group, as a terminal would."""
        for member in self._members:
            member.send_signal(number)

    def terminate(self, first: int = signal.SIGTERM, *, keeps_hold: bool = False) -> None:
        """Signal all its processes now, and kill what is left after the grace period.

        Unless it `keeps_hold`, new commands on its nodes wait until it has gone.
        """
        for member in self._members:
            member.terminate(first, keeps_hold=keeps_hold)

    def wait(self) -> int:
        while (code := self.poll()) is None:
            time.sleep(POLL_SECONDS)
        return code

    def stop(self, first: int = signal.SIGTERM) -> int:
        self.terminate(first)
        return self.wait()
