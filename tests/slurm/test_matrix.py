"""A Slurm job in the matrix of scenarios: those that need no length, since Slurm keeps the wall clock."""

from functools import partial

import pytest

from tests.harness import Clock
from tests.lengths import long_case
from tests.matrix import test_scenarios as scenarios
from tests.matrix.kinds import Reservation
from tests.slurm.observing import live
from tests.waiting import eventually

lay_out = scenarios.lay_out


class Job(Reservation):
    def __init__(self, start_slurm, start_bridge, *arguments, **fields):
        self.start_slurm, self.start_bridge = start_slurm, start_bridge
        super().__init__(*arguments, **fields)

    def ask(self, resources, duration, fields):
        self.slurm = self.start_slurm(
            nodes=[node["name"] for node in self.berth.read("nodes")["items"]], cores=4
        )
        self.start_bridge(self.slurm)
        inside = ["--comment", f"berth:{fields['within']}"] if "within" in fields else []
        self.job = self.slurm.submit(
            "-c", str(int(resources["cpu"])), "-A", fields.get("tenant", "default"), *inside
        )
        (booking,) = eventually(lambda: live(self.berth, self.job))
        return self.berth.get(f"/v1/reservations/{booking['id']}")

    def read(self):
        """Room counts once the job runs there."""
        if (found := super().read()) is None:
            assert self.slurm.field(self.job, "PriorityLong") == "0"
        else:
            assert {self.slurm.field(self.slurm.wait(self.job), "NodeList")} == found[1]
        return found


@pytest.fixture
def clock():
    return Clock()


@pytest.mark.parametrize(
    ("scenario", "is_inside", "given"),
    [
        long_case(scenarios.test_it_takes_its_turn_by_share, False, {"owner": "idle"}),
        long_case(scenarios.test_it_takes_its_turn_by_share, True, {"owner": "idle"}),
        long_case(scenarios.test_it_evicts_nobody_who_is_within_a_quota, False, {}),
        (scenarios.test_it_waits_for_a_quota, False, {"limited": "department"}),
    ],
)
def test_a_job_follows_the_rules_of_all_work(
    start_slurm, start_bridge, berth, lay_out, scenario, is_inside, given
):
    scenario(berth=berth, lay_out=lay_out, kind=partial(Job, start_slurm, start_bridge), **given)
