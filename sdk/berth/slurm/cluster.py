"""What changes slowly in Slurm: its settings, nodes, partitions and reservations."""

import re
from typing import NamedTuple

from berth.slurm import text
from berth.slurm.commands import Commands
from berth.slurm.jobs import Share

_FREE_TEXT = re.compile(r"(?<!\S)(?:Reason|Comment|Extra)=.*")
_ASLEEP = re.compile(r"\+POWER(?:ED|ING)?_(?:DOWN|UP)")
_BUSY = re.compile(r"IDLE|MIXED|ALLOCATED|\+(?:COMPLETING|PLANNED|RESERVED)")


class Node(NamedTuple):
    name: str
    capacity: dict[str, int]
    threads: int
    features: frozenset[str]
    partitions: frozenset[str]
    gres: tuple[text.Gres, ...]
    has_affinity: bool
    """Whether its cards are tied to sockets. Slurm then need not take the lowest that are free."""
    state: str
    address: str

    @classmethod
    def read(cls, record: str) -> "Node":
        pairs = text.pairs(_FREE_TEXT.sub("", record))
        memory = text.number(pairs["RealMemory"]) - text.number(pairs.get("MemSpecLimit", ""))
        capacity = {"cpu": text.number(pairs.get("CPUEfctv") or pairs["CPUTot"]), "memory": memory << 20}
        for entry in (gres := text.gres(pairs.get("Gres", ""))):
            capacity[entry.resource] = capacity.get(entry.resource, 0) + entry.amount
        return cls(
            pairs["NodeName"],
            capacity,
            text.number(pairs["ThreadsPerCore"]) or 1,
            frozenset(pairs.get("ActiveFeatures", "").split(",")),
            frozenset(pairs.get("Partitions", "").split(",")),
            tuple(gres),
            "(S:" in pairs.get("Gres", ""),
            _BUSY.sub("", pairs["State"]),
            pairs.get("NodeAddr", ""),
        )


class Reservation(NamedTuple):
    name: str
    start: int
    end: int
    shares: dict[str, Share]

    @classmethod
    def read(cls, record: str, nodes: dict[str, Node]) -> "Reservation":
        """One of cores protects neither memory nor cards, so it holds neither in Berth."""
        pairs = text.pairs(record)
        names = [name for name in text.hostlist(pairs["Nodes"]) if name in nodes]
        shares = dict.fromkeys(names, Share({}, exclusive=True))
        cpus = text.number(pairs.get("TRES", "").removeprefix("cpu="))
        if 0 < cpus < sum(nodes[name].capacity["cpu"] for name in names):
            shares = dict.fromkeys(names, Share({"cpu": -(-cpus // len(names))}))
            for name, cores in re.findall(r"NodeName=(\S+) CoreIDs=(\S+)", record):
                if name in nodes and (count := len(text.numbers(cores))):
                    shares[name] = Share({"cpu": count * nodes[name].threads})
        start, end = (text.number(pairs[key]) for key in ("StartTime", "EndTime"))
        return cls(pairs["ReservationName"], start, end, shares)


class Cluster:
    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self.settings: dict[str, str] = {}
        self.nodes: dict[str, Node] = {}
        self.inventory = ""
        """The nodes as Berth is to import them."""
        self.partitions: dict[str, dict[str, str]] = {}
        self.reservations: dict[str, Reservation] = {}

    def read_settings(self) -> None:
        lines = re.findall(r"^(\w+) +=[ \t]*(.*)", self._commands.show("config"), re.MULTILINE)
        self.settings = {key: text.given(value.strip()) for key, value in lines}

    def read(self) -> None:
        # Slurm wakes a node for a job that is pinned to it, so one that sleeps must stay bookable.
        self.inventory = _ASLEEP.sub("", self._commands.show("nodes"))
        self.nodes = {node.name: node for node in map(Node.read, _records(self.inventory, "NodeName"))}
        partitions = map(text.pairs, _records(self._commands.show("partitions"), "PartitionName"))
        self.partitions = {pairs["PartitionName"]: pairs for pairs in partitions}
        records = _records(self._commands.show("reservations"), "ReservationName")
        self.reservations = {one.name: one for one in (Reservation.read(r, self.nodes) for r in records)}

    def setting(self, name: str) -> str:
        return self.settings.get(name, "").lower()

    @property
    def kill_seconds(self) -> int:
        """From SIGTERM to SIGKILL."""
        return text.number(self.setting("KillWait"))

    @property
    def overrun_seconds(self) -> int:
        """How long a job may outlast its limit: Slurm looks twice a minute, and then gives grace."""
        return max(60, 30 + self.kill_seconds) + 60 * text.number(self.setting("OverTimeLimit"))


def _records(output: str, key: str) -> list[str]:
    return re.split(rf"^(?={key}=)", output, flags=re.MULTILINE)[1:]
