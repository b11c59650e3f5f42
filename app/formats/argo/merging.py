"""Kubernetes' strategic merge, by which Argo applies defaults, a WorkflowTemplate and a podSpecPatch."""

from collections.abc import Mapping
from typing import Any

POD_KEYS = dict.fromkeys(("containers", "initContainers"), "name")
"""The lists that merge item by item, with the key that matches their items. Other lists are replaced."""
ARGO_KEYS = dict.fromkeys(("templates", "sidecars", "initContainers", "parameters"), "name") | {
    "tolerations": "key"
}


def merged(base: Any, over: Any, keys: Mapping[str, str], field: str = "") -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        if over.get("$patch") == "replace":
            return over
        return base | {name: merged(base.get(name), value, keys, name) for name, value in over.items()}
    if isinstance(base, list) and isinstance(over, list) and field in keys:
        return _merged_items(base, over, keys, keys[field])
    return over


def _merged_items(base: list[Any], over: list[Any], keys: Mapping[str, str], key: str) -> list[Any]:
    def identity(item: object) -> str | None:
        value = item.get(key) if isinstance(item, dict) else None
        return value if isinstance(value, str) and value else None

    items = list(base)
    positions = {identity(item): position for position, item in enumerate(base) if identity(item)}
    for item in over:
        if (position := positions.pop(identity(item), None)) is None:
            items.append(item)
        else:
            items[position] = merged(items[position], item, keys)
    return [item for item in items if not (isinstance(item, dict) and item.get("$patch") == "delete")]
