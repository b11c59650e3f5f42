"""An invented institute: its nodes, its tree of tenants and its people, set up through the public API."""

import random
from datetime import datetime
from typing import Any

import httpx

TENANTS: dict[str, dict[str, Any]] = {
    "ai-lab": {"max_priority": 5, "quotas": {"training": {"gpu": 184}}},
    "speech": {
        "parent": "ai-lab",
        "weight": 2,
        "max_priority": 5,
        "quotas": {"training": {"gpu": 128}, "batch": {"cpu": 512}},
        "budgets": {"training": {"gpu": 60_000}},
    },
    "vision": {
        "parent": "ai-lab",
        "weight": 2,
        "max_priority": 5,
        "quotas": {"training": {"gpu": 112}, "batch": {"cpu": 512}},
        "budgets": {"training": {"gpu": 50_000}},
    },
    "genomics": {"quotas": {"training": {"gpu": 16}, "batch": {"cpu": 1792, "memory": "6Ti"}}},
    "platform": {"max_priority": 10, "quotas": {"batch": {"cpu": 768}}},
    "teaching": {},
    "students": {"parent": "teaching", "may_borrow": False, "user_quotas": {"training": {"gpu": 1}}},
}
PEOPLE = {
    "speech": ["amara", "jonas", "mei"],
    "vision": ["ines", "kofi", "tomas"],
    "genomics": ["priya", "lars"],
    "platform": ["noor"],
    "teaching": ["elena"],
    "students": ["s-2041", "s-2077", "s-2103"],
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
PROJECTS = {
    "speech": ["multilingual-asr", "voices"],
    "vision": ["street-scenes", "foundation"],
    "genomics": ["biobank"],
    "teaching": ["ml-course"],
}


class Institute:
    """It uses only the pools `training` and `batch`."""

    def __init__(self, client: httpx.Client) -> None:
        self._client = client
        self._staffing = random.Random(3)

    def register(self) -> None:
        self.send("PUT", "pools/training", {"max_duration": "7d", "max_grace": "10m"})
        self.send("PUT", "pools/batch", {"quantum": {"memory": "1Gi"}, "strategy": "spread"})
        h100 = {
            "capacity": {"cpu": 112, "memory": "2Ti", "gpu_memory": "80Gi"},
            "gpus": [{"island": "nvswitch", "numa": card // 4} for card in range(8)],
        }
        a100 = {
            "capacity": {"cpu": 96, "memory": "1Ti", "gpu_memory": "40Gi"},
            "gpus": [{"island": f"nv{card // 4}", "numa": card // 4} for card in range(8)],
        }
        nodes = [
            *_racks("training", "H100", ["a1", "a2"], h100),
            *_racks("training", "A100", ["a3"], a100),
            *_racks("batch", "EPYC", ["b1", "b2", "b3"], {"capacity": {"cpu": 128, "memory": "512Gi"}}),
        ]
        self.send("POST", "nodes", {"nodes": nodes})
        for name, limits in TENANTS.items():
            self.send("PUT", f"tenants/{name}", limits)

    def owner(self, tenant: str) -> dict[str, object]:
        """The fields that make a booking the work of one of the tenant's people, for one of its projects."""
        labels = {"project": self._staffing.choice(PROJECTS[tenant])} if tenant in PROJECTS else {}
        return {"tenant": tenant, "user": self._staffing.choice(PEOPLE[tenant]), "labels": labels}

    def now(self) -> datetime:
        return datetime.fromisoformat(self.send("GET", "whoami")["now"])

    def send(self, method: str, route: str, body: object = None) -> Any:
        reply = self._client.request(method, f"/v1/{route}", json=body)
        if reply.is_error:
            raise RuntimeError(f"{method} {route}: {reply.text}")
        return reply.json()


def gpu_member(cards: float) -> dict[str, object]:
    return {"gpu": cards, "cpu": 10 * cards, "memory": f"{round(112 * cards)}Gi"}


def task(name: str, needs: list[str], duration: str, cpu: int, gpu: int = 0) -> dict[str, Any]:
    """Its kind is its name without the last part, if that numbers it."""
    resources = {"cpu": cpu, "memory": f"{3 * cpu}Gi", "gpu": gpu}
    kind = name.rpartition("-")[0] if name[-1].isdigit() else name
    return {"id": name, "kind": kind, "needs": needs, "duration": duration, "resources": resources}


def retraining() -> list[dict[str, Any]]:
    return [
        task("snapshot", [], "15m", 8),
        *(task(f"train-fold-{n}", ["snapshot"], "6h", 24, gpu=2) for n in range(1, 4)),
        *(task(f"score-fold-{n}", [f"train-fold-{n}"], "45m", 8, gpu=1) for n in range(1, 4)),
        task("publish", [f"score-fold-{n}" for n in range(1, 4)], "10m", 2),
    ]


def _racks(pool: str, model: str, racks: list[str], hardware: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {
            "name": f"{model.lower()}-{number + 1:02}",
            "pool": pool,
            "labels": {"model": model, "rack": racks[number // 8]},
            **hardware,
        }
        for number in range(8 * len(racks))
    ]
