// A DAG's tasks against time, each over a line for the window that it was first given.

import { TimeRows } from "./time-rows.js";
import { CRITICAL_HUE, describeTask, taskHue, wasReplanned } from "./tasks.js";

/** `data` also has the `tasks` in order, `critical`, `selected` and `onselect`. */
class Gantt extends TimeRows {
  rowHeight = 22;

  drawLabel(canvas, row, y) {
    const { tasks, critical, selected } = this.data;
    const task = tasks[row];
    if (task.id === selected) canvas.box(0, y, this.gutter, this.rowHeight, "accent", { alpha: 0.12 });
    if (critical.has(task.id)) canvas.box(0, y + 3, 3, this.rowHeight - 6, CRITICAL_HUE);
    canvas.text(task.id, 12, y + this.rowHeight / 2, "text", {
      size: 12,
      weight: critical.has(task.id) ? 600 : 400,
      room: this.gutter - 20,
    });
  }

  drawRow(canvas, row, y) {
    const { tasks, critical, selected, onselect } = this.data;
    const task = tasks[row];
    if (task.id === selected) canvas.box(0, y, canvas.width, this.rowHeight, "accent", { alpha: 0.12 });
    this.region(
      0,
      y,
      canvas.width,
      this.rowHeight,
      () => describeTask(task, critical.has(task.id)),
      onselect && (() => onselect(task.id)),
    );
    if (wasReplanned(task)) {
      const [from, to] = [task.planned_start, task.planned_end].map((text) => this.xOf(Date.parse(text)));
      canvas.box(from, y + this.rowHeight - 3, Math.max(to - from, 2), 2, "idle");
    }
    if (!task.start) return;
    const x = this.xOf(Date.parse(task.start));
    const box = [x, y + 4, Math.max(this.xOf(Date.parse(task.end)) - x, 3), this.rowHeight - 8];
    if (x + box[2] < this.gutter) return;
    canvas.box(...box, taskHue(task), { radius: 3, alpha: task.state === "waiting" ? 0.35 : 0.95 });
    if (critical.has(task.id)) canvas.box(...box, CRITICAL_HUE, { radius: 3, outline: 1.5 });
    const [label, right] = [task.placements[0]?.node, x + box[2] + 6];
    if (label)
      canvas.text(label, right, y + this.rowHeight / 2, "muted", { size: 10, room: canvas.width - right });
  }
}

customElements.define("berth-gantt", Gantt);
