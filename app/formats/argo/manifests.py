"""The resources in one Argo file: the workflow to plan, and the templates that it can call."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from app.errors import InvalidGraphError, InvalidRequestError, quoted
from app.formats.argo.fields import spec_warnings
from app.formats.argo.merging import ARGO_KEYS, merged
from app.formats.argo.schema import WHAT, CronWorkflow, Document, Parameters, Reference, Spec, Workflow
from app.formats.documents import shaped, without_nulls
from app.formats.warnings import Warnings

Library = dict[str, Document]
"""The templates of one resource, by name."""
_Key = tuple[str, bool]
"""A WorkflowTemplate's name, and whether it is cluster-scoped."""

_IS_CLUSTER_SCOPED = {"WorkflowTemplate": False, "ClusterWorkflowTemplate": True}


class Manifests(NamedTuple):
    name: str | None
    spec: Spec
    library: Library
    libraries: dict[_Key, Library]


def read_manifests(documents: list[Any], warnings: Warnings) -> Manifests:
    workflows: list[Workflow] = []
    reusable: dict[_Key, Workflow] = {}
    for kind, resource in _resources(documents):
        if kind == "Workflow":
            workflows.append(shaped(resource, Workflow, WHAT))
        elif kind == "CronWorkflow":
            cron = shaped(resource, CronWorkflow, WHAT)
            workflows.append(Workflow(cron.spec.workflow_spec, cron.metadata))
            warnings.add("A CronWorkflow's `schedule` or `schedules` is left out: one run is booked")
        elif kind in _IS_CLUSTER_SCOPED:
            template = shaped(resource, Workflow, WHAT)
            reusable[template.metadata.name, _IS_CLUSTER_SCOPED[kind]] = template
    workflow = _the_one(workflows or _outermost(reusable))
    document, spec = workflow.spec, _spec(workflow.spec)
    if reference := spec.workflow_template_ref:
        base = _referenced(reference, workflow, reusable)
        below, document = _spec(base), merged(base, document, ARGO_KEYS)
        # Argo replaces a parameter or a hook whole.
        arguments = Parameters(below.arguments.parameters + spec.arguments.parameters)
        spec = replace(_spec(document), arguments=arguments, hooks=below.hooks | spec.hooks)
    for warning in spec_warnings(document):
        warnings.add(warning)
    name = workflow.metadata.name or workflow.metadata.generate_name.rstrip("-")
    libraries = {key: _library(_spec(each.spec)) for key, each in reusable.items()}
    return Manifests(name or None, spec, _library(spec), libraries)


def _spec(document: Document) -> Spec:
    return shaped(document, Spec, WHAT, loc="spec")


def _resources(documents: list[Any]) -> Iterator[tuple[str, object]]:
    for document in documents:
        if isinstance(document, dict) and isinstance(document.get("items"), list):
            yield from _resources(document["items"])
        elif isinstance(document, dict) and isinstance(document.get("kind"), str):
            yield document["kind"], without_nulls(document)


def _outermost(reusable: dict[_Key, Workflow]) -> list[Workflow]:
    """The WorkflowTemplates that can be run by themselves, less those that another one calls."""
    runnable = [each for each in reusable.values() if each.spec.get("entrypoint")]
    if reusable and not runnable:
        raise InvalidRequestError.at(
            "spec.entrypoint",
            "a WorkflowTemplate with no entrypoint cannot run by itself; give it one, "
            "or add the Workflow that uses it as another YAML document",
        )
    called = {name for each in runnable for name in _called(each.spec) if name != each.metadata.name}
    return [each for each in runnable if each.metadata.name not in called] or runnable


def _called(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(reference := value.get("templateRef"), dict):
            yield str(reference.get("name"))
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _called(item)


def _the_one(workflows: list[Workflow]) -> Workflow:
    if not workflows:
        raise InvalidRequestError.at(
            "kind", f"not {WHAT}: no document has the kind Workflow, CronWorkflow or WorkflowTemplate"
        )
    if len(workflows) > 1:
        names = quoted([each.metadata.name or each.metadata.generate_name for each in workflows])
        raise InvalidRequestError.at(
            "kind", f"the file holds {len(workflows)} workflows, {names}; send one at a time"
        )
    return workflows[0]


def _referenced(reference: Reference, workflow: Workflow, reusable: dict[_Key, Workflow]) -> Document:
    """The WorkflowTemplate's spec. A workflow that has been submitted carries a copy in its status."""
    if template := reusable.get((reference.name, reference.cluster_scope)):
        return template.spec
    if stored := workflow.status.stored_workflow_template_spec:
        return stored
    raise InvalidGraphError.at(
        "spec.workflowTemplateRef",
        f"the WorkflowTemplate {quoted(reference.name)} is not in the file; add it as another YAML document",
    )


def _library(spec: Spec) -> Library:
    library: Library = {}
    for template in spec.templates:
        name = str(template.get("name", ""))
        if library.setdefault(name, template) is not template:
            raise InvalidGraphError.at("spec.templates", f"the template {quoted(name)} is repeated")
    return library
