"""bijux's canonical form (`bijux-dag-canonical/v1`), whose SHA-256 is the graph's id."""

import hashlib
import json
import unicodedata
from functools import cache, partial
from operator import attrgetter
from typing import Any, get_args

import msgspec
from msgspec.structs import astuple, replace

from app.formats.bijux.schema import (
    SPEC,
    Branch,
    Edge,
    EdgeKind,
    Effect,
    Graph,
    Node,
    Part,
    Port,
    Reference,
    Resources,
    TypedInput,
    map_references,
    typed_input,
)

_nfc = partial(unicodedata.normalize, "NFC")
_EFFECTS = get_args(Effect)
_EDGE_KINDS = get_args(EdgeKind)
_JSON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "path": (str,),
    "enum": (str,),
    "integer": (int,),
    "float": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}


def normalized(graph: Graph) -> Graph:
    """One spelling of each name and value. Nodes, edges and tags keep their order, which findings cite."""
    return replace(
        graph,
        spec=SPEC,
        inputs=_inputs(graph.inputs),
        nodes=[_node(node) for node in graph.nodes],
        edges=[_edge(edge) for edge in graph.edges],
    )


def graph_id(graph: Graph) -> str:
    """The id of an expanded, normalized graph."""
    nodes = [replace(node, tags=sorted(node.tags)) for node in sorted(graph.nodes, key=attrgetter("id"))]
    ordered = replace(graph, nodes=nodes, edges=sorted(graph.edges, key=_edge_order))
    # The same bytes as json.dumps(indent=2), which would take the slow path in Python.
    compact = json.dumps(ordered, ensure_ascii=False, separators=(",", ":"), default=_written)
    return hashlib.sha256(msgspec.json.format(compact.encode(), indent=2)).hexdigest()


def _written(part: Part) -> dict[str, object]:
    fields = dict(zip(part.__struct_encode_fields__, astuple(part), strict=True))
    for name, default in _unwritten(type(part)):
        if fields[name] == default:
            del fields[name]
    return fields


@cache
def _unwritten(kind: type[Part]) -> list[tuple[str, object]]:
    some = (field for field in msgspec.structs.fields(kind) if field.name in kind.unwritten)
    return [
        (one.name, one.default_factory() if one.default is msgspec.NODEFAULT else one.default) for one in some
    ]


def _edge_order(edge: Edge) -> tuple[object, ...]:
    ends = (edge.source.node_id, edge.source.port, edge.to.node_id, edge.to.port)
    # A valid graph has one edge an input, so the id and the decision never break a tie.
    return (_EDGE_KINDS.index(edge.kind), *ends)


def _node(node: Node) -> Node:
    outputs = [
        replace(output, name=_nfc(output.name), path=_nfc(output.path).replace("\\", "/"))
        for output in node.outputs
    ]
    return replace(
        node,
        id=_nfc(node.id),
        inputs=sorted(map(_nfc, node.inputs)),
        outputs=sorted(outputs, key=attrgetter("name")),
        params=map_references(node.params, _reference, node.id),
        resources=node.resources and _resources(node.resources),
        tags=list(map(_nfc, node.tags)),
        effects=sorted(node.effects, key=_EFFECTS.index),
        env_allowlist=sorted(map(_nfc, node.env_allowlist)),
        group=node.group and _nfc(node.group),
        branch=node.branch and _branch(node.branch),
    )


def _reference(reference: Reference) -> object:
    return reference.written(reference.node_output.port if reference.node_output else None)


def _resources(resources: Resources) -> Resources | None:
    if resources == Resources(0, 0):
        return None
    named = sorted((_nfc(name), amount) for name, amount in resources.named_resources.items())
    return replace(resources, named_resources=dict(named))


def _branch(branch: Branch) -> Branch:
    return Branch(
        decisions=sorted(map(_nfc, branch.decisions)),
        default_decision=branch.default_decision and _nfc(branch.default_decision),
        decision_output=_nfc(branch.decision_output),
    )


def _edge(edge: Edge) -> Edge:
    return Edge(
        id=edge.id and _nfc(edge.id),
        kind=edge.kind,
        decision=edge.decision and _nfc(edge.decision),
        source=Port(_nfc(edge.source.node_id), _nfc(edge.source.port)),
        to=Port(_nfc(edge.to.node_id), _nfc(edge.to.port)),
    )


def _inputs(declarations: dict[str, Any]) -> dict[str, object]:
    return {name: _input(declarations[name]) for name in sorted(declarations)}


def _input(declaration: object) -> object:
    typed = typed_input(declaration)
    if typed is None:
        return _sorted_keys(declaration)
    says_more = typed.required or typed.type in ("path", "enum") or typed.properties is not None
    return _sorted_keys(typed.default) if not says_more and _fits(typed, typed.default) else _in_full(typed)


def _in_full(typed: TypedInput) -> dict[str, object]:
    fields = {
        "type": typed.type,
        "values": typed.values,
        "items": typed.items and _in_full(typed.items),
        "properties": typed.properties and _inputs(typed.properties),
        "required": typed.required or None,
        "default": _sorted_keys(typed.default),
    }
    return {name: value for name, value in fields.items() if value is not None}


def _fits(typed: TypedInput, value: Any) -> bool:
    if type(value) not in _JSON_TYPES[typed.type]:
        return False
    return typed.type != "array" or typed.items is None or all(_fits(typed.items, item) for item in value)


def _sorted_keys(value: object) -> object:
    return msgspec.to_builtins(value, order="sorted")
