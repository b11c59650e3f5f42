"""What a pending job asks for, as the ways in which it could lie: so many nodes, of one share each."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from berth.replies import Document
from berth.slurm import text
from berth.slurm.cluster import Cluster, Node
from berth.slurm.jobs import Job, Share

_MOST_ALTERNATIVES = 8
_THREADS, _TASKS = "ReqB:S:C:T", "NtasksPerN:B:S:C"


class CannotHonourError(Exception):
    """Its text is for the job's owner."""


class Shape(NamedTuple):
    size: int
    """The number of nodes."""
    share: Share
    gpu_model: str | None
    nodes: tuple[str, ...]
    """Those that serve."""
    required: tuple[str, ...]
    partition: str

    def without(self, avoided: frozenset[str]) -> "Shape | None":
        """None if it cannot do without them."""
        nodes = tuple(name for name in self.nodes if name not in avoided)
        is_enough = len(nodes) >= self.size and avoided.isdisjoint(self.required)
        return self._replace(nodes=nodes) if is_enough else None

    def to_groups(self, cluster: Cluster) -> list[Document]:
        """A selector stands for all of a partition, so that it stays short and takes in new nodes."""
        group: Document = {"resources": self.share.amounts, "exclusive": self.share.exclusive}
        group |= {"selector": {f"partition.{self.partition}": "true"}, "apart": "node"}
        group |= {"gpu_model": self.gpu_model} if self.gpu_model else {}
        groups = [group | {"nodes": self.required, "count": len(self.required)}] if self.required else []
        others = [name for name in self.nodes if name not in self.required]
        is_all = len(others) == sum(self.partition in node.partitions for node in cluster.nodes.values())
        if count := self.size - len(self.required):
            groups.append(group | {"count": count} | ({} if is_all else {"nodes": others}))
        return groups


def shapes(job: Job, details: dict[str, str], cluster: Cluster) -> list[Shape]:
    """Best first."""
    _check(job, details)
    required = tuple(sorted(text.hostlist(details.get("ReqNodeList", ""))))
    excluded, found = set(text.hostlist(details.get("ExcNodeList", ""))), list[Shape]()
    partitions = [name for name in job.partitions if cluster.partitions.get(name, {}).get("State") != "DOWN"]
    for partition in partitions:
        for suits in constraints(job.fields["Feature"]):
            nodes = [
                node
                for node in cluster.nodes.values()
                if partition in node.partitions and node.name not in excluded and suits(node.features)
            ]
            found += _in_partition(Request(job, details, cluster, partition), nodes, required)
    if not found:
        raise CannotHonourError(
            "no nodes of its partition have the cores, memory, cards and features that it asks for"
            if partitions
            else "its partition is down"
        )
    return found[:_MOST_ALTERNATIVES]


def _check(job: Job, details: dict[str, str]) -> None:
    unsupported = {
        "a heterogeneous job; submit one job that is large enough": job.fields["HetJobID"],
        "--gpus-per-socket; use --gpus-per-node": job.fields["tres-per-socket"],
        "--ntasks-per-gpu alone; add --gpus": "NtasksPerTRES" in details and not job.takes_gres,
        "--contiguous; name the nodes with -w": job.fields["Contiguous"] == "1",
        "--exclusive=user or =mcs; use --exclusive": job.fields["OverSubscribe"] in ("USER", "MCS", "TOPO"),
    }
    if what := next((what for what, is_asked in unsupported.items() if is_asked), None):
        raise CannotHonourError(f"Berth cannot place {what}")


def even_spread(details: dict[str, str], size: int, cpus: int) -> dict[str, int]:
    """The fields without which Slurm would fill a job's first node, past what is booked there."""
    if size == 1:
        return {}
    if not (_per_core(details, _THREADS) or _per_core(details, _TASKS)):
        return {"MinCPUsNode": cpus} if cpus else {}
    # Slurm leaves idle threads out of that minimum, so this says what --ntasks-per-node would.
    tasks = text.number(details[_TASKS]) or -(-text.number(details["NumTasks"]) // size)
    each = text.number(details.get("CPUs/Task", "")) or 1
    return {"TasksPerNode": tasks, "MinCPUsNode": tasks * each} if tasks > 1 else {}


def _per_core(details: dict[str, str], key: str) -> int:
    """The threads or the tasks that it allows on a core. Zero if it does not say."""
    return text.number(details.get(key, "").rpartition(":")[2])


def constraints(expression: str) -> list[Callable[[frozenset[str]], bool]]:
    """Tests of a node's features, one of which all the job's nodes must pass: `[a|b]` gives two."""
    if "*" in expression or expression.count("[") > 1:
        raise CannotHonourError("Berth cannot place a --constraint that counts nodes; use & and |")
    before, bracket, rest = expression.partition("[")
    inside, _, after = rest.partition("]")
    ways = [f"{before}({one}){after}" for one in inside.split("|")] if bracket else [expression]
    return [_test(re.findall(r"[&|,()]|[^&|,()]+", way)) for way in ways]


def _test(tokens: list[str]) -> Callable[[frozenset[str]], bool]:
    def holds(rest: Iterator[str], features: frozenset[str]) -> bool:
        """Slurm gives neither operator precedence, and reads from the left."""
        value, is_and = True, True
        for token in rest:
            if token == ")":
                break
            if token in ("&", ",", "|"):
                is_and = token != "|"
            else:
                operand = holds(rest, features) if token == "(" else token in features
                value = (value and operand) if is_and else (value or operand)
        return value

    return lambda features: holds(iter(tokens), features)


class Request:
    """A job's request, in one partition."""

    def __init__(self, job: Job, details: dict[str, str], cluster: Cluster, partition: str) -> None:
        self.job, self.details, self.cluster, self.partition = job, details, cluster, partition
        self.rules = cluster.partitions.get(partition, {})
        self.tasks = text.number(details["NumTasks"]) or 1
        self.tasks_per_node = text.number(details.get(_TASKS, ""))
        self.cpus_per_task = text.number(details.get("CPUs/Task", "")) or 1
        self.cpus = text.number(details["NumCPUs"])
        self.per = {scope: text.gres(job.fields[f"tres-per-{scope}"]) for scope in ("node", "task", "job")}
        self.gres = [entry for entries in self.per.values() for entry in entries]
        self.exclusive = (
            job.is_exclusive
            or self.rules.get("OverSubscribe") == "EXCLUSIVE"
            or cluster.setting("SelectType") == "select/linear"
        )

    def sizes(self, required: int, at_most: int) -> range:
        """Slurm gives `-N 1-4` as many nodes as it can, and a job with no `-N` as few."""
        least, _, most = self.details["NumNodes"].partition("-")
        at_most = min(at_most, text.number(self.rules.get("MaxNodes", "")) or at_most)
        at_least = max(required, 1, text.number(self.rules.get("MinNodes", "")))
        if most:
            return range(min(text.number(most), at_most), max(text.number(least), at_least) - 1, -1)
        if self.tasks_per_node:
            at_least = max(at_least, -(-self.tasks // self.tasks_per_node))
        pieces = max(self.tasks, at_least, *(entry.amount for entry in self.per["job"]))
        return range(at_least, min(pieces, at_most) + 1)

    def share(self, size: int, node: Node) -> Share:
        """The most that Slurm gives it on a node, once it is pinned to so many."""
        tasks = self.tasks_per_node or -(-self.tasks // size)
        amounts: dict[str, int] = defaultdict(int)
        for scope, entries in self.per.items():
            for entry in entries:
                amount = {"node": entry.amount, "task": entry.amount * tasks, "job": -(-entry.amount // size)}
                amounts[entry.resource] = max(amounts[entry.resource], amount[scope])
        cards = sum(amounts[name] for name in {entry.resource for entry in self.gres if entry.name == "gpu"})
        cpus = max(
            min(tasks * self.cpus_per_task, self.cpus),
            -(-self.cpus // size),
            text.number(self.details.get("MinCPUsNode", "")),
            cards * self._per_card("cpus-per-tres", "DefCpuPerGPU"),
        )
        # It takes whole cores, even if it leaves threads idle, as with `--hint=nomultithread`.
        threads = min(_per_core(self.details, _THREADS) or node.threads, node.threads)
        cores = -(-cpus // threads)
        if per_core := _per_core(self.details, _TASKS):
            cores = max(cores, -(-tasks // per_core) * -(-per_core * self.cpus_per_task // threads))
        amounts["cpu"], amounts["memory"] = cores * node.threads, self._memory(cores * threads, cards, node)
        return Share({name: amount for name, amount in amounts.items() if amount}, (), self.exclusive)

    def _memory(self, cpus: int, cards: int, node: Node) -> int:
        if cards and (per_card := self._per_card("mem-per-tres", "DefMemPerGPU")):
            return cards * per_card << 20
        if "MinMemoryCPU" in self.details:
            return cpus * text.mebibytes(self.details["MinMemoryCPU"]) << 20
        whole = node.capacity["memory"] if "memory" in self.cluster.setting("SelectTypeParameters") else 0
        return text.mebibytes(self.details.get("MinMemoryNode", "")) << 20 or whole

    def _per_card(self, field: str, default: str) -> int:
        if asked := text.gres(self.job.fields[field]):
            return asked[0].amount
        defaults = f"{self.rules.get('JobDefaults', '')},{self.cluster.settings.get('JobDefaults', '')}"
        return text.number(text.pairs(defaults.replace(",", " ")).get(default, ""))

    @property
    def gpu_model(self) -> str | None:
        types = {entry.type for entry in self.gres if entry.resource == "gpu" and entry.type}
        if len(types) > 1:
            raise CannotHonourError("Berth cannot place cards of two types in one job")
        return types.pop() if types else None


def _in_partition(request: Request, nodes: list[Node], required: tuple[str, ...]) -> Iterator[Shape]:
    model, found = request.gpu_model, 0
    alike: dict[object, list[Node]] = defaultdict(list)
    for node in nodes:
        if all(any(one[:2] == entry[:2] for one in node.gres) for entry in request.gres if entry.type):
            alike[node.threads, *node.capacity.items()].append(node)
    sizes = request.sizes(len(required), len(nodes))
    for size in sizes:
        # Beyond the fewest that serve, only sizes at which the tasks divide evenly waste nothing.
        if found and (request.tasks % size or size > request.tasks) and sizes.step > 0:
            continue
        for share, names in _shares(request, size, list(alike.values()), required):
            found += 1
            yield Shape(size, share, model, names, required, request.partition)
        if found >= _MOST_ALTERNATIVES:
            return


def _shares(
    request: Request, size: int, alike: list[list[Node]], required: tuple[str, ...]
) -> Iterator[tuple[Share, tuple[str, ...]]]:
    """A share differs between nodes that differ in threads, and with `--mem=0`."""
    by_share: dict[tuple[tuple[str, int], ...], list[str]] = defaultdict(list)
    for nodes in alike:
        amounts = request.share(size, nodes[0]).amounts
        if all(amount <= nodes[0].capacity.get(name, 0) for name, amount in amounts.items()):
            by_share[tuple(amounts.items())] += (node.name for node in nodes)
    served = [
        (dict(key), names)
        for key, names in by_share.items()
        if len(names) >= size and set(required) <= set(names)
    ]
    names = [name for some in by_share.values() for name in some]
    if not served and len(names) >= size and set(required) <= set(names):  # only unlike nodes together
        yield Share({"cpu": min(dict(key)["cpu"] for key in by_share)}, (), True), tuple(names)
    for amounts, names in served:
        yield Share(amounts, (), request.exclusive), tuple(names)
