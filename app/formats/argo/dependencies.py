"""The order of the tasks in one Argo `dag` template."""

import re
from typing import NamedTuple

from app.errors import Finding, InvalidGraphError, quoted
from app.formats.argo.schema import Call, Dag
from app.graph.model import Task
from app.graph.validation import build_graph, topological_order
from app.settings import Limits

_OPERAND = re.compile(r"[^\s&|!()]+")
_RESULT = re.compile(r"\.(?:Succeeded|Failed|Errored|Skipped|Omitted|Daemoned|AnySucceeded|AllFailed)$")


class Stage(NamedTuple):
    call: Call
    needs: tuple[str, ...]


def stages_of(dag: Dag, template_name: str, limits: Limits) -> dict[str, Stage]:
    """The tasks by name, each after all that it needs."""
    outline = [Task(call.name, 0, needs=_needs(call)) for call in dag.tasks]
    try:
        tasks = build_graph(outline, limits).tasks
    except InvalidGraphError as error:
        prefix = f"in template {quoted(template_name)}, "
        findings = [Finding("spec.templates", prefix + finding.message) for finding in error.findings]
        raise InvalidGraphError(findings) from None
    return {tasks[at].id: Stage(dag.tasks[at], tasks[at].needs) for at in topological_order(tasks)}


def targeted(stages: dict[str, Stage], targets: list[str]) -> dict[str, Stage]:
    """The targets and their ancestors; with no target, everything."""
    if not targets:
        return stages
    if unknown := [target for target in targets if target not in stages]:
        raise InvalidGraphError.at(
            "spec.templates", f"dag.target names {quoted(unknown[0])}, which is no task"
        )
    kept = set(targets)
    for name in reversed(stages):
        if name in kept:
            kept.update(stages[name].needs)
    return {name: stage for name, stage in stages.items() if name in kept}


def _needs(call: Call) -> tuple[str, ...]:
    """Whatever the expression asks of a task's result, that task comes first."""
    return (*call.dependencies, *(_RESULT.sub("", operand) for operand in _OPERAND.findall(call.depends)))
