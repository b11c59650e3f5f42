"""Laying what options say over a document."""

from berth.replies import Document


def overlaid(base: Document, over: Document) -> Document:
    """`base` with the fields of `over`. Mappings, such as labels, are merged key by key."""
    return base | {
        key: overlaid(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in over.items()
    }


def without_blanks(document: Document) -> Document:
    """Without what was set to nothing, as by `--quantum memory=`."""
    return {k: without_blanks(v) if isinstance(v, dict) else v for k, v in document.items() if v != ""}
