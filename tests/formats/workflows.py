"""Short ways to write Argo workflows and to read them."""

import yaml

from app.formats import argo
from app.settings import Limits

WORK = {"name": "work", "container": {"image": "busybox"}}


def call(name, template="work", **fields):
    return {"name": name, "template": template, **fields}


def dag(name, *tasks, **fields):
    return {"name": name, "dag": {"tasks": list(tasks), **fields}}


def steps(name, *groups):
    return {"name": name, "steps": list(groups)}


def parameters(**values):
    return {"parameters": [{"name": name, "value": value} for name, value in values.items()]}


def asking(**requests):
    return {"resources": {"requests": requests}}


def workflow(*templates, kind="Workflow", **spec):
    spec = {"entrypoint": templates[0]["name"], "templates": [*templates, WORK], **spec}
    return {"kind": kind, "metadata": {"name": "demo"}, "spec": spec}


def read(*documents, default_ms=1000, **limits):
    return argo.read(yaml.safe_dump_all(documents).encode(), Limits(**limits), default_ms)


def needs_of(*documents):
    return {task.id: set(task.needs) for task in read(*documents).tasks}


def only_task(template, **spec):
    [task] = read(workflow({"name": "main", **template}, **spec)).tasks
    return task


def tasks_of(*documents):
    return {task.id: task for task in read(*documents).tasks}
