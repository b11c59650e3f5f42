"""Those of bijux's validation rules that bear on admission. Each finding quotes bijux's own code."""

import re
from collections import Counter
from collections.abc import Iterator

from app.errors import Finding, quoted
from app.formats.bijux.schema import Graph, Port
from app.graph.validation import describe_cycle, find_cycles

VALID_ID = re.compile(r"[A-Za-z0-9_-]+")


def faults(graph: Graph) -> Iterator[Finding]:
    """Everything that is wrong with an expanded graph."""
    yield from _cycles(graph)
    yield from _of_nodes(graph)
    yield from _of_edges(graph)


def _cycles(graph: Graph) -> Iterator[Finding]:
    positions = {node.id: position for position, node in enumerate(graph.nodes)}
    needs: list[list[int]] = [[] for _ in graph.nodes]
    for edge in graph.edges:
        if edge.source.node_id in positions and edge.to.node_id in positions:
            needs[positions[edge.to.node_id]].append(positions[edge.source.node_id])
    for cycle in find_cycles(needs):
        yield Finding("edges", f"E1004: {describe_cycle([graph.nodes[position].id for position in cycle])}")


def _of_nodes(graph: Graph) -> Iterator[Finding]:
    fed = {edge.to for edge in graph.edges}
    ids: set[str] = set()
    paths: set[str] = set()
    for position, node in enumerate(graph.nodes):
        loc, subject = f"nodes.{position}", f"node {quoted(node.id)}"
        if node.id in ids:
            yield Finding(f"{loc}.id", f"E1001: {subject} is repeated; rename one")
        ids.add(node.id)
        if not VALID_ID.fullmatch(node.id):
            yield Finding(f"{loc}.id", f"E1007: {subject} needs an id of letters, digits, _ and -")
        if node.dynamic or node.semantic_kind == "dynamic":
            yield Finding(
                loc, f"{subject} is dynamic: it takes its shape at run time, so it cannot be planned"
            )
        for port in node.inputs:
            if Port(node.id, port) not in fed:
                yield Finding(f"{loc}.inputs", f"E1005: no edge leads into input {quoted(port)} of {subject}")
        names: set[str] = set()
        for output in node.outputs:
            if output.name in names:
                yield Finding(f"{loc}.outputs", f"E1008: {subject} repeats the output {quoted(output.name)}")
            if output.path in paths:
                yield Finding(f"{loc}.outputs", f"E1008: {subject} repeats the path {quoted(output.path)}")
            names.add(output.name)
            paths.add(output.path)


def _of_edges(graph: Graph) -> Iterator[Finding]:
    ids = {node.id for node in graph.nodes}
    outputs = {Port(node.id, output.name) for node in graph.nodes for output in node.outputs}
    inputs = {Port(node.id, port) for node in graph.nodes for port in node.inputs}
    arrivals: Counter[Port] = Counter()
    for position, edge in enumerate(graph.edges):
        for side, end, ports, role in (
            ("from", edge.source, outputs, "output"),
            ("to", edge.to, inputs, "input"),
        ):
            if end not in ports:
                loc, node = f"edges.{position}.{side}", quoted(end.node_id)
                if end.node_id in ids:
                    yield Finding(loc, f"E1003: node {node} has no {role} {quoted(end.port)}")
                else:
                    yield Finding(loc, f"E1002: an edge names {node}, which is no node")
        arrivals[edge.to] += 1
        if arrivals[edge.to] == 2:
            yield Finding(
                f"edges.{position}",
                f"E1008: input {quoted(edge.to.port)} of node {quoted(edge.to.node_id)} has several edges",
            )
