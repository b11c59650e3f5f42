"""Short ways to write logs."""

from pathlib import Path

SACCT = "JobID|User|Account|Partition|Submit|Start|End|Timelimit|State|AllocTRES"


def swf_line(number, submit, run, processors, limit, group=1):
    return f"{number} {submit} -1 {run} {processors} -1 -1 {processors} {limit} -1 1 1 {group} -1 -1 -1 -1 -1"


def swf(*jobs, header=""):
    """Each job is (submit, run, processors, limit) and perhaps its group."""
    Path("log.swf").write_text(header + "\n".join(swf_line(n, *job) for n, job in enumerate(jobs, 1)))
    return "log.swf"


def sacct_line(number, minutes, tres, account="vision", partition="gpu"):
    """A job that was submitted and started at nine, and ran to its limit."""
    times = f"2027-03-01T09:00:00|2027-03-01T09:00:00|2027-03-01T09:{minutes:02}:00|00:{minutes:02}:00"
    return f"{number}|ann|{account}|{partition}|{times}|COMPLETED|{tres}"


def sacct(*jobs):
    Path("jobs.txt").write_text("\n".join([SACCT, *(sacct_line(n, *job) for n, job in enumerate(jobs, 1))]))
    return "jobs.txt"
