"""The real Airflow, in its own environment. It is slow to start, so one run has every case."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.integrations.environments import environment_of
from tests.waiting import eventually


@pytest.mark.long
def test_a_reservation_is_waited_for_passed_on_and_released_whatever_happens(secured, tmp_path):
    secured.node("a", cpu=4, gpu=2)
    secured.node("b", dongle=1)
    blocker, _ = secured.reserve({"gpu": 2}), secured.reserve({"dongle": 1})
    token = secured.member("vision").headers["Authorization"].removeprefix("Bearer ")
    (dags := tmp_path / "dags").mkdir()
    shutil.copy(Path(__file__).with_name("airflow_dags.py"), dags)
    environment = environment_of("airflow", tmp_path, os.environ) | {
        "AIRFLOW_CONN_BERTH_DEFAULT": secured.url.replace("http://", f"berth://:{token}@"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(dags),
    }
    script = "airflow db migrate && exec python dags/airflow_dags.py outcome.json"
    log = tmp_path / "log.txt"
    with (
        log.open("w") as output,
        subprocess.Popen(
            script, shell=True, cwd=tmp_path, env=environment, stdout=output, stderr=output
        ) as airflow,
    ):
        try:
            eventually(lambda: "DEFERRED" in log.read_text() or airflow.poll() is not None, seconds=300)
            assert not (tmp_path / "waiting.json").exists()
            secured.release(blocker)
            assert airflow.wait(300) == 0, log.read_text()[-4000:]
        finally:
            airflow.kill()

    once, released = ["success", 1], {"release_reserve": ["success", 1]}
    outcome = json.loads((tmp_path / "outcome.json").read_text())
    assert outcome["waiting"] == {"state": "success", "reserve": once, "work": once, **released}
    assert outcome["failing"] == {"state": "failed", "reserve": once, "work": ["failed", 1], **released}
    assert outcome["never"] == {
        "state": "failed",
        "reserve": ["failed", 1],
        "work": ["upstream_failed", 0],
        **released,
    }
    assert outcome["abandoned"] == {"state": "failed", "reserve": ["failed", 2], **released}
    assert outcome["connection"] == [True, "Connected as scheduler of tenant vision."]
    [placement], state = json.loads((tmp_path / "waiting.json").read_text())
    assert (placement["node"], placement["gpu_indexes"], state) == ("a", [0, 1], "active")
    *booked, timed, shared = secured.read("reservations", tenant="vision")["items"]
    assert 6_600 < timed["duration"] == timed["queue_timeout"] <= 7_200
    assert outcome["shared"]["release_reserve"] == once
    assert (shared["state"], shared["duration"]) == ("active", 86_400)
    names = ["waiting.reserve", "failing.reserve", "abandoned.reserve", "abandoned.reserve"]
    assert [(each["name"], each["state"]) for each in booked] == [(name, "released") for name in names]
    assert booked[0]["labels"]["a"] == "b"
