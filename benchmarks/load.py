"""HTTP load from wrk, bounded in time."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

_SCRIPT = """
local requests, turn, threads = {}, 0, {}
unexpected, refused = 0, 0
function setup(thread) table.insert(threads, thread) end
function init(args)
  expected = tonumber(args[2])
  local headers = {["Content-Type"] = "application/json", ["Authorization"] = args[3]}
  for line in io.lines(args[1]) do
    table.insert(requests, wrk.format("POST", nil, headers, line))
  end
end
function request() turn = turn % #requests + 1; return requests[turn] end
function response(status)
  if status == 429 then refused = refused + 1 elseif status ~= expected then unexpected = unexpected + 1 end
end
function done(summary, latency)
  local e = summary.errors
  io.write(string.format("\\n%d %d %d %d %d %d\\n", summary.requests, summary.duration,
    latency:percentile(50), latency:percentile(99), threads[1]:get("refused"),
    threads[1]:get("unexpected") + e.connect + e.read + e.write + e.timeout))
end
"""


class Load(NamedTuple):
    rate: float
    p50_ms: float
    p99_ms: float
    answered: int
    refused: int = 0


def post(
    url: str,
    bodies: Iterable[Mapping[str, object]],
    status: int,
    seconds: int,
    clients: int = 64,
    token: str | None = None,
    *,
    may_refuse: bool = False,
) -> Load:
    """Send the bodies in turn over keep-alive connections. Another status, bar an allowed 429, voids it."""
    if shutil.which("wrk") is None:
        raise SystemExit("This benchmark needs wrk; on Debian, apt-get install wrk.")
    with tempfile.TemporaryDirectory() as folder:
        script, lines = Path(folder, "post.lua"), Path(folder, "bodies")
        script.write_text(_SCRIPT)
        lines.write_text("".join(f"{json.dumps(body)}\n" for body in bodies))
        options = ["-t1", f"-c{clients}", f"-d{seconds}s", "--timeout", "30s", "-s", str(script)]
        command = [
            "wrk",
            *options,
            url,
            "--",
            str(lines),
            str(status),
            *([f"Bearer {token}"] if token else []),
        ]
        output = subprocess.run(
            command, check=True, capture_output=True, text=True, timeout=seconds + 60
        ).stdout
    answered, elapsed_us, p50_us, p99_us, refused, unexpected = map(int, output.splitlines()[-1].split())
    if unexpected := unexpected + (0 if may_refuse else refused):
        raise SystemExit(f"{unexpected} of {answered} answers from {url} were not {status}.")
    answered -= refused
    return Load(answered / elapsed_us * 1e6, p50_us / 1000, p99_us / 1000, answered, refused)


def middle(loads: Sequence[Load]) -> Load:
    """The median of each figure, and the answers of all the runs."""
    rate, p50_ms, p99_ms, answered, refused = zip(*loads, strict=True)
    return Load(median(rate), median(p50_ms), median(p99_ms), sum(answered), sum(refused))
