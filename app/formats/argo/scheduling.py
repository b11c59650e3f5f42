"""Where a pod may run, as a demand: its selector, required node affinity and tolerations."""

from collections.abc import Callable

from app.errors import quoted
from app.formats.argo import schema
from app.formats.argo.parameters import known
from app.ledger.amounts import Amounts
from app.ledger.model import Demand, Toleration

Warn = Callable[[str], None]
_NAME_FIELD = "metadata.name"


def inherited(inner: schema.Scheduling, outer: schema.Scheduling) -> schema.Scheduling:
    return schema.Scheduling(
        inner.node_selector or outer.node_selector,
        inner.tolerations or outer.tolerations,
        inner.affinity or outer.affinity,
    )


def demand_of(pod: schema.Pod, resources: Amounts, warn: Warn) -> Demand:
    rules = [(key, {known(value, "its nodeSelector")}) for key, value in pod.node_selector.items()]
    if pod.node_name:
        rules.append((_NAME_FIELD, {known(pod.node_name, "its nodeName")}))
    if pod.affinity:
        rules += _affinity_rules(pod.affinity, warn)
    selector: dict[str, set[str]] = {}
    for key, values in rules:
        selector[known(key, "a label's key")] = selector.get(key, values) & values
        if not selector[key]:
            raise ValueError(f"its nodeSelector and affinity leave no value for {quoted(key)}")
    nodes = selector.pop(_NAME_FIELD, set())
    tolerations = (_toleration(each, warn) for each in pod.tolerations if each.effect != "PreferNoSchedule")
    return Demand.of(resources, selector, filter(None, tolerations), nodes)


def _affinity_rules(affinity: schema.Affinity, warn: Warn) -> list[tuple[str, set[str]]]:
    """A node must match one of the terms, so a selector can keep the keys that all of them restrict."""
    if affinity.pod_affinity or affinity.pod_anti_affinity:
        warn("`affinity` to other pods is left out")
    if affinity.node_affinity.preferred_during_scheduling_ignored_during_execution:
        warn("A preferred node `affinity` is left out")
    terms = affinity.node_affinity.required_during_scheduling_ignored_during_execution.node_selector_terms
    choices = []
    for term in terms:
        allowed: dict[str, set[str]] = {}
        for each in (*term.match_expressions, *term.match_fields):
            if each.operator == "In" and each.values and not any("{{" in str(value) for value in each.values):
                values = {known(value, "its affinity") for value in each.values}
                allowed[each.key] = allowed.get(each.key, values) & values
            else:
                warn(f"A node `affinity` on {quoted(each.key)} is left out: only plain `In` is kept")
        choices.append(allowed)
    if len(choices) > 1 and len({key for allowed in choices for key in allowed}) > 1:
        warn("A node `affinity` with several terms is kept only for the labels that all of them name")
    keys = set.intersection(*map(set, choices)) if choices else set()
    return [(key, set().union(*(allowed[key] for allowed in choices))) for key in sorted(keys)]


def _toleration(given: schema.Toleration, warn: Warn) -> Toleration | None:
    if not given.key or given.operator not in ("", "Equal", "Exists"):
        warn("A toleration with no `key`, or that compares numbers, is left out: it covers no taint")
        return None
    if given.effect == "NoExecute":
        warn(
            f"The toleration of {quoted(given.key)} also covers a `NoSchedule` taint, "
            "since Berth's taints have no effects"
        )
    value = None if given.operator == "Exists" else known(given.value, "a toleration")
    return Toleration(known(given.key, "a toleration"), value)
