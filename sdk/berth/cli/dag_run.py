"""`berth dag run`: book a graph whose tasks have a `command`, and run it."""

import signal
from pathlib import Path
from typing import Any

from berth import units
from berth.cli import dag_options, dag_views, files, options, signals, terminal
from berth.cli.exits import CommandError, Exit, bad_input
from berth.cli.launching import Launching
from berth.cli.options import stated
from berth.cli.overlays import overlaid
from berth.client import Client
from berth.driver import Attempt, Work
from berth.launch import Job
from berth.launch.forecasts import MARGIN, workflow_name
from berth.models import Task
from berth.replies import Document
from berth.transport import route


def run(client: Client, file: options.File, launching: Launching, planning: dag_options.Planning) -> None:
    """Book a graph, and run each task's `command` where it is placed. The exit code is 0 if it succeeded."""
    launcher = launching.make_launcher(client)
    graph, commands = _split(files.read_mapping(file))
    default_duration = planning.pop("default_duration", None)
    given = planning | stated(defaults=stated(duration=default_duration), ttl=launching.ttl)

    def launch(task: Task) -> Work:
        if task.id not in commands:
            return Job()
        nodes = units.some(sorted({placement.node for placement in task.placements}))
        again = f" again (retry {task.attempt})" if task.attempt else ""
        terminal.note(f"{task.id}: started{again} {f'on {nodes}' if nodes else 'here'}")
        return launcher.start_task(dag.id, task, commands[task.id], launching.environment)

    with terminal.progress("Planning"):
        dag = client.dags.create(_with_defaults(overlaid(graph, given), file))
    with launcher.watch(route("dags", dag.id), dag.lease_token) as watchdog:
        launcher.load_nodes(dag.pool)
        terminal.note_warnings(dag)
        verb = "expected to end at" if dag.plan == "forecast" else "to end by"
        terminal.note(
            f"DAG {dag.id}: {units.count(len(dag.tasks), 'task')}, {verb} {units.instant(dag['end'])}."
        )
        # Ctrl-Z is caught and dropped: it would stop the renewals, and not the commands.
        with signals.handled([signal.SIGTSTP], lambda _: None):
            ended = client.drive(
                dag, launch, on_end=_note_end, stop_when_unreachable=launching.stop_when_unreachable
            )
        watchdog.dismiss()
    summary = f"The DAG ended as {ended.state}: {dag_views.tally(ended)}. {ended.reason or ''}".rstrip()
    if ended.state != "succeeded":
        raise CommandError(Exit.FAILED if ended.state == "failed" else Exit.LOST, summary)
    terminal.note(summary)


def _with_defaults(request: Document, file: str) -> Document:
    """A forecast, in which each task has the time that its author stated."""
    # Without learning nothing shortens a task, and a margin that was asked for is meant for every one.
    if request.get("learn") or "margin" not in request:
        request = request | {"defaults": {"guaranteed": True} | request["defaults"]}
    chosen: Document = {"when_full": "queue"}
    if not request.get("deadline") and request.get("plan") != "promise":
        chosen |= {"plan": "forecast", "margin": MARGIN}
    source = request.get("name") or (Path.cwd() if file == "-" else Path(file).resolve())
    return chosen | {"workflow": workflow_name(str(source))} | request


def _split(document: Document) -> tuple[Document, dict[str, list[str]]]:
    """The graph for Berth, which never sees a command, and each task's command by its id."""
    tasks, shared = document.get("tasks"), document.get("defaults") or {}
    if not (isinstance(tasks, list) and all(isinstance(each, dict) for each in (shared, *tasks))):
        raise bad_input("Give a DAG of Berth's own: `tasks`, each with an `id` and a `command`.")
    if document.get("open"):
        raise bad_input("An open DAG never ends by itself; take out `open`.")
    commands = {
        str(task.get("id")): _words(task.get("id"), command)
        for task in tasks
        if (command := task.get("command", shared.get("command"))) is not None
    }
    if not commands:
        raise bad_input(
            "No task has a `command`; to book a graph without running it, use `berth dag submit`."
        )
    return document | {
        "tasks": list(map(_without_command, tasks)),
        "defaults": _without_command(shared),
    }, commands


def _without_command(fields: Document) -> Document:
    return {name: value for name, value in fields.items() if name != "command"}


def _words(task_id: object, command: Any) -> list[str]:
    """Text is for a shell. A list is a program and its arguments, which no shell reads."""
    if isinstance(command, str):
        return ["/bin/sh", "-c", command]
    if isinstance(command, list) and command and all(type(word) in (str, int) for word in command):
        return list(map(str, command))
    raise bad_input(f"Give the command of task {task_id!r} as text or a list of texts, in quotes if need be.")


def _note_end(attempt: Attempt) -> None:
    terminal.note(
        f"{attempt.task.id}: ", (f"failed. {attempt.failure}", "red") if attempt.failure else "succeeded"
    )
