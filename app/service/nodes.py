"""Registering, changing and removing nodes, and hearing from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from msgspec.structs import replace

from app.engine.caller import Caller
from app.engine.transaction import Transaction
from app.engine.writer import Writer
from app.errors import IdentityConflictError, InUseError, InvalidRequestError, NotFoundError, quoted
from app.ledger.amounts import GPU, Amounts, check_capacity
from app.ledger.cards import check_cards
from app.ledger.model import NodeSpec, NodeState, Taint
from app.ledger.times import MINUTE
from app.records.cluster import CardOverride, Node, Overrides
from app.records.reservations import Reservation
from app.service import agents, cards, pools, relocation

_AGENTS = "Node {} was left as it was: it belongs to its agent."


@dataclass
class Report(relocation.Fates):
    """What a change did to each node, and to the bookings on them."""

    created: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    drained: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each node that was named was left as it was."""


class Patch(TypedDict, total=False):
    """A key that is absent keeps its value, and None clears it."""

    state: NodeState | None
    labels: dict[str, str | None] | None
    capacity: Amounts | None
    """Zero removes a resource."""
    taints: tuple[Taint, ...] | None
    cards: Sequence[CardOverride] | None


def get(tx: Transaction, name: str) -> Node:
    if name not in tx.state.nodes:
        raise NotFoundError(f"There is no node {quoted(name)}; register it with PUT /v1/nodes/{{name}}.")
    tx.caller.check_reaches(tx.state.nodes[name].pool)
    return tx.state.nodes[name]


def register(
    tx: Transaction, specs: Sequence[NodeSpec], *, reset: bool = False, agent_key: str | None = None
) -> Report:
    """Declare nodes. Their states stay, and so does what an operator set, unless `reset`."""
    nodes = []
    for spec in specs:
        old = tx.state.nodes.get(spec.name)
        if old:
            agents.claimed(tx, old, agent_key)  # refused before anything else is said of it
        node = _declared(tx, replace(spec, state=old.declared.state) if old and not reset else spec)
        is_another = old is not None and old.declared.machine_id not in (None, node.declared.machine_id)
        if reset or (is_another and tx.caller.role == "admin"):
            node = replace(node, agent=None, former_agent=None)
        node = agents.claimed(tx, node, agent_key)
        nodes.append(replace(node, overrides=Overrides()) if reset else node)
    return _store(tx, nodes)


def take_inventory(
    tx: Transaction, specs: Sequence[NodeSpec], pool: str, prefix: str, drain_missing: bool
) -> Report:
    """Declare an inventory's nodes. Those of the pool that have the prefix but are not in it are missing.

    A booked node that is now another machine is skipped, so that it does not keep the others out. So is a
    node that has an agent.
    """
    tx.pool(pool)
    listed: dict[str, Node] = {}
    skipped: dict[str, str] = {}
    for spec in specs:
        spec = replace(spec, name=prefix + spec.name)
        if old := tx.state.nodes.get(spec.name):
            if old.agent is not None:
                skipped[spec.name] = _AGENTS.format(quoted(spec.name))
                continue
            if old.pool != spec.pool:
                detail = f"Node {quoted(spec.name)} is in pool {quoted(old.pool)}; import with a `prefix`."
                raise IdentityConflictError(detail, node=spec.name)
            spec = replace(cards.imported(spec, old), heartbeat_timeout_ms=old.declared.heartbeat_timeout_ms)
        try:
            listed[spec.name] = _declared(tx, spec)
        except IdentityConflictError:
            if len(skipped) + 1 == len(specs):  # nothing is left to import
                raise
            skipped[spec.name] = (
                f"Node {quoted(spec.name)} was left as it was: it is another machine, and the old one has "
                "bookings. Import it again when they have ended."
            )
    absent = tx.pool(pool).ledger.fleet.columns.keys() - listed.keys() - skipped.keys()
    missing = sorted(name for name in absent if name.startswith(prefix))
    if drain_missing:
        skipped |= {name: _AGENTS.format(quoted(name)) for name in missing if tx.state.nodes[name].agent}
    drained = [
        replace(node, declared=replace(node.declared, state="draining"))
        for node in map(tx.state.nodes.__getitem__, missing if drain_missing else ())
        if node.declared.state == "ready" and node.agent is None
    ]
    report = _store(tx, [*listed.values(), *drained])
    report.drained = [name for name in report.updated if name not in listed]
    report.missing, report.skipped = missing, skipped
    report.updated = [name for name in report.updated if name in listed]
    report.unchanged = [name for name in report.unchanged if name in listed]
    return report


def patch(tx: Transaction, nodes: Sequence[Node], change: Patch) -> Report:
    return _store(tx, [_patched(tx, node, change) for node in nodes])


def patch_many(tx: Transaction, nodes: Sequence[Node], change: Patch) -> Report:
    """As `patch`, but neither a drain nor the `ready` that ends it hides that a node is down."""
    state, changed = change.get("state"), []
    for node in nodes:
        overrides = node.overrides
        patched = _patched(tx, node, change)
        if state == "draining" and node.spec.state == "down":
            patched = _with_state(node, patched, overrides.state, drain_pending=True)
        elif state == "ready" and overrides.in_drain and (node.is_lost or node.declared.state == "down"):
            kept = None if overrides.state == "draining" else overrides.state
            patched = _with_state(node, patched, kept, drain_pending=False)
        elif state == "down":
            patched = _with_state(node, patched, "down", drain_pending=False)
        changed.append(patched)
    report = _store(tx, changed)
    for node in changed if state in ("draining", "ready") else ():
        if node.spec.state == "down":
            report.skipped[node.key] = f"Node {quoted(node.key)} is down, and stays down."
    return report


def put_all(tx: Transaction, nodes: Sequence[Node]) -> Report:
    """Nodes whose overrides were given whole."""
    for node in nodes:  # before a list is padded to this length
        _check_capacity(tx, node.key, {GPU: node.overrides.capacity.get(GPU, 0)})
    return _store(tx, nodes)


def _with_state(old: Node, new: Node, state: NodeState | None, *, drain_pending: bool) -> Node:
    """The new settings on the old node, which so stays silent if it was."""
    return replace(old, overrides=replace(new.overrides, state=state, drain_pending=drain_pending))


def heartbeat(tx: Transaction, node: Node, agent_key: str | None = None) -> None:
    heard = replace(agents.claimed(tx, node, agent_key), heard_ms=tx.uptime_ms, silent=False)
    if node.silent:
        _store(tx, [heard])
    elif node.declared.heartbeat_timeout_ms is not None or heard.agent != node.agent:
        tx.put(heard)


def advance(tx: Transaction, node: Node) -> None:
    """Take the step that is due."""
    if node.falls_silent_ms(tx.state.uptime) <= tx.at_ms:
        _store(tx, [replace(node, silent=True)])
    else:
        relocation.set_timers(tx, [node.key], None)
        relocation.react(tx, [node.key], is_resumed=True)


async def change(
    writer: Writer, caller: Caller, decide: Callable[[Transaction], Report], *, dry_run: bool = False
) -> Report:
    """Change nodes in one commit. If they carry many bookings, those then answer in turns.

    The nodes' timers are put off meanwhile, so that every answer is in the report.
    """
    timers_ms: dict[str, int] = {}

    def at_once(tx: Transaction) -> Report:
        with tx.trial(dry_run):
            report = decide(tx)
            timers_ms.clear()
            for name in report.updated + report.drained if report.to_relocate else ():
                if tx.state.nodes[name].relocates_at_ms:
                    timers_ms[name] = tx.now_ms + MINUTE
            relocation.set_timers(tx, timers_ms, tx.now_ms + MINUTE)
            return report

    def rehearse(tx: Transaction) -> Report:
        whole = decide(tx)
        while whole.to_relocate:
            whole.add(relocation.take_turn(tx, whole.to_relocate))
        whole.affected = report.affected  # a turn on the copy may end elsewhere than on the writer
        return whole

    def relocate_more(tx: Transaction) -> relocation.Fates:
        if not (fates := relocation.take_turn(tx, report.to_relocate)).to_relocate:
            # A timer that another change has set since must still ring.
            live = filter(None, map(tx.state.nodes.get, timers_ms))
            done = [node.key for node in live if node.relocates_at_ms == timers_ms[node.key]]
            relocation.set_timers(tx, done, None)
        return fates

    report = await writer.run(at_once, caller)
    if report.to_relocate and dry_run:
        return await writer.rehearse(rehearse, caller)
    while report.to_relocate:
        report.add(await writer.run(relocate_more, caller))
    return report


def delete(tx: Transaction, node: Node, *, force: bool) -> bool:
    """False if it has more bookings than a turn can end. It is then down, and this must be repeated."""
    if relocation.owners_on(tx, node.key):
        if not force:
            raise InUseError(f"Node {quoted(node.key)} has bookings; drain it, or end them with ?force=true.")
        tx.put(replace(node, overrides=replace(node.overrides, state="down")))  # so nothing moves onto it
        with tx.own_turn():
            is_clear = relocation.clear(tx, node.key)
        if not is_clear:
            relocation.set_timers(tx, [node.key], tx.now_ms + MINUTE)
            if node.spec.state != "down":
                tx.emit("node.down", node.key, None, pool=node.pool)
            return False
    tx.emit("node.deleted", node.key, None, pool=node.pool)
    tx.delete(node)
    return True


def _declared(tx: Transaction, spec: NodeSpec) -> Node:
    tx.pool(spec.pool)
    old = tx.state.nodes.get(spec.name)
    spec = cards.declared(spec, old)
    if old is None:
        return Node(tx.new_id(), spec, tx.uptime_ms)
    old = replace(old, is_placeholder=False)
    spec = replace(spec, machine_id=spec.machine_id or old.declared.machine_id)
    if old.declared.machine_id not in (None, spec.machine_id) and _is_promised(tx, spec.name):
        detail = f"Node {quoted(spec.name)} is another machine, which has bookings; use another name."
        raise IdentityConflictError(detail, node=spec.name)
    if spec.heartbeat_timeout_ms == old.declared.heartbeat_timeout_ms:
        return replace(old, declared=spec)
    return replace(old, declared=spec, watched_ms=tx.uptime_ms, silent=False)


def _is_promised(tx: Transaction, name: str) -> bool:
    """Whether a booking depends on the machine. A pod is bound to the name, and outlasts the machine."""
    bookings = map(tx.state.get, relocation.owners_on(tx, name))
    return any(not (isinstance(each, Reservation) and each.pod) for each in bookings if each)


def _patched(tx: Transaction, node: Node, change: Patch) -> Node:
    declared, overrides = node.declared, node.overrides
    if "state" in change:
        # "Ready" on a node that is declared ready only lifts a drain; an import may drain it again.
        state = None if change["state"] == declared.state == "ready" else change["state"]
        overrides = replace(overrides, state=state, drain_pending=overrides.in_drain and state == "down")
        if change["state"] == "ready" and node.silent:
            node = replace(node, silent=False, watched_ms=tx.uptime_ms)
    if "taints" in change:
        overrides = replace(overrides, taints=change["taints"] or ())
    if "labels" in change:
        labels = dict.fromkeys(node.spec.labels) if change["labels"] is None else change["labels"]
        merged = {
            k: v for k, v in (overrides.labels | labels).items() if v is not None or k in declared.labels
        }
        overrides = replace(overrides, labels=merged)
    if "capacity" in change:
        amounts = {} if change["capacity"] is None else overrides.capacity | change["capacity"]
        capacity = {name: units for name, units in amounts.items() if units or name in declared.capacity}
        overrides = replace(overrides, capacity=capacity)
        if GPU in capacity:  # before a list is padded to this length
            _check_capacity(tx, node.key, {GPU: capacity[GPU]})
    if "cards" in change:
        overrides = cards.patched(node, overrides, change["cards"])
    return replace(node, overrides=overrides)


def _store(tx: Transaction, nodes: Sequence[Node]) -> Report:
    """Put all the nodes in place, and only then move what they can no longer carry."""
    _check(tx, [node.spec for node in nodes])
    report = Report()
    for node in nodes:
        old = tx.state.nodes.get(node.key)
        if node != old:
            tx.put(node)
        if old is None:
            report.created.append(node.key)
            tx.emit("node.created", node.key, None, pool=node.pool)
        elif (node.spec, node.silent) == (old.spec, old.silent):
            report.unchanged.append(node.key)
        else:
            report.updated.append(node.key)
            change = "silent" if node.silent > old.silent else "updated"
            tx.emit(
                f"node.{change if node.spec.state == old.spec.state else node.spec.state}",
                node.key,
                None,
                pool=node.pool,
            )
            cards.announce(tx, old.spec, node.spec)
    report.add(relocation.react(tx, report.updated))
    return report


def _check(tx: Transaction, specs: Sequence[NodeSpec]) -> None:
    for spec in specs:
        old = tx.state.nodes.get(spec.name)
        if old and old.pool != spec.pool and relocation.owners_on(tx, spec.name):
            detail = f"Node {quoted(spec.name)} has bookings in pool {quoted(old.pool)}; drain it first."
            raise InUseError(detail, node=spec.name)
        if old is None or old.spec.capacity != spec.capacity:  # a lowered limit must not bar a drain
            _check_capacity(tx, spec.name, spec.capacity)
        try:
            check_cards(spec.cards or ())
        except ValueError as error:
            raise InvalidRequestError.at("gpus", f"node {quoted(spec.name)}: {error}") from None
    for pool in {spec.pool for spec in specs}:
        changed = [spec for spec in specs if spec.pool == pool]
        pools.check_resource_names(tx, pool, changed, tx.state.pools[pool].policy, "capacity")


def _check_capacity(tx: Transaction, name: str, capacity: Amounts) -> None:
    try:
        check_capacity(capacity, tx.limits.max_node_gpus)
    except ValueError as error:
        raise InvalidRequestError.at("capacity", f"node {quoted(name)}: {error}") from None
