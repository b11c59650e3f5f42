"""Run the simulation for longer: `python -m tests.simulation --seed 1 --steps 1000000`."""

import argparse
import time
from collections import Counter

from tests.simulation.coverage import never_reached
from tests.simulation.driver import EPISODE_STEPS, run_episode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the first episode; the next ones count up")
    parser.add_argument("--steps", type=int, default=100_000, help="commands in all")
    parser.add_argument(
        "--seconds", type=float, default=float("inf"), help="begin no episode after this long"
    )
    options = parser.parse_args()
    tally, stop_at = Counter(), time.monotonic() + options.seconds
    for seed, done in enumerate(range(0, options.steps, EPISODE_STEPS), options.seed):
        if time.monotonic() >= stop_at:
            break
        tally += run_episode(seed, min(EPISODE_STEPS, options.steps - done))
        print(
            f"Seed {seed} passed: {tally['steps']:,} steps in {time.process_time():.0f} s of CPU", flush=True
        )
    for (group, name), count in sorted(item for item in tally.items() if isinstance(item[0], tuple)):
        print(f"{group:8} {name or 'set-up and clearance':28} {count:>9,}")
    print("Never reached:", ", ".join(map(" ".join, sorted(never_reached(tally)))) or "nothing")
    print(f"{tally['steps']:,} steps in {tally['batches']:,} batches, and the auditor found nothing.")


if __name__ == "__main__":
    main()
