"""Each limit, used up, against each way to come by a GPU."""

import pytest

from tests.banks import Bank
from tests.dags import Driven, cpu_task
from tests.harness import at, expect
from tests.kubernetes.control_plane import pod

HOUR = 3600
CARD = {"gpu": 1}
TASK = {"id": "more", "duration": 60, "resources": CARD}


@pytest.mark.parametrize(
    ("limit", "amount", "code"),
    [
        ("quotas", 1, "quota_exceeded"),
        ("user_quotas", 1, "quota_exceeded"),
        ("budgets", 2, "budget_exceeded"),
    ],
)
def test_a_departments_limit_holds_at_every_door(berth, limit, amount, code):
    berth.node("n1", cpu=8, gpu=8, gpu_memory="40Gi")
    berth.node("n2", cpu=8, gpu=8, gpu_memory="40Gi")
    expect(berth.put("/v1/tenants/physics", json={limit: {"default": {"gpu": amount}}}), 201)
    expect(berth.put("/v1/tenants/optics", json={"parent": "physics"}), 201)
    ada = {"tenant": "optics", "user": "ada"}
    first = berth.reserve(CARD, duration=HOUR, nodes=["n1"], **ada)
    berth.reserve(
        CARD, start=at(HOUR), nodes=["n1"], **ada, **{"duration": HOUR} if limit == "budgets" else {}
    )
    idle = berth.reserve({"cpu": 1}, duration=HOUR, nodes=["n1"], **ada)
    dag = Driven(berth, cpu_task("a", 60, retry={"max_retries": 1}), open=True, **ada)
    free = [step["free"]["gpu"] for step in berth.read("pools/default/availability")["items"]]

    def patch(reservation, **change):
        return berth.patch(f"/v1/reservations/{reservation['id']}", json=change)

    answers = {
        "a card": berth.ask(CARD, duration=60, **ada),
        "a share": berth.ask({"gpu": 0.01}, duration=60, **ada),
        "a card's memory": berth.ask({"gpu_memory": "1Gi"}, duration=60, **ada),
        "a whole node": berth.ask(exclusive=True, duration=60, **ada),
        "by eviction": berth.ask(CARD, duration=60, when_full="preempt", **ada),
        "an extension": patch(first, duration=HOUR + 60),
        "a larger one": patch(first, resources={"gpu": 2}),
        "another resource": patch(idle, resources={"cpu": 1, **CARD}),
        "a DAG": berth.post("/v1/dags", json={"tasks": [TASK], **ada}),
        "an added task": berth.post(f"/v1/dags/{dag.id}/tasks", json={"tasks": [TASK]}),
    }
    batch = {"requests": [{"resources": CARD, "duration": 60, **ada}]}
    problems = {door: answer.json() for door, answer in answers.items()}
    problems["a batch"] = berth.post("/v1/reservations/batch", json=batch).json()["results"][0]["problem"]
    if limit != "user_quotas":  # banks and pods are nobody's
        bank = Bank(berth)
        bank.create(tenant="optics", block=CARD, slice={"gpu": 0.5})
        problems["a slice"] = bank.ask("one").json()
        document = pod(**{"nvidia.com/gpu": 1})
        document["metadata"]["namespace"] = "optics"
        verdict = berth.post("/v1/kubernetes/default/filter", json={"Pod": document, "NodeNames": ["n2"]})
        assert (verdict.json()["NodeNames"], "tenant physics's" in verdict.text) == ([], True)
    for door, problem in problems.items():
        assert (problem.get("code"), problem.get("tenant")) == (code, "physics"), door

    dag.report("a", "started")
    retry = {"status": "failed", "attempt": 0, "retry_with": {"resources": CARD}}
    expect(berth.post(f"/v1/dags/{dag.id}/tasks/a/report", json=retry), 200)
    assert {step["free"]["gpu"] for step in berth.read("pools/default/availability")["items"]} == set(free)
