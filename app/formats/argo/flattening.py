"""From nested templates and loops to leaf tasks, counting against the limits on the way.

A task's id is the path of calls that leads to it, with a loop's index in brackets: `test(2).compile`.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from app.errors import InvalidGraphError, InvalidRequestError, quoted
from app.formats.argo.dependencies import Stage, by_depth, stages_of, targeted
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
from app.formats.argo.scheduling import inherited
from app.formats.argo.schema import Call, Dag, Hook, Parameters, Scheduling, Template
from app.formats.argo.templates import Templates
from app.formats.documents import read_yaml_stream
from app.formats.durations import check_durations
from app.formats.recognition import expecting
from app.formats.warnings import Warnings
from app.graph.model import Graph, Task
from app.graph.validation import LONGEST_ID, build_graph, check_size
from app.settings import Limits

Ids = tuple[str, ...]

_LOC = "spec.templates"
_COST_OF_A_CALL = 256
_EXIT = "exit"


def read(data: bytes, limits: Limits, default_duration_ms: int | None) -> Graph:
    warnings = Warnings("template")
    with expecting("argo", data):
        manifests = read_manifests(read_yaml_stream(data, limits), warnings)
    flattening = _Flattening(manifests, limits, default_duration_ms, warnings)
    try:
        flattening.run()
    except RecursionError:
        raise InvalidRequestError.at(_LOC, "the templates and their parameters nest too deeply") from None
    graph = build_graph(flattening.tasks, limits, name=manifests.name, max_parallel=flattening.max_parallel)
    untimed = [task.id for task in graph.tasks if task.id in flattening.untimed]
    check_durations(untimed, f"the annotation {DURATION_ANNOTATION} or activeDeadlineSeconds")
    return replace(graph, fail_fast=flattening.fail_fast, warnings=warnings.sentences())


class _Slots(NamedTuple):
    """A template's `parallelism`: once all its slots are taken, a call waits for the oldest call in one."""

    template: str
    size: int
    ends: deque[Ids]


class _CallSite(msgspec.Struct, frozen=True):
    """Where a call is made, and what its tasks inherit from there."""

    path: str
    scope: Scope
    library: Library
    callers: tuple[int, ...] = ()
    """The identities of the templates that are open."""
    scheduling: bytes = b""
    """What the calling template says of nodes, if anything. As JSON, since it is a key for caching."""
    slots: _Slots | None = None
    allow_failure: bool = False
    always_run: bool = False


class _Flattening:
    """Each method adds the tasks of one construct after `needs`, and returns those that end it."""

    def __init__(
        self, manifests: Manifests, limits: Limits, default_duration_ms: int | None, warnings: Warnings
    ) -> None:
        self.tasks: list[Task] = []
        self.untimed: set[str] = set()
        self.max_parallel = manifests.spec.parallelism or None
        self.fail_fast = True
        self._manifests = manifests
        self._templates = Templates(manifests, warnings)
        self._limits = limits
        self._default_duration_ms = default_duration_ms
        self._warnings = warnings
        self._budget = Budget(limits)
        self._edges = 0
        self._choices = 0
        """How often a parameter has decided the shape."""
        self._paths: set[str] = set()
        self._stages: dict[int, dict[str, Stage]] = {}
        self._leaves: dict[tuple[int, bytes], LeafTemplate] = {}
        self._values: dict[int, dict[str, str]] = {}

    def run(self) -> None:
        spec = self._manifests.spec
        if not spec.entrypoint:
            raise InvalidRequestError.at("spec.entrypoint", "name the template to start with")
        written = Scope(self._budget, values_of(spec.arguments))
        scope = Scope(self._budget, {name: written.fill(text) for name, text in written.workflow.items()})
        site = _CallSite("", scope, self._manifests.library)
        ends = self._template(Call(spec.entrypoint, spec.entrypoint, arguments=spec.arguments), site, ())
        on_exit = {_EXIT: Hook(spec.on_exit, arguments=spec.arguments)} if spec.on_exit else {}
        self._hooks(on_exit | spec.hooks, site, ends)

    def _call(self, call: Call, site: _CallSite, needs: Ids) -> Ids:
        self._budget.spend(_COST_OF_A_CALL)
        path = _inside(site.path, call.name)
        if call.continue_on.failed or call.continue_on.error:
            site = replace(site, allow_failure=True)
        with _naming(path):
            items = loop_items(call, site.scope, self._limits)
        if items is None:
            return self._round(call, replace(site, path=path), needs)
        sequence = call.with_sequence
        self._note_choice(
            call.with_param, *((sequence.count, sequence.start, sequence.end) if sequence else ())
        )
        check_size(self._limits, tasks=len(items))
        ends = []
        for index, item in enumerate(items):
            tasks, edges, choices = len(self.tasks), self._edges, self._choices
            scope = site.scope.with_item(item_value(call, item, site.scope))
            ends.append(self._round(call, replace(site, path=f"{path}({index})", scope=scope), needs))
            if index == 0 and choices == self._choices:
                # Every round is like the first, so the loop's size is known before it is unrolled.
                tasks += len(items) * (len(self.tasks) - tasks)
                edges += len(items) * (self._edges - edges)
                check_size(self._limits, tasks=tasks, edges=edges)
        return self._joined(ends) or needs

    def _round(self, call: Call, site: _CallSite, needs: Ids) -> Ids:
        """One run of a step or a task: its turn, its template and then its hooks."""
        slots = site.slots
        if slots is not None and len(slots.ends) == slots.size:
            own, needs = needs, self._joined([needs, slots.ends.popleft()])
            if len(needs) > len(own):
                self._warnings.add("`parallelism` is kept by running tasks in a fixed order", slots.template)
        ends = self._template(call, site, needs)
        if call.on_exit or call.hooks:
            on_exit = {_EXIT: Hook(call.on_exit)} if call.on_exit else {}
            # Argo ignores the failure of a step's hook.
            ends = self._hooks(on_exit | call.hooks, replace(site, allow_failure=True), ends)
        if slots is not None:
            slots.ends.append(ends)
        return ends

    def _hooks(self, hooks: dict[str, Hook], site: _CallSite, needs: Ids) -> Ids:
        """What follows needs the work itself too, since a hook succeeds after a failure as well."""
        conditional = [self._hook(name, hook, site, needs) for name, hook in hooks.items() if name != _EXIT]
        if conditional:
            self._warnings.add("`hooks` other than `exit` are booked as if they ran when the work has ended")
        needs = self._joined([needs, *conditional])
        return (
            self._joined([needs, self._hook(_EXIT, hooks[_EXIT], site, needs)]) if _EXIT in hooks else needs
        )

    def _hook(self, name: str, hook: Hook, site: _CallSite, needs: Ids) -> Ids:
        template = hook.template_ref.template if hook.template_ref else hook.template
        path = _inside(site.path, template or name)
        path += f"({name})" if path in self._paths else ""
        call = Call(name, hook.template, hook.template_ref, arguments=hook.arguments)
        tasks, edges = len(self.tasks), self._edges
        try:
            return self._template(call, replace(site, path=path, always_run=True), needs)
        except InvalidGraphError as error:
            # Handlers often loop over what failed or live in another file. The work itself can be planned.
            del self.tasks[tasks:]
            self._edges = edges
            cause = error.findings[0].message.rstrip(".")
            self._warnings.add(f"An `onExit` handler or one of the `hooks` is not booked: {cause}")
            return ()

    def _template(self, call: Call, site: _CallSite, needs: Ids) -> Ids:
        self._budget.spend(_COST_OF_A_CALL)
        task_id = site.path or call.name
        with _naming(task_id):
            reference = call.template_ref
            self._note_choice(call.template, *((reference.name, reference.template) if reference else ()))
            template, library = self._templates.called_by(call, site.scope, site.library)
            if id(template) in site.callers:
                raise UnknownShapeError(
                    f"the template {quoted(template.name)} calls itself, and such recursion takes its shape "
                    "at run time; unroll it"
                )
            if len(site.callers) >= self._limits.max_nesting_depth:
                raise ValueError(f"templates nest more than {self._limits.max_nesting_depth} levels deep")
            if len(task_id) > LONGEST_ID:
                raise ValueError(f"its path of names is over {LONGEST_ID:,} characters long")
            self._paths.add(task_id)
            arguments, defaults = self._values_of(call.arguments), self._values_of(template.inputs)
            scope = site.scope.calling(arguments, defaults, inline=call.inline is not None)
            if template.is_leaf:
                return self._leaf(template, replace(site, path=task_id, scope=scope), needs)
        inside = replace(site, scope=scope, library=library, callers=(*site.callers, id(template)))
        inside = replace(inside, scheduling=_scheduling(template, scope), slots=self._slots(template, inside))
        if template.dag is not None:
            return self._dag(template.dag, template.name, inside, needs) or needs
        for group in template.steps or ():
            self._budget.spend(_COST_OF_A_CALL)
            if inside.slots is not None:
                inside.slots.ends.clear()
            needs = self._joined([self._call(step, inside, needs) for step in group]) or needs
        return needs

    def _slots(self, template: Template, site: _CallSite) -> _Slots | None:
        """Where the template's calls are all the tasks, `max_parallel` keeps its limit and fixes no order."""
        if not template.parallelism:
            return None
        spec = self._manifests.spec
        calls = template.dag.tasks if template.dag else chain.from_iterable(template.steps or ())
        if site.path or spec.on_exit or spec.hooks or not all(self._is_one_pod(call, site) for call in calls):
            return _Slots(template.name, template.parallelism, deque())
        self.max_parallel = min(template.parallelism, self.max_parallel or template.parallelism)
        return None

    def _is_one_pod(self, call: Call, site: _CallSite) -> bool:
        try:
            return self._templates.called_by(call, site.scope, site.library)[0].is_leaf
        except (ValueError, InvalidRequestError):  # the call itself will say why, with its task's name
            return False

    def _dag(self, dag: Dag, name: str, site: _CallSite, needs: Ids) -> Ids:
        if id(dag) not in self._stages:  # paid for, since a hook's faulty dag is tried again in each round
            self._budget.spend(
                sum(_COST_OF_A_CALL + len(task.depends) + len(task.dependencies) for task in dag.tasks)
            )
            self._stages[id(dag)] = stages_of(dag, name, self._limits)
        self.fail_fast &= dag.fail_fast
        self._note_choice(dag.target)
        with _naming(site.path or name):
            targets = known(site.scope.fill(dag.target), "dag.target").split()
        self._budget.spend(sum(1 + len(stage.needs) for stage in self._stages[id(dag)].values()))
        stages = targeted(self._stages[id(dag)], targets)
        may_fail = {need for stage in stages.values() for need in stage.survives}
        ends: dict[str, Ids] = {}
        for task, stage in (by_depth(stages) if site.slots else stages).items():
            before = self._joined([ends[need] for need in stage.needs]) or needs
            own = replace(
                site,
                allow_failure=site.allow_failure or task in may_fail,
                always_run=site.always_run or stage.follows_omitted,
            )
            ends[task] = self._call(stage.call, own, before)
        needed = {need for stage in stages.values() for need in stage.needs}
        return self._joined([ids for task, ids in ends.items() if task not in needed])

    def _leaf(self, template: Template, site: _CallSite, needs: Ids) -> Ids:
        self._edges += len(needs)
        check_size(self._limits, tasks=len(self.tasks) + 1, edges=self._edges)
        if (key := (id(template), site.scheduling)) not in self._leaves:
            spec, warn = self._manifests.spec, partial(self._warnings.add, subject=template.name)
            outer = inherited(msgspec.json.decode(site.scheduling or b"{}", type=Scheduling), spec)
            self._leaves[key] = LeafTemplate(template, outer, spec, self._limits, warn)
        leaf = self._leaves[key].called_in(site.scope)
        duration_ms = self._default_duration_ms if leaf.duration_ms is None else leaf.duration_ms
        if duration_ms is None:
            self.untimed.add(site.path)
        self.tasks.append(
            Task(
                site.path,
                duration_ms or 0,
                leaf.demand,
                needs,
                timeout_ms=leaf.timeout_ms,
                retry=leaf.retry,
                kind=template.name[:LONGEST_ID],
                allow_failure=site.allow_failure,
                always_run=site.always_run,
            )
        )
        return (site.path,)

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


def _inside(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _scheduling(template: Template, scope: Scope) -> bytes:
    """It reaches the pods that the template calls itself, and not those of templates further in."""
    if not (template.node_selector or template.tolerations or template.affinity):
        return b""
    stated = Scheduling(template.node_selector, template.tolerations, template.affinity)
    return msgspec.json.encode(scope.fill_all(msgspec.to_builtins(stated)))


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
        loc, message = error.findings[0]
        field = f" (at {loc})" if message.startswith("not ") and loc else ""
        raise type(error).at(_LOC, f"task {quoted(task_id)}: {message}{field}") from None
