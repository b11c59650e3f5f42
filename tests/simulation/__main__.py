"""Run the simulation for longer: `python -m tests.simulation --seed 1 --steps 1000000`."""

import argparse
import gc
import os
import time
from collections import Counter
from multiprocessing import Pool

from tests.simulation.coverage import never_reached
from tests.simulation.driver import EPISODE_STEPS, run_episode


def _play(seed_and_steps):
    return run_episode(*seed_and_steps)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the first episode; the next ones count up")
    parser.add_argument("--steps", type=int, default=100_000, help="commands in all")
    parser.add_argument("--jobs", type=int, default=1, help="episodes at once")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    options = parser.parse_args()
    os.nice(10)  # it runs for hours, beside other work
    gc.freeze()
    gc.set_threshold(50_000)
    lengths = (min(EPISODE_STEPS, options.steps - done) for done in range(0, options.steps, EPISODE_STEPS))
    tally, began = Counter(), time.monotonic()
    with Pool(options.jobs) as pool:
        for seed, episode in enumerate(pool.imap(_play, enumerate(lengths, options.seed)), options.seed):
            tally, seconds = tally + episode, time.monotonic() - began
            print(f"Seed {seed} passed: {tally['steps']:,} steps in {seconds:.0f} s", flush=True)
            if seconds >= options.seconds:
                break
    for (group, name), count in sorted(item for item in tally.items() if isinstance(item[0], tuple)):
        print(f"{group:8} {name or 'set-up and clearance':28} {count:>9,}")
    print("Never reached:", ", ".join(map(" ".join, sorted(never_reached(tally)))) or "nothing")
    print(f"{tally['steps']:,} steps in {tally['batches']:,} batches, and the auditor found nothing.")


if __name__ == "__main__":
    main()
