"""From nested templates and loops to leaf tasks, counting against the limits on the way.

A task's id is the path of calls that leads to it, with a loop's index in brackets: `test(2).compile`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

from app.errors import InvalidGraphError, InvalidRequestError, quoted
from app.formats.argo.dependencies import Stage, stages_of, targeted
from app.formats.argo.leaves import DURATION_ANNOTATION, LeafTemplate
from app.formats.argo.manifests import Library, Manifests, read_manifests
from app.formats.argo.parameters import (
    Budget,
    Scope,
    UnknownShapeError,
    item_value,
    known,
    loop_items,
    values_of,
)
from app.formats.argo.schema import Call, Dag, Parameters, Template
from app.formats.documents import read_yaml_stream
from app.formats.durations import check_durations
from app.graph.model import Graph, Task
from app.graph.validation import LONGEST_ID, build_graph, check_size
from app.settings import Limits

Ids = tuple[str, ...]

_LOC = "spec.templates"
_COST_OF_A_CALL = 256


def read(data: bytes, limits: Limits, default_duration_ms: int | None) -> Graph:
    manifests = read_manifests(read_yaml_stream(data, limits))
    flattening = _Flattening(manifests, limits, default_duration_ms)
    try:
        flattening.run()
    except RecursionError:
        raise InvalidRequestError.at(_LOC, "the templates and their parameters nest too deeply") from None
    max_parallel = manifests.spec.parallelism or None
    graph = build_graph(flattening.tasks, limits, name=manifests.name, max_parallel=max_parallel)
    check_durations(flattening.untimed, f"the annotation {DURATION_ANNOTATION} or activeDeadlineSeconds")
    return graph


class _Site(NamedTuple):
    """Where a call is made."""

    path: str
    scope: Scope
    library: Library
    callers: tuple[int, ...]
    """The identities of the templates that are open."""


class _Flattening:
    """Each method adds the tasks of one construct after `needs`, and returns those that end it."""

    def __init__(self, manifests: Manifests, limits: Limits, default_duration_ms: int | None) -> None:
        self.tasks: list[Task] = []
        self.untimed: list[str] = []
        self._manifests = manifests
        self._limits = limits
        self._default_duration_ms = default_duration_ms
        self._budget = Budget(limits)
        self._edges = 0
        self._choices = 0
        """How often a parameter has decided the shape."""
        self._stages: dict[int, dict[str, Stage]] = {}
        self._leaves: dict[int, LeafTemplate] = {}
        self._values: dict[int, dict[str, str]] = {}

    def run(self) -> None:
        spec = self._manifests.spec
        if not spec.entrypoint:
            raise InvalidRequestError.at("spec.entrypoint", "name the template to start with")
        entry = Call(spec.entrypoint, spec.entrypoint, arguments=spec.arguments)
        site = _Site("", Scope(self._budget, values_of(spec.arguments)), self._manifests.library, ())
        self._once(entry, site, ())

    def _call(self, call: Call, site: _Site, needs: Ids) -> Ids:
        self._budget.spend(_COST_OF_A_CALL)
        path = f"{site.path}.{call.name}" if site.path else call.name
        with _naming(path):
            items = loop_items(call, site.scope, self._limits)
        if items is None:
            return self._once(call, site._replace(path=path), needs)
        sequence = call.with_sequence
        self._note_choice(
            call.with_param, *((sequence.count, sequence.start, sequence.end) if sequence else ())
        )
        check_size(self._limits, tasks=len(items))
        ends = []
        for index, item in enumerate(items):
            tasks, edges, choices = len(self.tasks), self._edges, self._choices
            scope = site.scope.with_item(item_value(call, item, site.scope))
            ends.append(self._once(call, site._replace(path=f"{path}({index})", scope=scope), needs))
            if index == 0 and choices == self._choices:
                # Every round is like the first, so the loop's size is known before it is unrolled.
                tasks += len(items) * (len(self.tasks) - tasks)
                edges += len(items) * (self._edges - edges)
                check_size(self._limits, tasks=tasks, edges=edges)
        return self._joined(ends) or needs

    def _once(self, call: Call, site: _Site, needs: Ids) -> Ids:
        self._budget.spend(_COST_OF_A_CALL)
        task_id = site.path or call.name
        with _naming(task_id):
            template, library = self._template(call, site)
            if id(template) in site.callers:
                raise UnknownShapeError(
                    f"the template {quoted(template.name)} calls itself, and such recursion takes its shape "
                    "at run time; unroll it"
                )
            if len(site.callers) >= self._limits.max_nesting_depth:
                raise ValueError(f"templates nest more than {self._limits.max_nesting_depth} levels deep")
            if len(task_id) > LONGEST_ID:
                raise ValueError(f"its path of names is over {LONGEST_ID:,} characters long")
            scope = site.scope.calling(self._values_of(call.arguments), self._values_of(template.inputs))
            if template.dag is None and template.steps is None:
                return self._leaf(task_id, template, scope, needs)
        inside = _Site(site.path, scope, library, (*site.callers, id(template)))
        if template.dag is not None:
            return self._dag(template.dag, template.name, inside, needs)
        for group in template.steps or ():
            self._budget.spend(_COST_OF_A_CALL)
            needs = self._joined([self._call(step, inside, needs) for step in group]) or needs
        return needs

    def _dag(self, dag: Dag, name: str, site: _Site, needs: Ids) -> Ids:
        if id(dag) not in self._stages:
            self._stages[id(dag)] = stages_of(dag, name, self._limits)
        self._note_choice(dag.target)
        with _naming(site.path or name):
            targets = known(site.scope.fill(dag.target), "dag.target").split()
        self._budget.spend(sum(1 + len(stage.needs) for stage in self._stages[id(dag)].values()))
        stages = targeted(self._stages[id(dag)], targets)
        ends: dict[str, Ids] = {}
        for task, stage in stages.items():
            before = self._joined([ends[need] for need in stage.needs]) or needs
            ends[task] = self._call(stage.call, site, before)
        needed = {need for stage in stages.values() for need in stage.needs}
        return self._joined([ids for task, ids in ends.items() if task not in needed])

    def _leaf(self, task_id: str, template: Template, scope: Scope, needs: Ids) -> Ids:
        self._edges += len(needs)
        check_size(self._limits, tasks=len(self.tasks) + 1, edges=self._edges)
        if id(template) not in self._leaves:
            self._leaves[id(template)] = LeafTemplate(template, self._manifests.spec, self._limits)
        leaf = self._leaves[id(template)].called_in(scope)
        duration_ms = self._default_duration_ms if leaf.duration_ms is None else leaf.duration_ms
        if duration_ms is None:
            self.untimed.append(task_id)
        self.tasks.append(
            Task(
                task_id,
                duration_ms or 0,
                leaf.demand,
                needs,
                timeout_ms=leaf.timeout_ms,
                retry=leaf.retry,
                kind=template.name or None,
            )
        )
        return (task_id,)

    def _template(self, call: Call, site: _Site) -> tuple[Template, Library]:
        if call.inline is not None:
            return call.inline, site.library
        name, library = call.template, site.library
        if reference := call.template_ref:
            key = (self._name(reference.name, site.scope), reference.cluster_scope)
            if key not in self._manifests.libraries:
                raise UnknownShapeError(
                    f"its templateRef {quoted(key[0])} is not in the file; add it as another YAML document"
                )
            name, library = reference.template, self._manifests.libraries[key]
        name = self._name(name, site.scope)
        if name not in library:
            raise UnknownShapeError(f"the template {quoted(name)} is not defined")
        return library[name], library

    def _name(self, text: str, scope: Scope) -> str:
        if "{{" not in text:
            return text
        self._choices += 1
        return known(scope.fill(text), "its template")

    def _note_choice(self, *values: object) -> None:
        self._choices += any(isinstance(value, str) and "{{" in value for value in values)

    def _values_of(self, parameters: Parameters) -> dict[str, str]:
        if id(parameters) not in self._values:
            self._values[id(parameters)] = values_of(parameters)
        return self._values[id(parameters)]

    def _joined(self, groups: list[Ids]) -> Ids:
        if len(groups) == 1:
            return groups[0]
        self._budget.spend(4 * sum(map(len, groups)))
        return tuple(dict.fromkeys(chain.from_iterable(groups)))


@contextmanager
def _naming(task_id: str) -> Iterator[None]:
    """Put the task's name on whatever goes wrong with it."""
    try:
        yield
    except UnknownShapeError as error:
        raise InvalidGraphError.at(_LOC, f"task {quoted(task_id)}: {error}") from None
    except ValueError as error:
        raise InvalidRequestError.at(_LOC, f"task {quoted(task_id)}: {error}") from None
    except InvalidRequestError as error:
        raise type(error).at(_LOC, f"task {quoted(task_id)}: {error.findings[0].message}") from None
