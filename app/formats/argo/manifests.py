"""The resources in one Argo file: the workflow to plan, and the templates that it can call."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import asdict, replace

from app.errors import InvalidGraphError, InvalidRequestError, quoted
from app.formats.argo.schema import WHAT, CronWorkflow, Parameters, Part, Reference, Spec, Template, Workflow
from app.formats.documents import shaped, without_nulls

AnyPart = TypeVar("AnyPart", bound=Part)
Library = dict[str, Template]
"""The templates of one resource, by name."""

_IS_CLUSTER_SCOPED = {"WorkflowTemplate": False, "ClusterWorkflowTemplate": True}


class Manifests(NamedTuple):
    name: str | None
    spec: Spec
    library: Library
    libraries: dict[tuple[str, bool], Library]
    """Each WorkflowTemplate's, by its name and whether it is cluster-scoped."""


def read_manifests(documents: list[Any]) -> Manifests:
    workflows: list[Workflow] = []
    reusable: dict[tuple[str, bool], Workflow] = {}
    for kind, resource in _resources(documents):
        if kind == "Workflow":
            workflows.append(shaped(resource, Workflow, WHAT))
        elif kind == "CronWorkflow":
            cron = shaped(resource, CronWorkflow, WHAT)
            workflows.append(Workflow(cron.spec.workflow_spec, cron.metadata))
        elif kind in _IS_CLUSTER_SCOPED:
            template = shaped(resource, Workflow, WHAT)
            reusable[template.metadata.name, _IS_CLUSTER_SCOPED[kind]] = template
    workflow = _the_one(workflows or [each for each in reusable.values() if each.spec.entrypoint])
    spec = workflow.spec
    if reference := spec.workflow_template_ref:
        base = _referenced(reference, reusable)
        arguments = Parameters(base.arguments.parameters + spec.arguments.parameters)
        spec = replace(overlaid(base, spec), arguments=arguments)
    name = workflow.metadata.name or workflow.metadata.generate_name.rstrip("-")
    libraries = {key: _library(each.spec) for key, each in reusable.items()}
    return Manifests(name or None, spec, _library(spec), libraries)


def overlaid(base: AnyPart, over: AnyPart) -> AnyPart:
    """`base`, with every field that `over` states."""
    unstated = asdict(type(over)())
    return replace(base, **{name: value for name, value in asdict(over).items() if value != unstated[name]})


def _resources(documents: list[Any]) -> Iterator[tuple[str, object]]:
    for document in documents:
        if isinstance(document, dict) and isinstance(document.get("items"), list):
            yield from _resources(document["items"])
        elif isinstance(document, dict) and isinstance(document.get("kind"), str):
            yield document["kind"], without_nulls(document)


def _the_one(workflows: list[Workflow]) -> Workflow:
    if not workflows:
        raise InvalidRequestError.at(
            "kind", f"not {WHAT}: it holds no Workflow, CronWorkflow or WorkflowTemplate with an entrypoint"
        )
    if len(workflows) > 1:
        raise InvalidRequestError.at("kind", f"the file holds {len(workflows)} workflows; send one at a time")
    return workflows[0]


def _referenced(reference: Reference, reusable: dict[tuple[str, bool], Workflow]) -> Spec:
    if workflow := reusable.get((reference.name, reference.cluster_scope)):
        return workflow.spec
    raise InvalidGraphError.at(
        "spec.workflowTemplateRef",
        f"the WorkflowTemplate {quoted(reference.name)} is not in the file; add it as another YAML document",
    )


def _library(spec: Spec) -> Library:
    library: Library = {}
    for template in spec.templates:
        if library.setdefault(template.name, template) is not template:
            raise InvalidGraphError.at("spec.templates", f"the template {quoted(template.name)} is repeated")
    return library
