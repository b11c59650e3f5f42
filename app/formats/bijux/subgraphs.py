"""Expanding a bijux graph's subgraph instances into plain nodes and edges."""

from collections.abc import Mapping
from functools import partial

import msgspec
from msgspec.structs import replace

from app.errors import MOST_FINDINGS, Finding, InvalidGraphError, InvalidRequestError, quoted
from app.formats.bijux.rules import VALID_ID
from app.formats.bijux.schema import Edge, Graph, Instance, Node, Port, Reference, map_references, typed_input
from app.graph.validation import check_size
from app.settings import Limits

_LOC = "subgraph_instances"


def expand(graph: Graph, limits: Limits) -> Graph:
    """The graph without subgraphs. Its size is worked out, and may be refused, before anything is copied."""
    nodes, edges = _size(graph)
    check_size(limits, tasks=nodes, edges=edges)
    expansion = _Expansion(limits)
    flat, _ = expansion.flatten(graph)
    if expansion.findings:
        raise InvalidGraphError(list(expansion.findings))
    return flat


def _size(graph: Graph) -> tuple[int, int]:
    sizes = {name: _size(subgraph.graph) for name, subgraph in graph.subgraphs.items()}
    used = [sizes.get(instance.subgraph, (0, 0)) for instance in graph.subgraph_instances]
    return len(graph.nodes) + sum(size[0] for size in used), len(graph.edges) + sum(size[1] for size in used)


class _Definition(msgspec.Struct):
    """A subgraph, itself expanded, ready to be copied."""

    graph: Graph
    exports: dict[str, Port]
    defaults: dict[str, object]
    size_bytes: int


class _Expansion:
    def __init__(self, limits: Limits) -> None:
        self.findings: dict[Finding, None] = {}
        self._most_bytes = 2 * limits.max_body_bytes  # copies spell out the defaults that a file leaves out
        self._copied_bytes = 0

    def flatten(self, graph: Graph) -> tuple[Graph, dict[str, _Definition]]:
        """The flat graph, and the definition behind each instance."""
        instances = self._instances(graph)
        if not instances:
            return replace(graph, subgraphs={}, subgraph_instances=[]), {}
        used = dict.fromkeys(instance.subgraph for instance in instances)
        by_name = {name: self._define(graph, name) for name in used}
        definitions = {instance.id: by_name[instance.subgraph] for instance in instances}

        def repoint(reference: Reference) -> object:
            output = reference.node_output
            return reference.written(self._exported(output.port, definitions) if output else None)

        nodes = [replace(node, params=map_references(node.params, repoint, node.id)) for node in graph.nodes]
        edges = []
        for edge in graph.edges:
            if edge.to.node_id in definitions:
                self._fault(
                    f"E1038: an edge leads into the instance {quoted(edge.to.node_id)}; use a binding"
                )
            edges.append(replace(edge, source=self._exported(edge.source, definitions)))
        for instance in instances:
            definition = definitions[instance.id]
            self._charge(definition.size_bytes)
            bindings = {
                name: map_references(value, repoint, instance.id)
                for name, value in instance.input_bindings.items()
            }
            rebind = partial(self._rebind, instance.id, self._inputs(instance, definition, bindings))
            for node in definition.graph.nodes:
                params = map_references(node.params, rebind, node.id)
                nodes.append(self._copy_node(instance.id, replace(node, params=params)))
            edges += [self._copy_edge(instance.id, edge) for edge in definition.graph.edges]
        return replace(graph, subgraphs={}, subgraph_instances=[], nodes=nodes, edges=edges), definitions

    def _instances(self, graph: Graph) -> list[Instance]:
        taken = {node.id for node in graph.nodes}
        sound = []
        for instance in graph.subgraph_instances:
            subject = f"E1036: instance {quoted(instance.id)}"
            if not VALID_ID.fullmatch(instance.id):
                self._fault(f"{subject} needs an id of letters, digits, _ and -")
            elif instance.id in taken:
                self._fault(f"{subject} has the id of another instance or of a node")
            elif instance.subgraph not in graph.subgraphs:
                self._fault(f"{subject} names the subgraph {quoted(instance.subgraph)}, which is not defined")
            else:
                sound.append(instance)
            taken.add(instance.id)
        return sound

    def _define(self, parent: Graph, name: str) -> _Definition:
        subgraph = parent.subgraphs[name]
        graph, inner = self.flatten(subgraph.graph)
        exports = {export: self._exported(output.port, inner) for export, output in subgraph.outputs.items()}
        outputs = {Port(node.id, output.name) for node in graph.nodes for output in node.outputs}
        for export, port in exports.items():
            if port not in outputs:
                self._fault(f"E1037: subgraph {quoted(name)} exports {quoted(export)}, which no node outputs")
        defaults = {
            key: typed.default if (typed := typed_input(declaration)) else declaration
            for key, declaration in graph.inputs.items()
        }
        size_bytes = len(msgspec.json.encode((graph.nodes, graph.edges, graph.inputs)))
        return _Definition(graph, exports, defaults, size_bytes)

    def _exported(self, port: Port, definitions: Mapping[str, _Definition]) -> Port:
        """The real output behind a port that may be an instance's."""
        if port.node_id not in definitions:
            return port
        if inner := definitions[port.node_id].exports.get(port.port):
            return self._inside(port.node_id, inner)
        self._fault(f"E1037: instance {quoted(port.node_id)} exports no output {quoted(port.port)}")
        return port

    def _inputs(
        self, instance: Instance, definition: _Definition, bindings: dict[str, object]
    ) -> dict[str, object]:
        subject = f"E1037: instance {quoted(instance.id)}"
        for name in sorted(bindings.keys() - definition.defaults.keys()):
            self._fault(f"{subject} binds {quoted(name)}, which is no input of its subgraph")
        for name, declaration in definition.graph.inputs.items():
            required = isinstance(declaration, dict) and declaration.get("required")
            if required and name not in bindings and definition.defaults[name] is None:
                self._fault(f"{subject} must bind the input {quoted(name)}")
        return {name: value for name, value in definition.defaults.items() if value is not None} | bindings

    def _rebind(self, instance: str, inputs: Mapping[str, object], reference: Reference) -> object:
        name, output = reference.graph_input, reference.node_output
        if name is None:
            return reference.written(self._inside(instance, output.port) if output else None)
        if name not in inputs:
            self._fault(f"E1037: instance {quoted(instance)} must bind the input {quoted(name)}")
        self._charge(len(msgspec.json.encode(inputs.get(name))))
        return inputs.get(name)

    def _copy_node(self, instance: str, node: Node) -> Node:
        self._charge(len(instance) * len(node.outputs))
        return replace(
            node,
            id=self._prefixed(instance, node.id),
            group=node.group and self._prefixed(instance, node.group),
            outputs=[replace(output, path=f"subgraphs/{instance}/{output.path}") for output in node.outputs],
        )

    def _copy_edge(self, instance: str, edge: Edge) -> Edge:
        return replace(
            edge,
            id=edge.id and self._prefixed(instance, edge.id),
            source=self._inside(instance, edge.source),
            to=self._inside(instance, edge.to),
        )

    def _inside(self, instance: str, port: Port) -> Port:
        self._charge(len(port.node_id) + len(port.port))
        return Port(self._prefixed(instance, port.node_id), port.port)

    def _prefixed(self, instance: str, name: str) -> str:
        self._charge(len(instance))
        return f"{instance}__{name}"

    def _charge(self, size_bytes: int) -> None:
        self._copied_bytes += size_bytes
        if self._copied_bytes > self._most_bytes:
            raise InvalidRequestError.at(
                _LOC, f"the subgraphs expand to more than {self._most_bytes:,} bytes"
            )

    def _fault(self, message: str) -> None:
        self.findings[Finding(_LOC, message)] = None
        if len(self.findings) >= MOST_FINDINGS:
            raise InvalidGraphError(list(self.findings))
