"""The parts of Argo's resources that bear on a plan. The other fields are let through unread."""

from typing import Annotated, Any

from msgspec import Meta, Struct

WHAT = "an Argo workflow"

Name = Annotated[str, Meta(min_length=1, max_length=253)]
Scalar = str | int | float
"""Argo takes a number or its text in most places, since only text can hold a `{{parameter}}`."""


class Part(Struct, frozen=True, rename="camel"):
    pass


class Parameter(Part, frozen=True):
    name: str
    value: Any = None
    default: Any = None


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


class Toleration(Part, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: Scalar | bool = ""
    effect: str = ""


class Pod(Part, frozen=True):
    containers: list[Container] = []
    init_containers: list[Container] = []
    resources: dict[str, Any] = {}
    node_selector: dict[str, Scalar | bool] = {}
    tolerations: list[Toleration] = []


class Backoff(Part, frozen=True):
    duration: Scalar = 0


class RetryStrategy(Part, frozen=True):
    limit: Scalar = 0
    backoff: Backoff = Backoff()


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


class Call(Part, frozen=True):
    """A DAG's task, or a step."""

    name: Name
    template: str = ""
    template_ref: Reference | None = None
    inline: "Template | None" = None
    arguments: Parameters = Parameters()
    dependencies: list[str] = []
    depends: str = ""
    with_items: list[Any] | None = None
    with_param: str | None = None
    with_sequence: Sequence | None = None


class Dag(Part, frozen=True):
    tasks: list[Call] = []
    target: str = ""


class Inherited(Part, frozen=True):
    """What a template may state for itself, or take from the workflow."""

    node_selector: dict[str, Scalar | bool] = {}
    tolerations: list[Toleration] = []
    retry_strategy: RetryStrategy | None = None
    pod_resources: dict[str, Any] = {}
    pod_spec_patch: str = ""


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
    resource: dict[str, Any] | None = None
    data: dict[str, Any] | None = None
    http: dict[str, Any] | None = None
    plugin: dict[str, Any] | None = None
    suspend: Suspend | None = None
    sidecars: list[Container] = []
    init_containers: list[Container] = []
    active_deadline_seconds: Scalar | None = None
    timeout: Scalar | None = None


class Spec(Inherited, frozen=True):
    entrypoint: str = ""
    templates: list[Template] = []
    template_defaults: Template = Template()
    arguments: Parameters = Parameters()
    parallelism: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    workflow_template_ref: Reference | None = None


class CronSpec(Part, frozen=True):
    workflow_spec: Spec


class Workflow(Part, frozen=True):
    spec: Spec
    metadata: Metadata = Metadata()


class CronWorkflow(Part, frozen=True):
    spec: CronSpec
    metadata: Metadata = Metadata()
