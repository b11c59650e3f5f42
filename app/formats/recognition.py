"""Telling a file's format, and telling someone who sent one of the wrong kind what to send."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from app.errors import InvalidRequestError
from app.formats.documents import read_yaml_stream
from app.settings import Limits

_BYTES_SEARCHED = 2**18


class _Format(NamedTuple):
    what: str
    route: str
    send: str
    mark: bytes
    """A pattern that its files match, and others rarely."""


def _key(name: bytes, value: bytes = b"") -> bytes:
    return rb"\b(?:%b)[\"']? ?: {0,9}[\"']?(?:%b)" % (name, value)


_FORMATS = {
    "argo": _Format(
        "an Argo workflow",
        "dags",
        "a Workflow, a CronWorkflow or a WorkflowTemplate, in YAML or JSON",
        _key(b"kind", rb"(?:Cron)?Workflow\b|(?:Cluster)?WorkflowTemplate\b"),
    ),
    "wfformat": _Format(
        "a WfFormat file",
        "dags",
        "a WfCommons instance in JSON, of version 1.0 to 1.5",
        rb'"workflow"\s{0,9}:\s{0,99}\{',
    ),
    "bijux": _Format(
        "a bijux graph", "dags", "a bijux-dag/v0.1 graph in JSON", rb'bijux-dag/|"edges"\s{0,9}:'
    ),
    "kubernetes": _Format(
        "a Kubernetes node list",
        "nodes",
        "the output of `kubectl get nodes -o json`",
        _key(b"kind", rb"Node(?:List)?\b") + b"|" + _key(b"allocatable"),
    ),
    "slurm": _Format(
        "a Slurm node list",
        "nodes",
        "slurm.conf, or the output of `scontrol show nodes` with or without --json",
        rb'(?im:^[ \t]{0,99}(?:NodeName|ClusterName|SlurmctldHost) ?=)|"sinfo"|' + _key(b"real_memory"),
    ),
    "csv": _Format(
        "a table of nodes",
        "nodes",
        "CSV with a header such as name,cpu,memory",
        rb'(?im:(?:^|[,;\t|\xbf]) ?"?name"? ?[,;\t|])',
    ),
}
_UNREAD = {
    "a zip archive or a spreadsheet's own file": rb"\APK\x03\x04",
    "a gzip archive": rb"\A\x1f\x8b",
    "a web page": rb"(?i)\A\s*<(?:!doctype html|html)",
    "XML": rb"\A<\?xml",
    "a Git LFS pointer": rb"\Aversion https://git-lfs",
    "a Kubeflow pipeline that is not yet compiled for Argo": _key(b"deploymentSpec|pipelineInfo"),
    "the table that `kubectl get nodes` prints": rb"(?m)^NAME +STATUS +ROLES",
    "the text of `kubectl describe nodes`": rb"(?m)^Allocatable:",
    "the table that `sinfo` prints": rb"(?m)^(?:PARTITION +AVAIL|NODELIST +NODES)",
    "a Slurm job script": rb"(?m)^#SBATCH ",
}
_SYNTAX_SLIPS = {
    "this looks like a Helm or Jinja template, so render it first": (
        rb"\{\{-? ?(?:\.Values|\.Release|if |include |range )|\{%"
    ),
    "remove the Markdown fence (```) around it": rb"\A\s*```",
    "JSON has no comments": rb"(?m)^[ \t]{0,99}//",
    "indent YAML with spaces, not tabs": rb"(?m)^\t[^\t\"{}\[\]]",
    "it holds a no-break space, which does not count as a space": rb"\xc2\xa0",
}
_SYNTAX_ERROR = re.compile(r"not valid (?:YAML|JSON)|a key must be text")
_KUBERNETES_KIND = re.compile(_key(b"kind", rb"(?!List\b)([A-Z][A-Za-z]{1,60})"))


def dag_format(data: bytes, limits: Limits) -> str:
    """By the keys at the top of the file, since deeper ones, such as labels, are the author's own."""
    documents = []
    with suppress(InvalidRequestError):
        documents = [each for each in read_yaml_stream(data, limits) if isinstance(each, dict)]
    if not documents:  # the reader of the format that it resembles gives the best advice
        resembled = (
            name for name, each in _FORMATS.items() if each.route == "dags" and re.search(each.mark, data)
        )
        return next(resembled, "berth")
    keys = {key for document in documents for key in document}
    if "tasks" in keys:
        return "berth"
    if keys & {"apiVersion", "kind"}:
        return "argo"
    if any(isinstance(document.get("workflow"), dict) for document in documents):
        return "wfformat"
    return "bijux" if keys & {"spec", "graph", "edges"} else "berth"


def inventory_format(data: bytes) -> str:
    """A file with no other format's mark is a table."""
    return next((name for name in ("kubernetes", "slurm") if re.search(_FORMATS[name].mark, data)), "csv")


@contextmanager
def expecting(format_name: str, data: bytes) -> Iterator[None]:
    """Add advice to the refusal of a file that is of another kind, or has a common slip in its syntax."""
    try:
        yield
    except InvalidRequestError as refusal:
        expected, head = _FORMATS[format_name], data[:_BYTES_SEARCHED]
        loc, cause = refusal.findings[0]
        is_ours = re.search(expected.mark, data)
        if is_ours:
            raise with_syntax_advice(refusal, data) from None
        if len(refusal.findings) > 1:
            raise
        if other := _recognised(head):
            loc, message = "", f"not {expected.what}: this looks like {other}; send {expected.send}"
        elif "send " in cause or (loc and not cause.startswith("not ")):
            raise
        else:
            message = f"{cause}; send {expected.send}"
        raise type(refusal).at(loc, message) from None


def with_syntax_advice(refusal: InvalidRequestError, data: bytes) -> InvalidRequestError:
    """The refusal, and what to change if it is for a common slip in the syntax."""
    loc, cause = refusal.findings[0]
    slips = (advice for advice, mark in _SYNTAX_SLIPS.items() if re.search(mark, data[:_BYTES_SEARCHED]))
    if not loc and _SYNTAX_ERROR.search(cause) and (slip := next(slips, None)):
        return refusal.at(loc, f"{cause}; {slip}")
    return refusal


def _recognised(head: bytes) -> str | None:
    for what, mark in _UNREAD.items():
        if re.search(mark, head):
            return what
    for name, each in _FORMATS.items():
        if re.search(each.mark, head):
            return f"{each.what}, which goes to /v1/{each.route}/from/{name}"
    if kind := _KUBERNETES_KIND.search(head):
        return f"a Kubernetes object of the kind {kind[1].decode()!r}"
    return None
