"""An invented cluster in the middle of a working day, to look at in the dashboard.

`python -m examples.lively` fills the server at BERTH_URL; `make demo` does so for its own.
"""

import os
import random
from datetime import datetime, timedelta
from typing import Any

import httpx

TENANTS = {
    "genomics": {"quotas": {"training": {"gpu": 16}, "batch": {"cpu": 1792, "memory": "6Ti"}}},
    "platform": {"max_priority": 10, "quotas": {"batch": {"cpu": 768}}},
    "speech": {"weight": 2, "max_priority": 5, "quotas": {"training": {"gpu": 128}, "batch": {"cpu": 512}}},
    "vision": {"weight": 2, "max_priority": 5, "quotas": {"training": {"gpu": 112}, "batch": {"cpu": 512}}},
}
GPU_JOBS = {
    "speech": ["asr-finetune", "tts-vocoder", "diarise-eval", "asr-distil", "wake-word"],
    "vision": ["detector-sweep", "depth-train", "clip-ablation", "segment-eval", "video-encode"],
}
CPU_JOBS = {
    "genomics": ["joint-calling", "assembly", "imputation"],
    "platform": ["index-rebuild", "log-compaction"],
    "speech": ["resample-corpus"],
    "vision": ["frame-extract"],
}


def populate(client: httpx.Client) -> None:
    """Use only the pools `training` and `batch`, and only the public API."""
    cluster = Cluster(client)
    cluster.register()
    cluster.start_dags()
    cluster.open_banks()
    cluster.fill_training()
    cluster.fill_batch()
    cluster.break_things()
    cluster.queue_up()


class Cluster:
    def __init__(self, client: httpx.Client) -> None:
        self._client = client
        self._random = random.Random(7)
        self._now = datetime.fromisoformat(self._send("GET", "whoami")["now"])

    def register(self) -> None:
        self._send("PUT", "pools/training", {})
        self._send("PUT", "pools/batch", {"quantum": {"memory": "1Gi"}, "strategy": "spread"})
        h100 = {"cpu": 112, "memory": "2Ti", "gpu": 8, "gpu_memory": "80Gi"}
        a100 = {"cpu": 96, "memory": "1Ti", "gpu": 8, "gpu_memory": "40Gi"}
        nodes = [
            *_racks("training", "H100", ["a1", "a2"], h100),
            *_racks("training", "A100", ["a3"], a100),
            *_racks("batch", "EPYC", ["b1", "b2", "b3"], {"cpu": 128, "memory": "512Gi"}),
        ]
        self._send("POST", "nodes", {"nodes": nodes})
        for name, limits in TENANTS.items():
            self._send("PUT", f"tenants/{name}", limits)

    def start_dags(self) -> None:
        """Nothing drives them, so their running tasks are long ones."""
        samples = [f"s{number}" for number in range(1, 7)]
        calling = [_task("fetch-reads", [], "20m", 4), _task("index-genome", [], "30m", 16)]
        for number, sample in enumerate(samples):
            calling += [
                _task(f"align-{sample}", ["fetch-reads", "index-genome"], f"{150 + 37 * number % 110}m", 48),
                _task(f"dedup-{sample}", [f"align-{sample}"], f"{35 + 5 * number}m", 16),
                _task(f"call-{sample}", [f"dedup-{sample}"], f"{130 - 9 * number}m", 32),
            ]
        calling += [
            _task("genotype", [f"call-{sample}" for sample in samples], "90m", 64),
            _task("coverage", [f"dedup-{sample}" for sample in samples[:3]], "40m", 8),
            _task("report", ["genotype", "coverage"], "15m", 2),
        ]
        self._start_dag("variant-calling", "genomics", "batch", calling, ["fetch-reads", "index-genome"])
        retraining = [
            _task("snapshot", [], "15m", 8),
            *(_task(f"train-fold-{n}", ["snapshot"], f"{4 + n}h", 24, gpu=2) for n in range(1, 4)),
            *(_task(f"score-fold-{n}", [f"train-fold-{n}"], "45m", 8, gpu=1) for n in range(1, 4)),
            _task("publish", [f"score-fold-{n}" for n in range(1, 4)], "10m", 2),
        ]
        self._start_dag("nightly-retrain", "vision", "training", retraining, ["snapshot"])

    def open_banks(self) -> None:
        for name, cpu, holders in (("notebooks", 2, 27), ("job-drivers", 1, 11)):
            block, size = ({"cpu": cpu * n, "memory": f"{4 * cpu * n}Gi"} for n in (8, 1))
            bank = {"pool": "batch", "tenant": "platform", "block": block, "slice": size, "spare": 4}
            self._send("PUT", f"slice-banks/{name}", bank)
            for holder in range(1, holders + 1):
                self._send("PUT", f"slice-banks/{name}/slices/user-{holder:02}", {})

    def fill_training(self) -> None:
        h100, a100 = {"selector": {"model": "H100"}}, {"selector": {"model": "A100"}}
        self._book_gpus("asr-pretrain", "speech", 8, 31, count=6, same="rack", **h100)
        self._book_gpus("vit-giant", "vision", 8, 14, count=4, same="rack", **h100)
        rack = [f"a100-{number:02}" for number in range(5, 9)]
        self._book("firmware-update", "platform", "training", 4, 40, nodes=rack, exclusive=True)
        self._book_gpus("protein-fold", "genomics", 4, 20, count=3, apart="node", **a100)
        for number, share in enumerate((0.5, 0.25, 0.5, 0.25, 0.25, 0.5, 0.25)):
            tenant, node = list(GPU_JOBS)[number % 2], f"a100-{1 + number % 4:02}"
            self._book_gpus(f"notebook-{number + 1}", tenant, share, 5 + 4 * number, nodes=[node])
        self._book_gpus("vit-giant-stage-2", "vision", 8, 26, 18, count=6, same="rack", **h100)
        self._book_gpus("asr-long-context", "speech", 8, 30, 36, count=8, **h100)
        for number in range(64):
            tenant = self._random.choice(list(GPU_JOBS))
            name = f"{self._random.choice(GPU_JOBS[tenant])}-{number + 11}"
            hours_ahead = 0 if number < 21 else self._random.triangular(2, 110, 8)
            cards, hours = self._random.choice((2, 2, 4, 4, 4, 8)), self._random.randint(5, 22)
            self._book_gpus(name, tenant, cards, hours, hours_ahead, preemptible=number % 5 == 0)

    def fill_batch(self) -> None:
        for number in range(130):
            tenant = self._random.choice(["genomics", *CPU_JOBS])
            name = f"{self._random.choice(CPU_JOBS[tenant])}-{number + 101}"
            hours_ahead = 0 if number < 40 else self._random.triangular(1, 100, 10)
            cores = self._random.choice((16, 32, 48, 64, 96))
            resources = {"cpu": cores, "memory": f"{cores * self._random.choice((2, 2, 3, 4))}Gi"}
            self._book(name, tenant, "batch", self._random.randint(3, 26), hours_ahead, resources=resources)

    def break_things(self) -> None:
        self._send("PATCH", "nodes/h100-04", {"state": "down"})
        self._send("PATCH", "nodes/epyc-07", {"state": "draining"})

    def queue_up(self) -> None:
        for name, tenant, count, hours, priority in (
            ("detector-full-run", "vision", 4, 12, 5),
            ("tts-multilingual", "speech", 6, 8, 0),
            ("depth-scale-up", "vision", 5, 16, 0),
        ):
            self._book_gpus(name, tenant, 8, hours, count=count, priority=priority, when_full="queue")

    def _start_dag(self, name: str, tenant: str, pool: str, tasks: list[Any], done: list[str]) -> None:
        request = {"name": name, "tenant": tenant, "pool": pool, "tasks": tasks, "idle_timeout": "2d"}
        dag = self._send("POST", "dags", request | {"deadline": self._after(hours=14)})
        route = f"dags/{dag['id']}/tasks"
        for task in done:
            self._send("POST", f"{route}/{task}/report", {"status": "succeeded"})
        for task in self._send("GET", f"{route}?state=ready&wait=5")["items"]:
            self._send("POST", f"{route}/{task['id']}/report", {"status": "started"})

    def _book_gpus(
        self, name: str, tenant: str, cards: float, hours: float, hours_ahead: float = 0, **fields: object
    ) -> None:
        resources = {"gpu": cards, "cpu": 10 * cards, "memory": f"{round(112 * cards)}Gi"}
        self._book(name, tenant, "training", hours, hours_ahead, resources=resources, **fields)

    def _book(
        self, name: str, tenant: str, pool: str, hours: float, hours_ahead: float, **fields: object
    ) -> None:
        request = {
            "name": name,
            "tenant": tenant,
            "pool": pool,
            "duration": 3600 * hours,
            "when_full": "later",
        }
        start = {"start": self._after(hours=hours_ahead)} if hours_ahead else {}
        self._send("POST", "reservations", request | start | fields)

    def _after(self, hours: float) -> str:
        """On the hour, as people book."""
        return (self._now + timedelta(hours=hours + 1)).replace(minute=0, second=0, microsecond=0).isoformat()

    def _send(self, method: str, route: str, body: object = None) -> Any:
        return self._client.request(method, f"/v1/{route}", json=body).raise_for_status().json()


def _racks(pool: str, model: str, racks: list[str], capacity: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {
            "name": f"{model.lower()}-{number + 1:02}",
            "pool": pool,
            "capacity": capacity,
            "labels": {"model": model, "rack": racks[number // 8]},
        }
        for number in range(8 * len(racks))
    ]


def _task(name: str, needs: list[str], duration: str, cpu: int, gpu: int = 0) -> dict[str, Any]:
    resources = {"cpu": cpu, "memory": f"{3 * cpu}Gi", "gpu": gpu}
    return {"id": name, "needs": needs, "duration": duration, "resources": resources}


if __name__ == "__main__":
    token = os.environ.get("BERTH_TOKEN")
    with httpx.Client(
        base_url=os.environ.get("BERTH_URL", "http://127.0.0.1:8000"),
        headers={"Authorization": f"Bearer {token}"} if token else {},
        timeout=300,
    ) as server:
        populate(server)
