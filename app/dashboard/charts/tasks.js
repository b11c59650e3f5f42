// What the graph and the Gantt chart of a DAG both show of a task.

import { amounts } from "../core/amounts.js";
import { stateHue } from "../core/theme.js";
import { period } from "../core/times.js";
import { badge, stateBadges } from "../parts/marks.js";

export const CRITICAL_HUE = "warn";
export const taskHue = (task) => (task.overdue ? "bad" : stateHue(task.state));
export const wasReplanned = (task) =>
  Boolean(task.planned_start) && (task.planned_start !== task.start || task.planned_end !== task.end);

export function describeTask(task, critical) {
  const [first] = task.placements;
  const more = task.placements.length > 1 ? ` and ${task.placements.length - 1} more` : "";
  return [
    task.id,
    [stateBadges(task), " ", critical && badge("critical path", CRITICAL_HUE)],
    first && `${amounts(first.granted)} on ${first.node}${more}`,
    task.start ? period(task.start, task.end) : "No place in the plan",
    wasReplanned(task) && `First planned: ${period(task.planned_start, task.planned_end)}`,
  ];
}
