"""kube-scheduler's extender protocol. Its keys are capitalised, and unknown fields are normal in it."""

from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, AliasPath, BaseModel, ConfigDict, Field, model_validator
from typing_extensions import TypedDict

from app.api.schemas.descriptions import example
from app.api.schemas.fields import Name

_POD = {
    "metadata": {"namespace": "vision", "name": "train-0", "annotations": {"berth/membw-read": "20G"}},
    "spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "2", "memory": "4Gi"}}}]},
}
_VICTIMS = {"Pods": [{"UID": "9d2e"}], "NumPDBViolations": 0}


def _check_node(node: dict[str, Any]) -> dict[str, Any]:
    metadata = node.get("metadata")
    if not (isinstance(metadata, dict) and isinstance(metadata.get("name"), str)):
        raise ValueError("a node needs metadata.name")
    return node


_Node = Annotated[dict[str, Any], AfterValidator(_check_node)]


class _Tolerant(BaseModel):
    model_config = ConfigDict(extra="ignore", use_attribute_docstrings=True)


class ExtenderNodes(_Tolerant):
    """A Kubernetes NodeList."""

    model_config = example({"items": [{"metadata": {"name": "n1"}}]})

    items: Annotated[list[_Node], Field(fail_fast=True)] | None = None
    """Kubernetes Node objects, of which only the name is read."""


class ExtenderArgs(_Tolerant):
    """A pod, and the nodes that the scheduler has found for it."""

    model_config = example({"Pod": _POD, "NodeNames": ["n1", "n2"]})

    pod: dict[str, Any] = Field(alias="Pod")
    """A Kubernetes Pod object."""
    node_names: Annotated[list[str], Field(fail_fast=True)] | None = Field(None, alias="NodeNames")
    """The nodes, from a scheduler that has `nodeCacheCapable` set."""
    nodes: ExtenderNodes | None = Field(None, alias="Nodes")
    """The nodes, from one that has not."""

    @model_validator(mode="after")
    def _has_nodes(self) -> "ExtenderArgs":
        if self.node_names is None and self.nodes is None:
            raise ValueError("give NodeNames or Nodes")
        return self

    @property
    def node_objects(self) -> list[dict[str, Any]]:
        return (self.nodes and self.nodes.items) or []

    @property
    def names(self) -> list[str]:
        return self.node_names or [node["metadata"]["name"] for node in self.node_objects]


class ExtenderVictimReference(_Tolerant):
    """A pod that would be evicted."""

    model_config = example({"UID": "9d2e"})

    uid: str = Field(validation_alias=AliasChoices("UID", AliasPath("metadata", "uid")))
    """Its UID. A whole Pod object has it as `metadata.uid`."""


class ExtenderVictims(_Tolerant):
    """The pods that the scheduler would evict from one node."""

    model_config = example(_VICTIMS)

    pods: Annotated[list[ExtenderVictimReference], Field(fail_fast=True)] | None = Field(None, alias="Pods")
    """The victims."""
    budget_violations: int = Field(0, alias="NumPDBViolations")
    """How many disruption budgets their eviction would break."""

    @property
    def uids(self) -> list[str]:
        return [pod.uid for pod in self.pods or ()]


class ExtenderPreemptionArgs(_Tolerant):
    """A pod that fits nowhere, and the evictions by which the scheduler could make room for it."""

    model_config = example({"Pod": _POD, "NodeNameToMetaVictims": {"n1": _VICTIMS}, "NodeNameToVictims": {}})

    pod: dict[str, Any] = Field(alias="Pod")
    """A Kubernetes Pod object."""
    by_uid: dict[str, ExtenderVictims] | None = Field(None, alias="NodeNameToMetaVictims")
    """Each node's victims, from a scheduler that has `nodeCacheCapable` set."""
    as_objects: dict[str, ExtenderVictims] | None = Field(None, alias="NodeNameToVictims")
    """Each node's victims as Pod objects, from one that has not."""

    @property
    def victims(self) -> dict[str, ExtenderVictims]:
        """The mildest first. The scheduler takes a node without victims for an error."""
        offered = [each for each in (self.by_uid or self.as_objects or {}).items() if each[1].pods]
        return dict(sorted(offered, key=lambda each: (each[1].budget_violations, len(each[1].uids))))


class ExtenderBindingArgs(_Tolerant):
    """A pod, and the node that the scheduler has chosen for it."""

    model_config = example({"PodName": "train-0", "PodNamespace": "vision", "PodUID": "6f1c", "Node": "n1"})

    name: Name = Field(alias="PodName")
    """The pod's name."""
    namespace: Name = Field(alias="PodNamespace")
    """The pod's namespace."""
    uid: Name = Field(alias="PodUID")
    """The pod's UID, by which its hold is kept."""
    node: Name = Field(alias="Node")
    """The node's name."""


class ExtenderFilterResult(TypedDict):
    """The nodes that pass, in the form in which they were sent, and why the others do not."""

    NodeNames: list[str] | None
    """The names of those that pass, if names were sent."""
    Nodes: dict[str, Any] | None
    """Those that pass as `items`, if objects were sent."""
    FailedNodes: dict[str, str]
    """Node to reason, where the end of a booking could help."""
    FailedAndUnresolvableNodes: dict[str, str]
    """Node to reason, where it could not."""
    Error: str
    """What kept Berth from judging the pod; otherwise empty."""


class ExtenderHostPriority(TypedDict):
    """How well a node suits the pod, by the pool's strategy."""

    Host: str
    """The node's name."""
    Score: int
    """From 10 for the best down to 1; 0 where the pod cannot go."""


class ExtenderApprovedVictims(TypedDict):
    """The pods that may be evicted from one node."""

    Pods: list[dict[str, str]]
    """The victims that were proposed, each as its `UID`."""
    NumPDBViolations: int
    """As it was sent."""


class ExtenderPreemptionResult(TypedDict):
    """The proposed evictions after which Berth would take the pod."""

    NodeNameToMetaVictims: dict[str, ExtenderApprovedVictims]
    """Node to victims; empty if nobody should be evicted."""


class ExtenderBindingResult(TypedDict):
    """Whether the pod was booked and bound."""

    Error: str
    """Why it was not; empty if it was."""
