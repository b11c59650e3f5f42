"""Making kubectl's list of nodes small enough for one request.

It must go whole: sent in parts with `missing=drain`, each part would drain the others.
"""

import json
from typing import Any

from berth import documents

_SMALL_BYTES = 2**19
"""A file up to this size goes as it is, and passes a proxy's usual limit of 1 MiB."""
_UNUSED = {
    "metadata": ("annotations", "managedFields", "ownerReferences", "finalizers"),
    "status": ("images", "volumesAttached", "volumesInUse", "runtimeHandlers", "config", "daemonEndpoints"),
}
_KEPT_OF_A_CONDITION = ("type", "status")


def trimmed(content: bytes) -> bytes:
    """Without indentation and the bulk that Berth does not read. Anything else is left as it is."""
    if len(content) <= _SMALL_BYTES:
        return content
    try:
        nodes = [node for document in documents.parse(content) for node in document.get("items", [document])]
        items = [_trimmed_node(node) for node in nodes]
    except (ValueError, TypeError, AttributeError, KeyError):
        return content
    return json.dumps({"kind": "List", "items": items}, separators=(",", ":")).encode()


def _trimmed_node(node: dict[str, Any]) -> dict[str, Any]:
    parts = {
        part: {key: value for key, value in (node.get(part) or {}).items() if key not in unused}
        for part, unused in _UNUSED.items()
    }
    conditions = parts["status"].get("conditions") or ()
    parts["status"]["conditions"] = [{key: each[key] for key in _KEPT_OF_A_CONDITION} for each in conditions]
    return node | parts
