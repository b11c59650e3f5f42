"""`berth replay` of a log: the figures, and each kind of change."""

import gzip
import random
from html.parser import HTMLParser
from pathlib import Path
from statistics import fmean

import pytest

from tests.lengths import sized
from tests.replay.logs import sacct, swf

SLURM_CONF = """
NodeName=g[1-2] CPUs=8 RealMemory=64000 Gres=gpu:a100:2
NodeName=c1 CPUs=8 RealMemory=64000 State=DRAIN
PartitionName=gpu Nodes=g[1-2]
PartitionName=cpu Nodes=c1
"""
TWO_GPUS = "cpu=2,gres/gpu=2,gres/gpu:a100=2,mem=8G,node=1"


def easy_backfilling(jobs, processors, patience):
    """Each job's wait, a second at a time. With `patience` the least work goes first, and else by arrival."""
    starts, waiting = {}, []

    def free_at(instant, booked):
        ends = ((starts[n] + jobs[n][3], jobs[n][2]) for n in booked)
        return processors - sum(size for end, size in ends if end > instant)

    def serve(now):
        def work(n):
            return jobs[n][2] * jobs[n][3]

        def running():
            return [n for n in starts if starts[n] + jobs[n][1] > now]

        waiting.sort(key=lambda n: (work(n) if patience and now - jobs[n][0] <= patience else 0, n))
        while waiting and jobs[waiting[0]][2] <= free_at(now, running()):
            starts[waiting.pop(0)] = now
        if waiting:
            size = jobs[waiting[0]][2]
            claim = min(end for n in running() if free_at(end := starts[n] + jobs[n][3], running()) >= size)
            for n in sorted(waiting[1:], key=lambda n: (work(n) if patience else jobs[n][3], n)):
                clears = now + jobs[n][3] <= claim or free_at(claim, running()) - size >= jobs[n][2]
                if clears and jobs[n][2] <= free_at(now, running()):
                    starts[n] = now
                    waiting.remove(n)

    now = 0
    while len(starts) < len(jobs):
        if any(starts[n] + jobs[n][1] == now for n in starts):
            serve(now)
        for n in (n for n, job in enumerate(jobs) if job[0] == now):
            waiting.append(n)
            serve(now)
        now += 1
    return [starts[n] - job[0] for n, job in enumerate(jobs)]


@pytest.mark.parametrize("patience", [None, 10**6])
@pytest.mark.parametrize("seed", range(sized(1, 4)))
def test_the_waits_are_those_of_easy_backfilling(offline, seed, patience):
    rng = random.Random(seed)
    jobs = [
        (submit, run := rng.randint(1, 60), rng.choice([1, 1, 2, 3, 5, 8, 16]), run + rng.randint(0, 90))
        for submit in sorted(rng.sample(range(300), 80))
    ]
    order = ["--order", "smallest", "--patience", patience] if patience else []
    found = offline.json("replay", swf(*jobs), "--processors", 16, *order)
    waits = easy_backfilling(jobs, 16, patience)
    slowdowns = [max(1, (wait + job[1]) / max(10, job[1])) for wait, job in zip(waits, jobs, strict=True)]
    assert (found["jobs"], found["longest_wait"], found["p95_wait"]) == (80, max(waits), sorted(waits)[75])
    assert (found["mean_wait"], found["slowdown"]) == pytest.approx((fmean(waits), fmean(slowdowns)))


@pytest.mark.parametrize("array", [70, 450])
def test_an_array_that_can_start_at_one_instant_does(offline, array):
    log = swf((0, 600, array, 600), *[(7, 30, 1, 60)] * array)
    found = offline.json("replay", log, "--processors", array)
    assert (found["jobs"], found["longest_wait"], found["span"]) == (array + 1, 593, 630)


def test_jobs_are_dropped_capped_and_named_by_the_rules_of_the_benchmark(offline):
    log = swf(
        (0, 500, 4, 100), (0, 50, 4, 100), (0, 9, 5, 9), (0, 0, 1, 9), (0, 9, 1, -1), header="; MaxProcs: 4\n"
    )
    found = offline.json("replay", log)
    assert (found["jobs"], found["mean_wait"], found["median_wait"], found["slowdown"]) == (2, 50, 50, 2)
    assert (found["span"], found["use"], found["baseline"]) == (150, {"cpu": 1}, None)
    assert found["left_out"] == {"no run time": 1, "no requested time": 1}
    assert [(each["cause"], each["ids"]) for each in found["never_ran_causes"]] == [("unsatisfiable", ["3"])]
    assert offline.json("replay", log, "--exact-durations")["jobs"] == 3
    Path("log.swf.gz").write_bytes(gzip.compress(Path(log).read_bytes()))
    assert offline.json("replay", "log.swf.gz") == found


def test_patience_is_a_day_unless_another_is_given(offline):
    hours = [(0, 30, 1, 30), (1, 10, 1, 10), (29, 1, 1, 1)]
    log = swf(*((submit * 3600, run * 3600, size, limit * 3600) for submit, run, size, limit in hours))
    smallest = ("replay", log, "--processors", 1, "--order", "smallest")
    assert offline.json(*smallest)["longest_wait"] == 29 * 3600
    assert offline.json(*smallest, "--patience", "none")["longest_wait"] == 30 * 3600


def test_a_job_of_a_million_processors_is_one_booking(offline):
    found = offline.json(
        "replay",
        swf(*[(0, 10, 10**6, 10)] * 2),
        "--processors",
        10**6,
        "--add-processors",
        10**6,
        "--compare",
    )
    assert (found["baseline"]["mean_wait"], found["mean_wait"]) == (5, 0)


def test_processors_are_spread_over_the_nodes_of_an_inventory(offline):
    Path("nodes.csv").write_text("name,cpu\na,8\nb,8\nc,4")
    found = offline.json(
        "replay", swf((0, 10, 20, 10), (0, 10, 12, 10), (0, 10, 21, 10)), "--nodes", "nodes.csv"
    )
    assert (found["jobs"], found["longest_wait"], found["never_ran"]) == (2, 10, 1)


@pytest.mark.parametrize(
    ("change", "longest_wait", "gpus"),
    [
        (["--add-nodes", "2:g1"], 0, 8),
        (["--add-nodes", "cpu=8,memory=64Gi,gpu=4,label.model=a100"], 0, 8),
        (["--add-nodes", "cpu=8,memory=64Gi,gpu=4,label.model=t4"], 600, 8),
        (["--add-nodes", "more.yaml"], 0, 8),
        (["--remove-nodes", "g2"], 1800, 2),
        (["--remove-nodes", "g[1-2]"], None, None),
        (["--remove-nodes", "partition.gpu=true", "--add-nodes", "g1"], 1800, 2),
        (["--remove-nodes", "c*"], 600, 4),
        (["--quota", "vision:gpu=2"], 1800, 4),
    ],
)
def test_nodes_and_quotas_are_changed_beside_the_baseline(offline, change, longest_wait, gpus):
    Path("slurm.conf").write_text(SLURM_CONF)
    Path("more.yaml").write_text(
        "- {name: x, capacity: {cpu: 8, memory: 64Gi, gpu: 4}, labels: {model: a100, partition.gpu: 'true'}}"
    )
    found = offline.json(
        "replay", sacct(*[(10, TWO_GPUS)] * 4), "--nodes", "slurm.conf", "--compare", *change
    )
    assert (found["baseline"]["longest_wait"], found["baseline"]["use"]["gpu"]) == (600, 1)
    assert (found["longest_wait"], found["capacity"].get("gpu")) == (longest_wait, gpus)


def test_a_slurm_job_keeps_its_nodes_and_its_partition(offline):
    Path("slurm.conf").write_text(SLURM_CONF)
    log = sacct(
        (10, "cpu=4,gres/gpu=3,node=2"),
        (10, "cpu=3,node=3"),
        (10, "cpu=8,node=1", "speech", "cpu"),
        (10, "cpu=1,node=1", "speech", "cpu"),
    )
    found = offline.json("replay", log, "--nodes", "slurm.conf")
    assert found["never_ran_causes"][0]["ids"] == ["2"]
    assert found["use"]["gpu"] == 3 / 4 / 2
    assert {name: each["longest_wait"] for name, each in found["tenants"].items()} == {
        "vision": 0,
        "speech": 600,
    }
    assert any("down or draining (1)" in note for note in found["notes"])


def test_tenants_take_turns_only_when_asked_and_policies_bind(offline):
    log = swf((0, 1000, 1, 1000, 1), (0, 10, 1, 10, 1), (0, 10, 1, 10, 1), (0, 10, 1, 10, 2))

    def second_groups_wait(*words):
        return offline.json("replay", log, "--processors", 2, *words)["tenants"]["group-2"]["mean_wait"]

    assert (second_groups_wait(), second_groups_wait("--fair-share")) == (20, 10)
    Path("policy.yaml").write_text(
        "pool: {max_duration: 100}\n"
        "tenants: {group-2: {parent: physics}, physics: {budgets: {default: {cpu: 0}}}}"
    )
    found = offline.json("replay", log, "--processors", 2, "--policy", "policy.yaml")
    causes = {each["cause"]: each["ids"] for each in found["never_ran_causes"]}
    assert causes == {"invalid_request": ["1"], "budget_exceeded": ["4"]}
    assert offline.json("replay", log, "--processors", 2, "--baseline-policy", "policy.yaml")["jobs"] == 2


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.names, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, name, attributes):
        self.names.append(name)
        self.attributes.update(dict(attributes))

    def handle_data(self, text):
        self.text += text


def test_the_terminal_and_the_page_show_both_sides_and_keep_text_as_text(offline):
    hostile = "<script>[red]x"
    log = sacct((10, "cpu=2"), (10, "cpu=2", hostile), (10, "cpu=5"))
    shown = offline("replay", log, "--processors", 2, "--add-processors", 2, "--html", "page.html").stdout
    rows = [line.split() for line in shown.splitlines()]
    assert ["Mean", "wait", "0s", "5m", "0s", "-100.0%"] in rows
    assert [hostile, "1", "10m", ">", "0s"] in [row[:5] for row in rows]
    assert "Change: 1 job (unsatisfiable), such as 3." in shown
    page = Tags(Path("page.html").read_text())
    assert (page.names.count("svg"), page.names.count("polyline")) == (4, 6)
    assert "script" not in page.names
    assert not page.attributes & {"src", "href"}
    assert hostile in page.text


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "--processors N"),
        (["--history"], "either a LOG"),
        (["--processors", 4, "--nodes", "log.swf"], "not both"),
        (["--nodes", "log.swf"], "`name` column"),
        (["--processors", 4, "--order", "fastest"], "pool.queue.order"),
        (["--processors", 4, "--patience", "soon"], "not a duration"),
        (["--processors", 4, "--quota", "grup-1:cpu=1"], "did you mean 'group-1'"),
        (["--processors", 4, "--quota", "cpu=1"], "TENANT:RESOURCE=AMOUNT"),
        (["--processors", 4, "--weight", "group-1=much"], "TENANT=NUMBER"),
        (["--processors", 4, "--add-nodes", "mashine"], "did you mean 'machine'"),
        (["--processors", 4, "--add-nodes", "999999:cpu=1"], "100,000 nodes"),
        (["--processors", 4, "--remove-nodes", "x*"], "no node matches"),
        (["--processors", 4, "--add-processors", -4], "must leave it some"),
        (["--processors", 4, "--html", "no/such/page.html"], "Cannot write"),
    ],
)
def test_bad_input_names_its_cause(offline, words, cause):
    assert cause in offline("replay", swf((0, 1, 1, 1)), *words, exits=2).stderr


def test_the_warnings_of_an_inventory_are_among_the_notes(offline):
    Path("nodes.csv").write_text("name,cpu,memory\na,8,")
    found = offline.json("replay", swf((0, 10, 2, 10)), "--nodes", "nodes.csv")
    assert any("An empty `memory` cell" in note for note in found["notes"])
