// A DAG's plan, booked or only tried: its figures, its graph and its Gantt chart.

import "../charts/gantt.js";
import { MOST_EDGES } from "../charts/graph.js";
import { CRITICAL_HUE } from "../charts/tasks.js";
import { count } from "../core/amounts.js";
import { h } from "../core/dom.js";
import { stateHue, tinted } from "../core/theme.js";
import { duration, instant, MINUTE, relative, SECOND } from "../core/times.js";
import { swatch } from "./marks.js";
import { zoomButtons } from "./zoom.js";

export const TASK_STATES = ["succeeded", "skipped", "running", "ready", "failed", "cancelled", "waiting"];

const criticalOf = ({ critical_path: ids }) => new Map(ids.map((id, position) => [id, ids[position - 1]]));
const planned = (task) => (task.start ? Date.parse(task.start) : Number.MAX_SAFE_INTEGER);
export const byStart = (tasks) =>
  tasks
    .map((task) => [planned(task), task])
    .sort(([a], [b]) => a - b)
    .map(([, task]) => task);

/** `counts` has the number of tasks in each state. */
export function progress(counts) {
  const part = (state) =>
    h("i", {
      title: `${counts[state]} ${state}`,
      style: { ...tinted(state === "waiting" ? "track" : stateHue(state)), flex: counts[state] },
    });
  return h("span.progress", TASK_STATES.filter((state) => counts[state]).map(part));
}

export function tally(counts) {
  return { done: counts.succeeded + counts.skipped, total: Object.values(counts).reduce((a, b) => a + b) };
}

export function planFigures(dag) {
  // Tasks that finish early can beat a bound that was worked out from their durations.
  const bound =
    dag.makespan >= dag.lower_bound
      ? `No plan beats ${duration(dag.lower_bound * SECOND)}`
      : "Shorter than first planned";
  return [
    ["Start", relative(dag.start), instant(dag.start)],
    ["End", relative(dag.end), instant(dag.end)],
    ["Makespan", duration(dag.makespan * SECOND), bound],
  ];
}

export function graphCard(dag, selection) {
  const edges = dag.tasks.reduce((sum, { needs }) => sum + needs.length, 0);
  const states = TASK_STATES.filter((state) => dag.tasks.some((task) => task.state === state));
  const legend = [
    ...states.map((state) => swatch(state, stateHue(state))),
    swatch("critical path", CRITICAL_HUE),
  ];
  return h(
    "section.card.flush",
    { key: "graph" },
    h("header", h("h2", "Graph"), h("div.row", legend, zoomButtons("berth-graph"))),
    h("berth-graph", {
      data: { tasks: dag.tasks, critical: criticalOf(dag), ...selection },
      tabindex: 0,
      role: "img",
      "aria-label": `A graph of ${count(dag.tasks.length, "task")}`,
    }),
    edges > MOST_EDGES &&
      h(
        "p",
        h(
          "small",
          `Of ${count(edges, "edge")}, those of the critical path and of the task that you click are drawn.`,
        ),
      ),
  );
}

export function ganttCard(dag, selection) {
  const start = Date.parse(dag.start);
  const span = Math.max(Date.parse(dag.end) - start, MINUTE);
  const home = { start: start - 0.02 * span, end: start + 1.08 * span };
  return h(
    "section.card.flush",
    { key: "gantt" },
    h("header", h("h2", "Schedule"), zoomButtons("berth-gantt")),
    h("berth-gantt.lanes", {
      data: {
        tasks: byStart(dag.tasks),
        total: dag.tasks.length,
        home,
        critical: criticalOf(dag),
        ...selection,
      },
      tabindex: 0,
      role: "img",
      "aria-label": "Tasks against time. Arrow keys move, and plus and minus zoom.",
    }),
  );
}
