"""Short ways to ask what has become of a job."""

from tests.waiting import eventually

RECORD = 'echo "$SLURM_JOB_NODELIST $SLURM_JOB_CPUS_PER_NODE $SLURM_JOB_GPUS" > record-$SLURM_JOB_ID'


def live(berth, job=None):
    query = {"label": f"slurm/job={job}"} if job else {}
    return berth.read("reservations", state="queued,scheduled,active", limit=1000, **query)["items"]


def hold_of(berth, job):
    return eventually(lambda: [one for one in live(berth, job) if one["state"] == "active"])[0]


def where(booking):
    """Cores and cards, by node."""
    return {one["node"]: (one["granted"].get("cpu"), one["gpu_indexes"]) for one in booking["placements"]}


def told(slurm, job, words):
    """The job's note, once it has these words. The job has not started."""
    note = eventually(lambda: words in (note := slurm.field(job, "admin_comment")) and note)
    assert slurm.field(job, "State") == "PENDING"
    return note


def cards_of(slurm, job):
    """Those in the environment of a job that ran RECORD."""
    record = slurm.work / f"record-{job}"
    return [
        int(card) for card in eventually(lambda: record.exists() and record.read_text()).split()[2].split(",")
    ]
