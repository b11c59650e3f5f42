"""Run every benchmark in turn, each in a process of its own, and print their tables."""

import argparse
import subprocess
import sys

_WITH_DATA = (
    "conformance",
    "packing",
    "departures",
    "islands",
    "trace_replay",
    "psplib",
    "wfcommons",
    "margin",
    "learning",
    "queueing",
    "replay",
)
_WITHOUT = (
    "admission",
    "ledger_scale",
    "growth",
    "availability",
    "first_dag",
    "stalls",
    "neighbours",
    "leases",
    "tenant_tree",
    "usage",
    "bandwidth",
    "gangs",
    "near",
    "dag_scale",
    "dag_changes",
    "dag_costs",
    "fair_share",
    "slices",
    "sizing",
    "dashboard",
    "kubernetes_jobs",
    "kubernetes_pods",
    "slurm_bridge",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--data", required=True, help="the folder of data sets; see docs/benchmarks")
    parser.add_argument(
        "--placement", help="a venv that has OpenStack Placement, to measure it and Slurm too"
    )
    options = parser.parse_args()
    runs = {name: [] for name in _WITHOUT} | {name: ["--data", options.data] for name in _WITH_DATA}
    if options.placement:
        runs["peers"] = ["--placement", options.placement, "--slurm"]
    failed = []
    for name, arguments in runs.items():
        print(f"\n## {name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=False).returncode:
            failed.append(name)
    if failed:
        raise SystemExit(f"These did not finish: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
