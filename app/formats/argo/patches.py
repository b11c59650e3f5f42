"""Applying a `podSpecPatch`, which is YAML inside a string and may hold what only the run will know."""

import re

import msgspec

from app.errors import InvalidRequestError, quoted
from app.formats.argo import schema
from app.formats.argo.fields import patch_warnings
from app.formats.argo.merging import POD_KEYS, merged
from app.formats.argo.parameters import UnknownShapeError
from app.formats.argo.scheduling import Warn
from app.formats.documents import read_yaml_stream, shaped, without_nulls
from app.settings import Limits

_UNFILLED = re.compile(r"\{\{(?:(?!\{\{|\}\}).)*+\}\}")
_STAND_IN = "__unknown__"
"""Valid YAML in a placeholder's place, so that the rest of the patch can be read."""


def patched(pod: schema.Pod, text: str, limits: Limits, warn: Warn) -> schema.Pod:
    unfilled = _UNFILLED.findall(text)
    try:
        documents = read_yaml_stream(_UNFILLED.sub(_STAND_IN, text).encode(), limits)
        patch = shaped(without_nulls(documents[0]) if documents else {}, schema.Document, "a pod's spec")
        pod = shaped(merged(msgspec.to_builtins(pod), patch, POD_KEYS), schema.Pod, "a pod's spec")
    except InvalidRequestError as error:
        if not unfilled:
            raise ValueError(f"its podSpecPatch: {error.findings[0].message}") from None
        warn(
            "A `podSpecPatch` is not known before the run, so any resources or placement in it are left out "
            "and the plan may hold too little"
        )
        return pod
    if _STAND_IN.encode() in msgspec.json.encode(pod):
        raise UnknownShapeError(
            f"its podSpecPatch takes resources or placement from {quoted(' '.join(unfilled))}, "
            "which is not known before run time; give plain values"
        )
    for warning in patch_warnings(patch):
        warn(warning)
    return pod
