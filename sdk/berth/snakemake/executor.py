"""`snakemake --executor berth`."""

import asyncio
import itertools
import os
import shutil
import signal
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Optional
from urllib.parse import quote

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

from berth import defaults, times, units
from berth.client import Client
from berth.driver import STEP_SECONDS, Work
from berth.errors import BerthError
from berth.launch import Launcher
from berth.launch.forecasts import MARGIN, workflow_name
from berth.models import Dag, Task
from berth.snakemake import attempt, jobs
from berth.snakemake.plan import Plan
from berth.snakemake.resources import Translator
from berth.snakemake.run import Submission, WorkflowRun
from berth.transport import finish, route

_LOGS = Path(".snakemake", "berth_logs")
_IDLE_TIMEOUT = "30d"
"""Local jobs can take any time. The ttl is what frees the plan of a run that has died."""
_UNLIMITED_JOBS = 10**6


def _setting(description: str, default: str | bool | None = None) -> Any:
    return field(default=default, metadata={"help": description})


@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    # Snakemake reads these annotations, and knows only `Optional`.
    pool: Optional[str] = _setting("The pool to book in.", defaults.POOL)  # noqa: UP045
    tenant: Optional[str] = _setting("Whom it is for, if not the token's tenant.")  # noqa: UP045
    priority: Optional[int] = _setting("Higher is served first.")  # noqa: UP045
    node: Optional[str] = _setting("This machine's node, if not its host name.")  # noqa: UP045
    launcher: Optional[str] = _setting("How to reach nodes: ssh or slurm. Or set BERTH_LAUNCHER.")  # noqa: UP045
    deadline: Optional[str] = _setting("Book a promise that ends by this time, or within +2h.")  # noqa: UP045
    stop_when_unreachable: bool = _setting("Stop the jobs after five minutes without Berth.", False)


common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    pass_envvar_declarations_to_cmd=False,  # the launcher passes them where `ps` does not show them
    auto_deploy_default_storage_provider=False,
)


class Executor(RemoteExecutor):
    _plan: Plan
    _jobs_seen: int

    def __post_init__(self) -> None:
        if self.workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError("Berth starts no jobs itself, so --immediate-submit cannot be used with it.")
        if threading.current_thread() is threading.main_thread():  # Ctrl-Z would stop the renewals
            signal.signal(signal.SIGTSTP, lambda *_: None)
        self._run: WorkflowRun | None = None
        self._on_shutdown = ExitStack()
        self._ending = threading.Event()
        self._driving = threading.Thread(target=self._drive, daemon=True)

    def run_job(self, job: Any) -> None:
        self.run_jobs([job])

    def run_jobs(self, due: list[Any]) -> None:
        try:
            run = self._run or self._book()
            specs = [jobs.spec_of(job, self._translator) for job in due]
            if len(self.dag) != self._jobs_seen or any(spec.key not in self._plan.entries for spec in specs):
                self._jobs_seen = len(self.dag)
                run.extend(jobs.remaining(self.dag, self._translator))
            run.submit(
                [
                    Submission(job, spec, self.format_job_exec(job))
                    for job, spec in zip(due, specs, strict=True)
                ]
            )
        except BerthError as error:
            raise _workflow_error(error) from None

    def format_job_exec(self, job: Any) -> str:
        python, command = self.get_python_executable(), str(super().format_job_exec(job))
        return command.replace(f"{python} -m snakemake ", f"{python} -m {attempt.__name__} ", 1)

    def _book(self) -> WorkflowRun:
        settings, scheduler = self.executor_settings, self.workflow.scheduler
        client = Client(retry_for=defaults.TTL_SECONDS)
        self._launcher = Launcher(
            client, here=settings.node, directory=str(self.workflow.workdir_init), backend=settings.launcher
        )
        pool = client.with_options(retry_for=10).pools.get(settings.pool)
        nodes, limited = self._launcher.load_nodes(pool.name), self.workflow.resource_settings.resources
        self._translator = Translator(pool.capacity, nodes, set(limited.keys()), self.logger.warning)
        self._jobs_seen = len(self.dag)
        most_jobs = self.workflow.resource_settings.nodes
        request = {
            "name": f"snakemake {Path.cwd().name}",
            "pool": pool.name,
            "tenant": settings.tenant,
            "priority": settings.priority or 0,
            "max_parallel": most_jobs if most_jobs and most_jobs < _UNLIMITED_JOBS else None,
            "open": True,
            "learn": True,
            "workflow": workflow_name(str(Path(self.workflow.main_snakefile).resolve())),
            "margin": MARGIN,
            **(
                {"deadline": times.from_now(settings.deadline)} if settings.deadline else {"plan": "forecast"}
            ),
            "when_full": "queue",
            "on_failure": "continue",
            "ttl": defaults.TTL_SECONDS,
            "idle_timeout": _IDLE_TIMEOUT,
        }
        remaining = jobs.remaining(self.dag, self._translator)
        self._plan = Plan(client, request, remaining, pool.max_duration)
        dag = self._plan.dag
        self._watchdog = self._on_shutdown.enter_context(
            self._launcher.watch(route("dags", dag.id), dag.lease_token)
        )
        self._run = WorkflowRun(
            client,
            self._plan,
            self,
            keep_going=scheduler.keepgoing,
            stop_when_unreachable=settings.stop_when_unreachable,
        )
        self._driving.start()
        self.on_growth(dag)
        # Berth keeps to --jobs from here on. If Snakemake did too, each would pick other jobs first.
        scheduler.resources["_nodes"] += _UNLIMITED_JOBS
        scheduler._open_jobs.release()
        return self._run

    def on_growth(self, dag: Dag) -> None:
        kind = "Expected" if dag.plan == "forecast" else "Promised"
        end = units.instant(dag["end"])
        blocked = sum(task.start is None and task.state == "waiting" for task in dag.tasks)
        more = f" Of those, {blocked} wait for room and are not in that time." if blocked else ""
        self.logger.info(
            f"Berth booked {len(self._plan.entries)} jobs as DAG {dag.id}. {kind} end: {end}.{more}"
        )

    def _drive(self) -> None:
        run, scheduler = self._run, self.workflow.scheduler
        try:
            while run and not self._ending.wait(STEP_SECONDS):
                # Before it exits Snakemake waits for all that it has handed over, started or not.
                is_exiting = scheduler._user_kill or (scheduler.failed and not scheduler.keepgoing)
                if is_exiting and (withdrawn := run.withdraw()):
                    with scheduler._lock:
                        scheduler.running.difference_update(submission.job for submission in withdrawn)
                    scheduler._open_jobs.release()
                finish(run.step())
        except Exception as error:
            scheduler.executor_error_callback(
                _workflow_error(error) if isinstance(error, BerthError) else error
            )

    def launch(self, submission: Submission, task: Task) -> Work:
        job = submission.job
        folder, stem = _LOGS / quote(job.name, safe=""), f"{job.jobid}.{job.attempt}"
        log = submission.log = _unused(lambda n: folder / (f"{stem}.log" if n == 1 else f"{stem}.{n}.log"))
        self.run_job_pre(job)
        self.report_job_submission(SubmittedJobInfo(job, f"{self._plan.dag.id}/{task.id}"))
        self.logger.info(f"Job {job.jobid} runs on {task.placements[0].node}; its output is in {log}.")
        log.parent.mkdir(parents=True, exist_ok=True)
        environment = {"PATH": os.getenv("PATH", os.defpath), **self.envvars()}
        with log.open("wb") as output:
            command = ["/bin/sh", "-c", submission.command]
            return self._launcher.start_task(
                self._plan.dag.id,
                task,
                command,
                environment,
                output=output,
                tasks_per_node=submission.spec.tasks_per_node,
            )

    def on_requeue(self, submission: Submission, seconds: float) -> None:
        kept = [str(submission.log)]
        for log in filter(Path.is_file, map(Path, submission.job.log)):  # the next run removes these
            with suppress(OSError):
                kept.append(str(shutil.copy(log, _unused(partial(_stopped_log, log)))))
        self.logger.warning(
            f"Job {submission.job.jobid} was stopped after {seconds:.0f}s, since another booking needs its "
            f"room. It will run again, with more time. Its log so far is kept in {' and '.join(kept)}."
        )

    def on_done(self, submission: Submission, failure: str | None) -> None:
        if self._ending.is_set():
            return
        info, log = SubmittedJobInfo(submission.job), submission.log
        if failure is None:
            self.report_job_success(info)
        else:
            self.report_job_error(info, f"{failure} ", aux_logs=[str(log)] if log and log.exists() else [])

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        """`shutdown` follows, and stops whatever still runs."""

    def shutdown(self) -> None:
        self._ending.set()
        if run := self._run:
            self._run = None
            self._driving.join()
            try:
                run.end()
                self._watchdog.dismiss()
            except BerthError as error:
                self.logger.info(f"DAG {run.dag_id} could not be ended, and will expire. {error}")
        self._on_shutdown.close()
        super().shutdown()

    async def check_active_jobs(self, active_jobs: list[SubmittedJobInfo]) -> AsyncIterator[SubmittedJobInfo]:
        """Jobs are reported as they end, so none is left for Snakemake to poll."""
        for job in active_jobs[:0]:
            yield job

    async def sleep(self) -> None:
        await asyncio.sleep(STEP_SECONDS)  # `shutdown` waits for this


def _unused(path_for: Callable[[int], Path]) -> Path:
    return next(path for path in map(path_for, itertools.count(1)) if not path.exists())


def _stopped_log(log: Path, number: int) -> Path:
    return log.with_name(f"{log.name}.stopped-{number}")


def _workflow_error(error: BerthError) -> Exception:
    task = f" (job {error.problem.task})" if error.problem and error.problem.task else ""
    failure: Exception = WorkflowError(f"Berth{task}: {error}")
    return failure
