"""`berth dag run`: book a graph whose tasks have a `command`, and run it."""

import signal
from typing import Any

from berth.api.dags import Task
from berth.cli import dag_options, dag_views, files, launching, options, signals, terminal, units
from berth.cli.connection import connected
from berth.cli.exits import CommandError, Exit, bad_input
from berth.cli.options import stated
from berth.client import Client
from berth.driver import Attempt, Work
from berth.launch import Job
from berth.replies import Document


@connected
def run(
    client: Client,
    file: options.File,
    pool: options.Pool = None,
    within: options.Within = None,
    tenant: options.Tenant = None,
    name: options.BookingName = None,
    start: options.Start = None,
    deadline: options.Deadline = None,
    effort: dag_options.Effort = None,
    default_duration: dag_options.DefaultDuration = None,
    margin: dag_options.Margin = None,
    priority: options.Priority = None,
    when_full: dag_options.WhenFull = None,
    learn: dag_options.Learn = False,
    node: launching.Here = None,
    ttl: launching.Ttl = launching.TTL,
    grace: launching.Grace = launching.GRACE,
    env: launching.Environment = None,
    chdir: launching.Directory = None,
) -> None:
    """Book a graph, and run each task's `command` where it is placed. The exit code is 0 if it succeeded."""
    launcher, environment = launching.launcher(client, node, chdir, grace, ttl), launching.environment(env)
    graph, commands = _split(files.read_mapping(file))
    given = stated(
        pool=pool,
        within=within,
        tenant=tenant,
        name=name,
        start=options.instant(start),
        deadline=options.instant(deadline),
        effort=effort,
        defaults=stated(duration=default_duration),
        margin=options.finite("--margin", margin),
        priority=priority,
        when_full=when_full,
        learn=learn,
        ttl=ttl,
    )

    def launch(task: Task) -> Work:
        if task.id not in commands:
            return Job()
        nodes = units.some(sorted({placement.node for placement in task.placements}))
        terminal.note(f"{task.id}: started {f'on {nodes}' if nodes else 'here'}")
        variables = {"BERTH_DAG": dag.id, "BERTH_TASK": task.id, "BERTH_ATTEMPT": str(task.attempt)}
        return launcher.start(task.placements, commands[task.id], environment | variables)

    with terminal.progress("Planning"):
        dag = client.dags.create(files.overlaid({"when_full": "queue"} | graph, given))
    terminal.warn(dag)
    terminal.note(
        f"DAG {dag.id}: {units.count(len(dag.tasks), 'task')}, to end by {units.instant(dag['end'])}."
    )
    # Ctrl-Z is caught and dropped: it would stop the renewals, and not the commands.
    with signals.handled([signal.SIGTSTP], lambda _: None):
        ended = client.drive(dag, launch, on_end=_note_end)
    summary = f"The DAG ended as {ended.state}: {dag_views.tally(ended)}. {ended.reason or ''}".rstrip()
    if ended.state != "succeeded":
        raise CommandError(Exit.FAILED if ended.state == "failed" else Exit.LOST, summary)
    terminal.note(summary)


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
