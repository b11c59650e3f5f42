"""From what `berth replay` was given to its report."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from app.errors import BerthError, InvalidRequestError, quoted, suggestion
from app.formats.documents import blaming
from app.formats.job_logs import JobLog
from app.ledger.model import DEFAULT_TENANT, NodeSpec, Window
from app.ledger.times import FOREVER, parse_instant
from app.replay import figures, logs, scenarios
from app.replay.history import HistorySource
from app.replay.model import Caveats, Job, Scenario
from app.replay.options import Baseline, Change
from app.replay.report import Report
from app.replay.simulation import simulate
from berth import units
from berth.cli import files, options
from berth.cli.exits import CommandError, Exit, bad_input
from berth.cli.overlays import overlaid, without_blanks
from berth.client import Client
from berth.replies import Document

LIVE = "berth"
"""In place of a file: the live service."""
_NO_POLICIES: Document = {"pool": {}, "tenants": {}}
_LARGEST_LOG_BYTES = 2**30
_FINDINGS_SHOWN = 20


def study(
    client: Client, baseline: Baseline, change: Change, compare: bool, on_progress: Callable[[str], object]
) -> Report:
    """Without `compare`, the baseline is not run if there is a change."""
    log = _read_log(baseline.log) if baseline.log else None
    processors = _processors(baseline, log)
    nodes, policies, notes = _cluster(client, baseline, processors)
    changed_nodes = _changed_nodes(nodes, processors, change, baseline.pool)
    changes = _policy_changes(change, baseline.pool)
    source: logs.LogSource | HistorySource
    if log is None:
        source = _read_history(client, baseline, on_progress)
    else:
        all_nodes = [*nodes, *changed_nodes]
        source = logs.LogSource(log, all_nodes, only_cpu=bool(processors), exact=baseline.exact_durations)
    _check_tenants(changes["tenants"], source.tenants | policies["tenants"].keys())
    unlimited: Document = {"tenants": {name: {} for name in sorted(source.tenants)}}
    # Tenants take turns on both sides of a comparison of their policies, so that it shows the policy alone.
    if log is None or policies["tenants"] or changes["tenants"] or change.half_life:
        policies = overlaid(unlimited, policies)
    elif len(source.tenants) > 1 and not change.fair_share:
        notes.append(
            "All tenants share one queue. With --fair-share they take turns, as they would in Berth."
        )
    changed = overlaid(overlaid(unlimited if change.fair_share else {}, policies), changes)
    with _blaming("The policy"):
        sides = {"Baseline": scenarios.build(baseline.pool, nodes, policies)}
        if change.words():
            sides["Change"] = scenarios.build(baseline.pool, changed_nodes, without_blanks(changed))
    caveats = Caveats(source.caveats.left_out, [*source.caveats.notes, *notes])
    columns = {}
    # The change goes first, so that a policy that Berth would refuse is refused at once.
    for name, scenario in list(reversed(sides.items()))[: None if compare else 1]:
        jobs = _some_jobs(source.jobs(scenario), caveats)
        columns[name] = _run(name, jobs, scenario, on_progress)
    title = Path(baseline.log).name if baseline.log else f"the history of pool {baseline.pool}"
    return Report(title, change.words(), list(reversed(columns.values())), figures.as_logged(jobs), caveats)


@contextmanager
def _blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except InvalidRequestError as refusal:
        first, *others = (": ".join(filter(None, finding)) for finding in refusal.findings[:_FINDINGS_SHOWN])
        raise CommandError(Exit.BAD_INPUT, f"{subject}: {first}", *others) from None
    except BerthError as refusal:
        raise bad_input(f"{subject}: {refusal.detail}") from None


def _read_log(path: str) -> JobLog:
    data = files.read_bytes(path)
    if path.endswith(".gz"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(_LARGEST_LOG_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise bad_input(f"Cannot unpack {path}: {error}.") from None
    if len(data) > _LARGEST_LOG_BYTES:
        raise bad_input(f"{path} is over 1 GiB; cut it to a shorter span.")
    with _blaming(path):
        return logs.read(data)


def _read_history(client: Client, baseline: Baseline, on_progress: Callable[[str], object]) -> HistorySource:
    with _blaming("The span"), blaming("", "--start or --end"):
        start_ms, end_ms = (
            text and parse_instant(options.instant(text)) for text in (baseline.start, baseline.end)
        )
    if start_ms and end_ms and end_ms <= start_ms:
        raise bad_input("Give an --end that is after --start.")
    # The service's clock, which need not agree with this machine's.
    now_ms = parse_instant(next(client.pools.availability(baseline.pool))["start"])
    span = Window(start_ms or 0, end_ms or FOREVER)
    return HistorySource(
        client, baseline.pool, span, now_ms, lambda read: on_progress(f"Read {read:,} bookings")
    )


def _processors(baseline: Baseline, log: JobLog | None) -> int | None:
    """The size of the machine, unless there are real nodes."""
    if baseline.nodes and baseline.processors:
        raise bad_input("Give --nodes or --processors, not both.")
    if log is None or baseline.nodes or baseline.processors:
        return baseline.processors
    if not log.processors:
        raise bad_input(f"Say what the jobs ran on: --processors N, --nodes FILE or --nodes {LIVE}.")
    return log.processors


def _cluster(
    client: Client, baseline: Baseline, processors: int | None
) -> tuple[list[NodeSpec], Document, list[str]]:
    """The baseline's nodes and policies, and notes on them."""
    pool, policies, notes = baseline.pool, _NO_POLICIES, []
    if baseline.log is None or baseline.nodes == LIVE:
        tenants = {tenant["name"]: scenarios.only_in(pool, tenant) for tenant in client.tenants.list()}
        policies = {"pool": dict(client.pools.get(pool)), "tenants": tenants}
        if policies["pool"]["queue"]["order"] == "arrival":
            del policies["pool"]["queue"]["patience"]  # so that `--order smallest` gets the default
        notes.append("The service's policies are those of today, and budgets begin unspent.")
    if processors:
        nodes, absent = [scenarios.machine(processors, pool)], 0
    elif baseline.nodes in (None, LIVE):
        listed = list(client.nodes.list(pool=pool))
        with _blaming("The service's nodes"):
            nodes, absent = scenarios.read_nodes(listed, pool), sum(node.state != "ready" for node in listed)
    else:
        with _blaming(path := str(baseline.nodes)):
            nodes, warnings = scenarios.read_inventory(files.read_bytes(path), pool)
        notes += warnings
        absent = sum(node.state != "ready" for node in nodes)
    if absent:
        notes.append(f"Nodes that are down or draining ({absent:,}) count as ready throughout.")
    return nodes, overlaid(policies, _read_policies(baseline.baseline_policy)), notes


def _read_policies(path: str | None) -> Document:
    with _blaming(path or ""):
        return scenarios.check_policies(files.read_mapping(path))


def _changed_nodes(
    nodes: list[NodeSpec], processors: int | None, change: Change, pool: str
) -> list[NodeSpec]:
    if change.add_processors:
        if not processors or processors + change.add_processors < 1:
            raise bad_input("--add-processors changes a machine of --processors N, and must leave it some.")
        nodes = [scenarios.machine(processors + change.add_processors, pool)]
    with _blaming("--remove-nodes"):
        removed = {
            name for text in change.remove_nodes or () for name in scenarios.matching_nodes(text, nodes)
        }
    with _blaming("--add-nodes"):
        for text in change.add_nodes or ():
            if Path(text).is_file():
                added = scenarios.read_inventory(files.read_bytes(text), pool).nodes
                if both := {node.name for node in added} & {node.name for node in nodes}:
                    raise InvalidRequestError.at("", f"there is a node {quoted(min(both))} already")
            else:
                added = scenarios.added_nodes(text, nodes, pool)
            nodes = [*nodes, *added]
    return [node for node in nodes if node.name not in removed]


def _policy_changes(change: Change, pool: str) -> Document:
    queue = options.stated(order=change.order, patience=change.patience, half_life=change.half_life)
    if queue.get("patience", "").lower() == "none":
        queue["patience"] = None
    tenants: Document = {}
    for name, weight in options.pairs(change.weight).items():
        try:
            tenants[name] = {"weight": float(weight)}
        except ValueError:
            raise bad_input(f"Write --weight as TENANT=NUMBER, not with {weight!r}.") from None
    for key, amount in options.pairs(change.quota).items():
        name, _, resource = key.rpartition(":")
        if not name:
            raise bad_input(f"Write --quota as TENANT:RESOURCE=AMOUNT, not with {key!r}.")
        tenants = overlaid(tenants, {name: {"quotas": {pool: {resource: amount}}}})
    given = {"pool": options.stated(strategy=change.strategy, queue=queue), "tenants": tenants}
    return overlaid(_read_policies(change.policy), given)


def _check_tenants(changed: Document, known: set[str]) -> None:
    """A misspelt name would otherwise change nothing, and say nothing."""
    parents = [fields.get("parent") for fields in changed.values()]
    for name in changed:
        if name not in known and name not in parents and name != DEFAULT_TENANT:
            hint = suggestion(name, known) or f"; the tenants are {units.some(sorted(known)) or 'none'}"
            raise bad_input(f"No job is of tenant {quoted(name)}{hint}")


def _some_jobs(jobs: list[Job], caveats: Caveats) -> list[Job]:
    if not any(job.is_counted for job in jobs):
        reasons = [f"Left out: {reason} ({number:,})" for reason, number in caveats.left_out.items()]
        if logs.NO_LIMIT in caveats.left_out:
            reasons.append("With --exact-durations each job is booked for its run time.")
        raise CommandError(Exit.BAD_INPUT, "There are no jobs to replay.", *reasons)
    return jobs


def _run(
    name: str, jobs: list[Job], scenario: Scenario, on_progress: Callable[[str], object]
) -> figures.Column:
    with _blaming(f"The {name.lower()}"):
        outcome = simulate(
            jobs, scenario, lambda done: on_progress(f"{name}: {done:,} of {len(jobs):,} jobs")
        )
    return figures.Column(name, outcome, figures.measure(outcome))
