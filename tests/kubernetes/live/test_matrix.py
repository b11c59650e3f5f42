"""A Job in the matrix of scenarios. What is refused has no reply here, so test_jobs.py has those."""

from functools import partial

import pytest

from tests.kubernetes.control_plane import NODES, PODS, job
from tests.lengths import long_case
from tests.matrix import test_scenarios as scenarios
from tests.matrix.kinds import Reservation
from tests.waiting import eventually

lay_out, database_url = scenarios.lay_out, scenarios.database_url


class Job(Reservation):
    members = 2

    def __init__(self, plane, *arguments, **fields):
        self.plane, self.has_started = plane, False
        super().__init__(*arguments, **fields)

    def ask(self, resources, duration, fields):
        self.namespace = fields.get("tenant", "default")
        self.plane.http.post("/api/v1/namespaces", json={"metadata": {"name": self.namespace}})
        for node in self.berth.read("nodes")["items"]:
            self.plane.http.post(NODES, json={"metadata": {"name": node["name"]}})
        terms = {
            "duration": duration,
            "priority": fields.get("priority"),
            "reservation": fields.get("within"),
        }
        annotations = {f"berth/{name}": str(value or "") for name, value in terms.items()}
        self.plane.add_job(job("work", self.members, self.namespace, annotations, **resources))
        (booking,) = eventually(lambda: self.berth.read("reservations", name="work")["items"])
        return self.berth.get(f"/v1/reservations/{booking['id']}")

    def read(self):
        """Room counts once its pods are pinned to it."""
        if (found := super().read()) is not None:
            eventually(lambda: (nodes := self.pinned()) <= found[1] and (nodes or self.has_started))
            self.has_started = True
        return found

    def pinned(self):
        pods = self.plane.http.get(PODS.format(self.namespace)).json()["items"]
        live = (one["metadata"] for one in pods if "deletionTimestamp" not in one["metadata"])
        return {one["annotations"].get("berth/node") for one in live} - {None}


@pytest.fixture
def berth(plane, launch):
    return launch(kubeconfig=plane.kubeconfig)


@pytest.mark.parametrize(
    ("scenario", "is_inside", "given"),
    [
        (scenarios.test_it_waits_through_a_restart_and_is_not_overtaken, False, {}),
        long_case(scenarios.test_it_waits_through_a_restart_and_is_not_overtaken, True, {}),
        long_case(scenarios.test_it_leaves_a_claim_alone, False, {}),
        (scenarios.test_it_takes_its_turn_by_priority, False, {"priority": 1}),
        long_case(scenarios.test_it_takes_its_turn_by_share, False, {"owner": "idle"}),
        long_case(scenarios.test_it_takes_its_turn_by_size, False, {"is_smaller": True}),
        (scenarios.test_it_evicts, False, {"cause": "borrowing", "grace": 20}),
        long_case(scenarios.test_it_evicts_nobody_who_is_within_a_quota, False, {}),
        (scenarios.test_it_waits_for_a_quota, False, {"limited": "department"}),
        (scenarios.test_it_loses_its_node_after_its_start, False, {}),
        long_case(scenarios.test_it_loses_its_node_after_its_start, True, {}),
    ],
)
def test_a_job_follows_the_rules_of_all_work(plane, berth, clock, lay_out, scenario, is_inside, given):
    timed = {"clock": clock} if scenario is scenarios.test_it_evicts else {}
    scenario(berth=berth, lay_out=lay_out, kind=partial(Job, plane), **given, **timed)
