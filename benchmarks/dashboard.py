"""The dashboard in Chromium with 5,000 nodes, 100,000 reservations and a DAG of 2,000 tasks."""

import argparse
import random
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from statistics import median, quantiles

import httpx
from playwright.sync_api import Browser, Page

from benchmarks.server import on_sqlite
from benchmarks.tables import Row, print_table
from tests.dashboard import chromium

NODES, RESERVATIONS, TASKS = 5_000, 100_000, 2_000
TENANTS = [f"team-{number}" for number in range(1, 8)]
REPEATS, FRAMES = 3, 120
DRAWN = "tag => document.querySelector(`${tag} canvas`)?.style.width"
# Moves a chart once a frame, as a drag would, and returns the time between frames.
DRAG = """async ([tag, dx, dy, frames]) => {
  const chart = document.querySelector(tag), gaps = [];
  chart.scrollIntoView();
  let last = await new Promise(requestAnimationFrame);
  while (gaps.length < frames) {
    chart.drag(dx, dy);
    const now = await new Promise(requestAnimationFrame);
    gaps.push(now - last);
    last = now;
  }
  return gaps;
}"""


def fill(http: httpx.Client) -> str:
    """Returns the DAG's id. Every reservation names its node, since placement is not what is measured."""
    chance, now = random.Random(1), datetime.now(UTC)
    nodes = [
        {
            "name": f"{'gpu' if number < 1_500 else 'cpu'}-{number:04}",
            "capacity": {"cpu": 128, "memory": "1Ti", "gpu": 8 * (number < 1_500)},
            "labels": {"rack": f"r{number // 40:03}"},
        }
        for number in range(NODES)
    ]
    http.post("/v1/nodes", json={"nodes": nodes}).raise_for_status()
    for tenant in TENANTS:
        http.put(f"/v1/tenants/{tenant}", json={}).raise_for_status()
    tasks = [
        {
            "id": f"step-{number // 100}-{number % 100}",
            "needs": [f"step-{number // 100 - 1}-{n}" for n in chance.sample(range(100), 3) if number >= 100],
            "duration": chance.randint(1_800, 7_200),
            "resources": {"cpu": 4},
        }
        for number in range(TASKS)
    ]
    dag = http.post(
        "/v1/dags", json={"name": "wide", "tasks": tasks, "idle_timeout": "1d"}
    ).raise_for_status()

    def request(number: int) -> dict[str, object]:
        node, turn, size = number % NODES, number // NODES, chance.choice((1, 2, 2, 4))
        start = now + timedelta(hours=5 * turn + chance.uniform(-5, 5))
        return {
            "name": f"job-{number}",
            "tenant": chance.choice(TENANTS),
            "resources": {"cpu": 14 * size, "memory": f"{96 * size}Gi", "gpu": size * (node < 1_500)},
            "nodes": [nodes[node]["name"]],
            "start": start.isoformat() if turn > 2 else None,
            "duration": chance.randint(4, 30) * 3_600,
            "when_full": "later",
        }

    for first in range(0, RESERVATIONS, 1_000):
        batch = {"requests": [request(number) for number in range(first, first + 1_000)]}
        http.post("/v1/reservations/batch", json=batch).raise_for_status()
    for node in chance.sample(nodes[1_500:], 6):
        http.patch(f"/v1/nodes/{node['name']}", json={"state": "down"}).raise_for_status()
    live = http.get("/v1/summaries/attention").raise_for_status().json()["reservations"]
    if sum(live.values()) != RESERVATIONS:
        raise SystemExit(f"The ledger does not hold {RESERVATIONS:,} reservations: {live}")
    return str(dag.json()["id"])


def time_routes(http: httpx.Client, dag: str) -> Iterator[Row]:
    pool = "summaries/pools/default"
    for route in (
        "summaries/attention",
        f"{pool}/load",
        f"{pool}/nodes?limit=1000",
        f"{pool}/timeline?limit=80",
        f"dags/{dag}",
    ):
        replies = [http.get(f"/v1/{route}").raise_for_status() for _ in range(REPEATS)]
        median_ms = 1000 * median(reply.elapsed.total_seconds() for reply in replies)
        yield f"`/v1/{route}`", f"{median_ms:.0f}", f"{len(replies[0].content) / 1000:.0f}"


def new_tab(browser: Browser, faults: list[object]) -> Page:
    page = browser.new_page(viewport={"width": 1440, "height": 900}, bypass_csp=True)  # for DRAWN
    page.on("pageerror", lambda error: faults.append(error))
    return page


def main_thread_clock(page: Page) -> Callable[[], float]:
    """Reads the CPU time of the page's tasks in milliseconds. Waiting for a core does not count."""
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def read() -> float:
        metrics = session.send("Performance.getMetrics")["metrics"]
        return 1000 * next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    return read


def visit(page: Page, address: str, tag: str) -> float:
    """Returns the seconds until the chart was drawn."""
    began = time.perf_counter()
    page.goto(address)
    page.wait_for_function(DRAWN, arg=tag, timeout=120_000)
    return time.perf_counter() - began


def time_pages(browser: Browser, url: str, dag: str) -> Iterator[Row]:
    faults: list[object] = []
    for route, tag, move in (
        ("", "berth-mosaic", None),
        ("timeline", "berth-timeline", (-2, -12)),
        (f"dags/{dag}", "berth-gantt", (-2, -12)),
        (f"dags/{dag}", "berth-graph", (-2, -1)),
    ):
        seconds, gaps_ms, opening_ms, frame_ms = [], [], [], []
        for _ in range(REPEATS):
            page = new_tab(browser, faults)
            cpu_ms = main_thread_clock(page)
            seconds.append(visit(page, f"{url}/#/{route}", tag))
            opening_ms.append(cpu_ms())
            if move:
                gaps_ms += page.evaluate(DRAG, [tag, *move, FRAMES])
                frame_ms.append((cpu_ms() - opening_ms[-1]) / FRAMES)
            page.close()
        dragged = (f"{median(frame_ms):.1f}", spread(gaps_ms)) if move else ("", "")
        yield tag, median(seconds), f"{median(opening_ms):.0f}", *dragged
    if faults:
        raise SystemExit(f"The dashboard failed: {faults[0]}")


def time_bookings(http: httpx.Client) -> str:
    """Fifteen seconds of bookings and releases, each an event that makes an open dashboard load again."""
    times_ms, deadline = [], time.monotonic() + 15
    while time.monotonic() < deadline:
        reply = http.post("/v1/reservations", json={"resources": {"cpu": 1}, "duration": "1m"})
        http.delete(f"/v1/reservations/{reply.raise_for_status().json()['id']}").raise_for_status()
        times_ms.append(1000 * reply.elapsed.total_seconds())
        time.sleep(0.02)
    return spread(times_ms)


def spread(times_ms: list[float]) -> str:
    cuts = quantiles(times_ms, n=100)
    return f"p50 {cuts[49]:.0f} ms, p95 {cuts[94]:.0f} ms, p99 {cuts[98]:.0f} ms"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if chromium.find() is None:
        raise SystemExit("This benchmark needs Chromium on PATH.")
    with on_sqlite() as server, chromium.launch() as browser:
        dag = fill(server.http)
        print_table("Routes", ("GET", "Median ms", "kB"), time_routes(server.http, dag))
        print_table(
            "Charts",
            ("Chart", "Drawn after, s", "CPU ms to open", "CPU ms a dragged frame", "Between frames"),
            time_pages(browser, server.url, dag),
        )
        rows = [("None", time_bookings(server.http))]
        visit(new_tab(browser, []), f"{server.url}/", "berth-mosaic")
        rows.append(("The overview", time_bookings(server.http)))
        print_table("A booking", ("Open in the dashboard", "Latency"), rows)


if __name__ == "__main__":
    main()
