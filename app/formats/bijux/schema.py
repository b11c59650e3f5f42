"""The structures of a bijux graph. Fields stand in the order in which its canonical JSON writes them."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, field

from app.formats.documents import shaped

SPEC = "bijux-dag/v0.1"
WHAT = "a bijux graph"

U32 = Annotated[int, Meta(ge=0, lt=2**32)]
Milliseconds = Annotated[int, Meta(ge=0)]
Effect = Literal["filesystem", "network", "env", "clock"]
EdgeKind = Literal["data", "control", "conditional"]


class Part(Struct, frozen=True, forbid_unknown_fields=True):
    unwritten: ClassVar[tuple[str, ...]] = ()
    """The fields that canonical JSON leaves out while they have their defaults."""


class Resources(Part, frozen=True):
    cpu: U32
    mem_mb: U32
    gpu_devices: U32 = 0
    named_resources: dict[str, U32] = {}
    unwritten = ("named_resources",)


class RetryPolicy(Part, frozen=True):
    max_attempts: U32
    backoff_ms: Milliseconds


class Output(Part, frozen=True):
    name: str
    path: str
    kind: Literal["file", "directory", "value", "table", "log", "binary", "bundle"] = "file"
    required: bool = True
    media_type: str | None = None
    promotable: bool = False
    unwritten = ("kind", "required", "media_type", "promotable")

    def __post_init__(self) -> None:
        if ".." in self.path or self.path.startswith(("/", "\\")):
            raise ValueError("an output's path must be relative and hold no `..`")


class Cache(Part, frozen=True):
    enabled: bool = True
    reason: str | None = None
    unwritten = ("reason",)


class Container(Part, frozen=True, kw_only=True):
    image: str
    argv: list[str]
    env_allowlist: list[str] = []
    workdir: str | None = None
    engine: str


class Branch(Part, frozen=True, kw_only=True):
    decisions: list[str]
    default_decision: str | None = None
    decision_output: str
    unwritten = ("default_decision",)


class Dynamic(Part, frozen=True):
    expansion_output: str | None = None


class Node(Part, frozen=True):
    id: str
    kind: str
    semantic_kind: Literal["task", "branch", "barrier", "map", "reduce", "dynamic"] = "task"
    inputs: list[str] = []
    outputs: list[Output] = []
    params: Any = None
    container: Container | None = None
    timeout_ms: Milliseconds | None = None
    resources: Resources | None = None
    tags: list[str] = []
    retry: RetryPolicy = RetryPolicy(0, 0)
    cache: Cache = Cache()
    effects: list[Effect] = []
    env_allowlist: list[str] = []
    group: str | None = None
    trigger_rule: Literal["all_success", "any_success", "all_done", "none_failed"] = "all_success"
    branch: Branch | None = None
    dynamic: Dynamic | None = None
    unwritten = ("semantic_kind", "cache", "trigger_rule", "branch", "dynamic")


class Port(Part, frozen=True):
    node_id: str
    port: str


class Edge(Part, frozen=True, kw_only=True):
    id: str | None = None
    kind: EdgeKind = "data"
    decision: str | None = None
    source: Port = field(name="from")
    to: Port
    unwritten = ("id", "kind", "decision")


class NodeOutput(Part, frozen=True):
    node_id: str
    output_name: str | None = None
    path: str | None = None
    """An older name of `output_name`."""

    def __post_init__(self) -> None:
        if (self.output_name is None) == (self.path is None):
            raise ValueError("give one `output_name`")

    @property
    def port(self) -> Port:
        return Port(self.node_id, self.output_name or self.path or "")


class PathVariable(Part, frozen=True):
    name: str
    relative_path: str | None = None


class Reference(Part, frozen=True):
    graph_input: str | None = None
    node_output: NodeOutput | None = None
    path_var: str | PathVariable | None = None

    def written(self, output: Port | None) -> dict[str, object]:
        """As canonical JSON has it, pointing at `output`."""
        path_var: object = self.path_var
        if isinstance(path_var, PathVariable):
            path_var = {"name": path_var.name, "relative_path": path_var.relative_path}
        node_output = output and {"node_id": output.node_id, "output_name": output.port}
        return {"graph_input": self.graph_input, "node_output": node_output, "path_var": path_var}


class TypedInput(Part, frozen=True):
    type: Literal["string", "integer", "float", "boolean", "path", "enum", "array", "object"]
    values: list[Any] | None = None
    items: "TypedInput | None" = None
    properties: dict[str, Any] | None = None
    required: bool = False
    default: Any = None


class Metadata(Part, frozen=True):
    name: str
    description: str | None = None
    owners: list[str] = []
    tags: list[str] = []


class Subgraph(Part, frozen=True):
    graph: "Graph"
    outputs: dict[str, NodeOutput] = {}


class Instance(Part, frozen=True):
    id: str
    subgraph: str
    input_bindings: dict[str, Any] = {}


class Graph(Part, frozen=True, kw_only=True):
    spec: str
    meta: Metadata | None = None
    inputs: dict[str, Any] = {}
    nondeterminism_allowed: bool = False
    subgraphs: dict[str, Subgraph] = {}
    subgraph_instances: list[Instance] = []
    nodes: list[Node]
    edges: list[Edge]
    unwritten = ("subgraphs", "subgraph_instances")

    def __post_init__(self) -> None:
        if self.spec not in (SPEC, "0.1", "v0.1", "v1"):
            raise ValueError(f"`spec` must be {SPEC}")


class Defaults(Part, frozen=True):
    retry: RetryPolicy | None = None
    resources: Resources | None = None


class Contract(Part, frozen=True):
    """The wrapper. Only its graph and its defaults are planned."""

    graph: Graph
    defaults: Defaults | None = None
    dag_id: str | None = None
    dag_version_id: Any = None
    namespace: Any = None
    owners: Any = None
    labels: Any = None
    annotations: Any = None
    environment_tags: Any = None
    execution_policy: Any = None
    node_groups: Any = None


_REFERENCE_KEYS = frozenset(Reference.__struct_fields__)


def map_references(params: object, rewrite: Callable[[Reference], object], owner: str) -> object:
    """A copy of `params` with its keys sorted and each reference rewritten."""
    if isinstance(params, list):
        return [map_references(item, rewrite, owner) for item in params]
    if not isinstance(params, dict):
        return params
    if params and params.keys() <= _REFERENCE_KEYS:
        return rewrite(shaped(params, Reference, f"a reference, in the params of {owner[:120]!r}"))
    return {key: map_references(params[key], rewrite, owner) for key in sorted(params)}


def typed_input(declaration: object) -> TypedInput | None:
    """None for an input that is declared by a bare default."""
    if declaration is None or (isinstance(declaration, dict) and "type" in declaration):
        return shaped(declaration, TypedInput, "a graph input", loc="inputs")
    return None
