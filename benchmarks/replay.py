"""`berth replay` of a large and busy machine's log, beside that of the KTH log, which has as many jobs."""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.tables import print_table

_PROCESSORS, _JOBS_AN_HOUR = 80_000, 1_000
_LOAD = 1.15
"""The machine begins empty and takes hours to fill, so more is asked of it than it has."""
_HOUR = 3_600


def busy_log(jobs: int) -> str:
    """Sizes are powers of two up to 8,192, and run times are log-uniform. Half of the jobs come in arrays."""
    dice, submissions = random.Random(1), list[tuple[float, int, float, float, int]]()
    seconds = jobs * _HOUR / _JOBS_AN_HOUR
    while len(submissions) < jobs:
        is_array = dice.random() < 0.01
        powers = range(7 if is_array else 14)
        size = 2 ** dice.choices(powers, [0.7**power for power in powers])[0]
        at, length, user = dice.uniform(0, seconds), 720 ** dice.random(), dice.randrange(200)
        limit = length * dice.choice((1.2, 2, 3, 5))
        for _ in range(dice.randint(10, 200) if is_array else 1):
            submissions.append((at, size, length * dice.uniform(0.8, 1.2), limit, user))
    submissions = sorted(submissions[:jobs])
    unit = _LOAD * _PROCESSORS * seconds / sum(size * length for _, size, length, _, _ in submissions)
    return f"; MaxProcs: {_PROCESSORS}\n" + "".join(
        f"{number} {at:.0f} -1 {length * unit:.0f} {size} -1 -1 "
        f"{size} {limit * unit:.0f} -1 1 {user} -1 -1 -1 -1 -1 -1\n"
        for number, (at, size, length, limit, user) in enumerate(submissions, 1)
    )


def replay(log: Path, *options: str) -> tuple[dict, float]:
    """Its figures, and the seconds of CPU that it took."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [Path(sys.executable).with_name("berth"), "replay", log, *options, "--json"]
    figures = json.loads(subprocess.check_output(command))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if figures["never_ran"] or figures["cut_short"]:
        raise SystemExit("The audit failed: a job did not run in full.")
    return figures, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds swf/KTH-SP2.swf")
    kth = replay(parser.parse_args().data / "swf" / "KTH-SP2.swf", "--processors", "100")
    with tempfile.TemporaryDirectory() as folder:
        (log := Path(folder, "busy.swf")).write_text(busy_log(30_000))
        runs = {"KTH SP2, 100 processors": kth, f"Synthetic, {_PROCESSORS:,} processors": replay(log)}
    rows = [
        (
            name,
            f"{figures['jobs']:,}",
            f"{figures['slowdown']:.1f}",
            *(figures[wait] / _HOUR for wait in ("mean_wait", "longest_wait")),
            f"{seconds:.0f}",
            seconds / kth[1],
        )
        for name, (figures, seconds) in runs.items()
    ]
    waits = ("Mean bounded slowdown", "Mean wait, h", "Longest wait, h")
    print_table("Replays", ("Log", "Jobs", *waits, "CPU, s", "Times KTH's"), rows)


if __name__ == "__main__":
    main()
