"""Short ways to write, submit and drive DAGs over HTTP."""

from app.ledger.times import parse_instant
from tests.harness import EPOCH_MS, expect


def cpu_task(name, duration, *needs, cpu=1, **fields):
    return {"id": name, "duration": duration, "needs": needs, "resources": {"cpu": cpu}, **fields}


def ask(client, *tasks, dry_run=False, **fields):
    return client.post("/v1/dags", json={"tasks": tasks, **fields}, params={"dry_run": dry_run})


def submit(client, *tasks, answer=201, **fields):
    return expect(ask(client, *tasks, **fields), answer)


def windows(dag):
    """Each task's start and end in seconds of the simulated clock; None where it has none."""
    return {
        task["id"]: task["start"]
        and tuple((parse_instant(task[edge]) - EPOCH_MS) / 1000 for edge in ("start", "end"))
        for task in dag["tasks"]
    }


class Driven:
    """A DAG as its scheduler sees it."""

    def __init__(self, client, *tasks, **fields):
        self.client = client
        self.id = submit(client, *tasks, **fields)["id"]

    def send(self, task, status, attempt=0, **fields):
        body = {"status": status, "attempt": attempt, **fields}
        return self.client.post(f"/v1/dags/{self.id}/tasks/{task}/report", json=body)

    def report(self, task, status, attempt=0, **fields):
        return expect(self.send(task, status, attempt, **fields), 200)

    def grow(self, *tasks, key=None, query=None, **fields):
        """The response to a request that adds tasks."""
        body, headers = {"tasks": tasks, **fields}, {"Idempotency-Key": key} if key else {}
        return self.client.post(f"/v1/dags/{self.id}/tasks", json=body, params=query, headers=headers)

    def add(self, *tasks, **fields):
        return expect(self.grow(*tasks, **fields), 200)

    def close(self):
        return expect(self.client.patch(f"/v1/dags/{self.id}", json={"open": False}), 200)

    def cancel(self):
        return expect(self.client.delete(f"/v1/dags/{self.id}"), 200)

    def refused(self, task, status, attempt=0):
        return expect(self.send(task, status, attempt), 409, "invalid_state")

    def read(self):
        return self.client.read(f"dags/{self.id}")

    def task(self, name):
        return next(task for task in self.read()["tasks"] if task["id"] == name)

    def windows(self):
        return windows(self.read())

    def states(self):
        return {task["id"]: task["state"] for task in self.read()["tasks"]}
