"""Schemas as a generator wants them. Left inline, a type becomes one class for each field that has it."""

from typing import Any

from pydantic import TypeAdapter

from app.api.openapi.walk import Object, nested, outermost, parameters, reference
from app.api.schemas import fields, groups
from app.graph.search.effort import Effort
from app.ledger.model import CardDomain, NodeState, StrategyName
from app.records.access import Role
from app.records.dags import DagState, OnFailure, TaskState
from app.records.requests import OnNodeLoss, WhenFull
from app.records.reservations import ReservationState
from app.records.series import OnConflict, SeriesState

_SHARED_TYPES: dict[str, tuple[Any, str]] = {
    "Amounts": (fields.RequestAmounts, "An amount of each resource: a number, or a quantity such as `16Gi`."),
    "AmountChanges": (fields.CapacityChanges, "A new amount of each resource named, or null to remove it."),
    "Figures": (fields.Numbers, "A plain number for each resource: cores, bytes, cards or units."),
    "Labels": (dict[str, str], "A value for each label."),
    "LabelsInput": (fields.Labels, "A value for each label."),
    "Selector": (dict[str, list[str]], "The values that each label may have."),
    "SelectorInput": (groups.Selector, "A value, or a list of values, for each label that a node must have."),
    "CardDomain": (CardDomain, "A set of cards that fast links join, or that share a NUMA node."),
    "DagState": (DagState, "`scheduled` until the first report. All but that and `running` are final."),
    "Effort": (Effort, "How hard to search for a plan."),
    "OnFailure": (OnFailure, "What follows a task's last failure."),
    "TaskState": (TaskState, "A task is `ready` once its needs are met and its hold has begun."),
    "NodeState": (NodeState, "Only a ready node takes new work."),
    "OnNodeLoss": (OnNodeLoss, "What happens to members on a node that goes down."),
    "ReservationState": (ReservationState, "`released`, `expired` and `preempted` are final."),
    "Role": (Role, "What a token may do."),
    "SeriesState": (SeriesState, "`released` once it was deleted, and else `ended` once it is over."),
    "OnConflict": (OnConflict, "Whether a series books all of its dates or none, or those that fit."),
    "Strategy": (StrategyName, "How a pool chooses among the nodes that fit."),
    "WhenFull": (WhenFull, "What to do with a request that finds no room."),
}
_NOTES = ("description", "default", "examples")
_NULL = {"type": "null"}


def tidy(document: Object) -> None:
    schemas = document["components"]["schemas"]
    shared = {
        name: _shape(TypeAdapter(annotation).json_schema()) | {"title": name, "description": description}
        for name, (annotation, description) in _SHARED_TYPES.items()
    }
    shapes = {name: _shape(schema) for name, schema in shared.items()}
    inline = [child for schema in schemas.values() for child in nested(schema)]
    for parameter in parameters(document):
        _drop_null(parameter["schema"])
    for schema in outermost(document):
        inline += [*nested(schema), schema]
    for schema in inline:
        _flatten(schema)
        title, shape = schema.pop("title", None), _shape(schema)
        if name := next((name for name in shapes if shapes[name] == shape), None):
            _refer(schema, name)
        elif title and "properties" in schema:  # pydantic writes a model out where its validation is put off
            schemas.setdefault(title, {"title": title, **schema})
            schema.clear()
            schema |= reference(title)
    document["components"]["schemas"] = dict(sorted((schemas | shared).items()))


def _shape(schema: Object) -> Object:
    return {key: value for key, value in schema.items() if key not in (*_NOTES, "title")}


def _refer(schema: Object, name: str) -> None:
    """Generators overlook a default that stands beside a `$ref`, so one with a default is wrapped."""
    notes = {key: schema[key] for key in _NOTES if key in schema}
    schema.clear()
    schema |= ({"allOf": [reference(name)]} if "default" in notes else reference(name)) | notes


def _flatten(schema: Object) -> None:
    """A union of unions is one union."""
    if "anyOf" in schema:
        schema["anyOf"] = [leaf for branch in schema["anyOf"] for leaf in branch.get("anyOf", [branch])]


def _drop_null(schema: Object) -> None:
    """A URL or a header cannot say null: an optional parameter is left out."""
    schema.pop("description", None)
    if _NULL in schema.get("anyOf", ()):
        schema["anyOf"].remove(_NULL)
        if len(schema["anyOf"]) == 1:
            schema |= schema.pop("anyOf")[0]
