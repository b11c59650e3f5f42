"""The parts of Argo's resources that bear on a plan. `fields` accounts for the others."""

from typing import Annotated, Any

from msgspec import Meta, Struct

WHAT = "an Argo workflow"

Name = Annotated[str, Meta(min_length=1, max_length=253)]
Scalar = str | int | float
"""Argo takes a number or its text in most places, since only text can hold a `{{parameter}}`."""
Document = dict[str, Any]
"""A part as it was written. It takes its shape after merging, which must tell unstated from empty."""


class Part(Struct, frozen=True, rename="camel"):
    pass


class Parameter(Part, frozen=True):
    name: str
    value: Any = None
    default: Any = None
    value_from: Any = None


class Parameters(Part, frozen=True):
    parameters: list[Parameter] = []


class Metadata(Part, frozen=True):
    name: str = ""
    generate_name: str = ""
    annotations: dict[str, Any] = {}


class Container(Part, frozen=True):
    name: str = ""
    resources: dict[str, Any] = {}
    restart_policy: str = ""


class ContainerSet(Part, frozen=True):
    containers: list[Container] = []
    retry_strategy: Any = None


class Toleration(Part, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: Scalar | bool = ""
    effect: str = ""


class Requirement(Part, frozen=True):
    key: str
    operator: str
    values: list[Scalar | bool] = []


class Term(Part, frozen=True):
    match_expressions: list[Requirement] = []
    match_fields: list[Requirement] = []


class Terms(Part, frozen=True):
    node_selector_terms: list[Term] = []


class NodeAffinity(Part, frozen=True):
    required_during_scheduling_ignored_during_execution: Terms = Terms()
    preferred_during_scheduling_ignored_during_execution: Any = None


class Affinity(Part, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: Any = None
    pod_anti_affinity: Any = None


class Scheduling(Part, frozen=True):
    """Where a pod may run. Each field is its template's, else the calling template's, else the workflow's."""

    node_selector: dict[str, Scalar | bool] = {}
    tolerations: list[Toleration] = []
    affinity: Affinity | None = None


class Pod(Scheduling, frozen=True):
    containers: list[Container] = []
    init_containers: list[Container] = []
    resources: dict[str, Any] = {}
    overhead: dict[str, Any] = {}
    node_name: str = ""


class Backoff(Part, frozen=True):
    duration: Scalar = 0
    factor: Scalar = 1
    max_duration: Scalar = ""


class RetryStrategy(Part, frozen=True):
    limit: Scalar | None = None
    retry_policy: str = ""
    backoff: Backoff = Backoff()
    expression: str = ""
    affinity: Any = None


class Resource(Part, frozen=True):
    action: str = ""


class Suspend(Part, frozen=True):
    duration: Scalar | None = None


class Sequence(Part, frozen=True):
    count: Scalar | None = None
    start: Scalar = 0
    end: Scalar | None = None
    format: str = "%d"


class Reference(Part, frozen=True):
    """To a WorkflowTemplate, or to one of its templates."""

    name: str
    template: str = ""
    cluster_scope: bool = False


class Hook(Part, frozen=True):
    template: str = ""
    template_ref: Reference | None = None
    arguments: Parameters = Parameters()


class ContinueOn(Part, frozen=True):
    failed: bool = False
    error: bool = False


class Call(Part, frozen=True):
    """A DAG's task, or a step."""

    name: Name
    template: str = ""
    template_ref: Reference | None = None
    inline: Document | None = None
    arguments: Parameters = Parameters()
    dependencies: list[str] = []
    depends: str = ""
    with_items: list[Any] = []
    with_param: str = ""
    with_sequence: Sequence | None = None
    continue_on: ContinueOn = ContinueOn()
    on_exit: str = ""
    hooks: dict[str, Hook] = {}


class Dag(Part, frozen=True):
    tasks: list[Call] = []
    target: str = ""
    fail_fast: bool = True


class Inherited(Scheduling, frozen=True):
    """What both a template and the workflow may state."""

    retry_strategy: RetryStrategy | None = None
    pod_resources: dict[str, Any] = {}
    pod_spec_patch: str = ""
    parallelism: Annotated[int, Meta(ge=0, lt=2**31)] = 0


class Template(Inherited, frozen=True):
    name: str = ""
    inputs: Parameters = Parameters()
    metadata: Metadata = Metadata()
    annotations: dict[str, Any] = {}
    dag: Dag | None = None
    steps: list[list[Call]] | None = None
    container: Container | None = None
    script: Container | None = None
    container_set: ContainerSet | None = None
    resource: Resource | None = None
    data: Document | None = None
    http: Document | None = None
    plugin: Document | None = None
    suspend: Suspend | None = None
    sidecars: list[Container] = []
    init_containers: list[Container] = []
    active_deadline_seconds: Scalar | None = None
    timeout: Scalar | None = None
    daemon: bool = False

    @property
    def is_leaf(self) -> bool:
        return self.dag is None and self.steps is None


class Spec(Inherited, frozen=True):
    entrypoint: str = ""
    templates: list[Document] = []
    template_defaults: Document = {}
    arguments: Parameters = Parameters()
    workflow_template_ref: Reference | None = None
    on_exit: str = ""
    hooks: dict[str, Hook] = {}


class Status(Part, frozen=True):
    stored_workflow_template_spec: Document = {}


class Workflow(Part, frozen=True):
    spec: Document
    metadata: Metadata = Metadata()
    status: Status = Status()


class CronSpec(Part, frozen=True):
    workflow_spec: Document


class CronWorkflow(Part, frozen=True):
    spec: CronSpec
    metadata: Metadata = Metadata()
