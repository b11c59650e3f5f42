"""The order of the tasks in one Argo `dag` template, and whose failure the others expect."""

import re
from typing import NamedTuple

from app.errors import Finding, InvalidGraphError, quoted
from app.formats.argo.schema import Call, Dag
from app.graph.model import Task
from app.graph.validation import build_graph, topological_order
from app.settings import Limits

_OPERAND = re.compile(r"[^\s&|!()]+")
_TOKEN = re.compile(rf"{_OPERAND.pattern}|&&|\|\||\S")
_FAILURES = ("Failed", "Errored", "AllFailed")
_RESULTS = (*_FAILURES, "Succeeded", "Skipped", "Omitted", "Daemoned", "AnySucceeded")


class Stage(NamedTuple):
    call: Call
    needs: tuple[str, ...]
    survives: frozenset[str]
    """The needs after whose failure it may still run."""
    follows_omitted: bool
    """Whether it may run after a need that never ran, because something before that failed."""


def stages_of(dag: Dag, template_name: str, limits: Limits) -> dict[str, Stage]:
    """The tasks by name, each after all that it needs."""
    if not dag.tasks:
        return {}
    try:
        stages = list(map(_stage, dag.tasks))
        tasks = build_graph([Task(stage.call.name, 0, needs=stage.needs) for stage in stages], limits).tasks
    except InvalidGraphError as error:
        prefix = f"in template {quoted(template_name)}, "
        findings = [Finding("spec.templates", prefix + finding.message) for finding in error.findings]
        raise InvalidGraphError(findings) from None
    return {tasks[at].id: stages[at] for at in topological_order(tasks)}


def by_depth(stages: dict[str, Stage]) -> dict[str, Stage]:
    """The same stages, with those that could run side by side next to each other."""
    depths: dict[str, int] = {}
    for name, stage in stages.items():
        depths[name] = max((depths[need] + 1 for need in stage.needs), default=0)
    return {name: stages[name] for name in sorted(stages, key=depths.__getitem__)}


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


def _stage(call: Call) -> Stage:
    """Whatever `depends` asks of a task's result, Argo waits for that task to end."""
    operands = [_split(operand) for operand in _OPERAND.findall(call.depends)]
    named = [task for task, _ in operands]
    try:
        required = _Expression(call.depends).required() if named else set()
    except ValueError:
        message = f"task {quoted(call.name)} depends on {quoted(call.depends)}; join tasks with && or ||"
        raise InvalidGraphError.at("", message) from None
    return Stage(
        call,
        tuple(dict.fromkeys([*call.dependencies, *named])),
        frozenset(named) - required,
        any(result == "Omitted" for _, result in operands),
    )


def _split(operand: str) -> tuple[str, str]:
    task, _, result = operand.rpartition(".")
    return (task, result) if result in _RESULTS else (operand, "Succeeded")


class _Expression:
    """Parses `depends`. A rule gives the tasks whose failure makes its part false (true, if `negated`)."""

    def __init__(self, text: str) -> None:
        self._tokens = ["", *reversed(_TOKEN.findall(text))]

    def required(self) -> set[str]:
        tasks = self._chain("||", False)
        self._expect("")
        return tasks

    def _chain(self, operator: str, negated: bool) -> set[str]:
        parts: list[set[str]] = []
        while not parts or self._take(operator):
            parts.append(self._chain("&&", negated) if operator == "||" else self._operand(negated))
        return set.union(*parts) if (operator == "&&") != negated else set.intersection(*parts)

    def _operand(self, negated: bool) -> set[str]:
        if self._take("!"):
            return self._operand(not negated)
        if self._take("("):
            tasks = self._chain("||", negated)
            self._expect(")")
            return tasks
        if not _OPERAND.fullmatch(self._tokens[-1]):
            raise ValueError
        task, result = _split(self._tokens.pop())
        if result == "AnySucceeded":  # some of a loop's rounds may fail either way
            return set()
        return {task} if (result in _FAILURES) == negated else set()

    def _take(self, token: str) -> bool:
        if found := self._tokens[-1] == token:
            self._tokens.pop()
        return found

    def _expect(self, token: str) -> None:
        if not self._take(token):
            raise ValueError
