// A DAG's tasks against time.

import { Lanes } from "./lanes.js";
import { CRITICAL_HUE, describeTask, taskHue } from "./tasks.js";

/** `data` also has the `tasks` in order, `critical`, `selected` and `onselect`. */
class Gantt extends Lanes {
  rowHeight = 22;

  drawLabel(pen, row, y) {
    const { tasks, critical, selected } = this.data;
    const task = tasks[row];
    if (task.id === selected) pen.box(0, y, this.gutter, this.rowHeight, "accent", { alpha: 0.12 });
    if (critical.has(task.id)) pen.box(0, y + 3, 3, this.rowHeight - 6, CRITICAL_HUE);
    pen.text(task.id, 12, y + this.rowHeight / 2, "text", {
      size: 12,
      weight: critical.has(task.id) ? 600 : 400,
      room: this.gutter - 20,
    });
    this.#answer(task, 0, y, this.gutter, this.rowHeight);
  }

  drawRow(pen, row, y) {
    const { tasks, critical, selected } = this.data;
    const task = tasks[row];
    if (task.id === selected) pen.box(0, y, pen.width, this.rowHeight, "accent", { alpha: 0.12 });
    if (!task.start) return;
    const x = this.xOf(Date.parse(task.start));
    const box = [x, y + 4, Math.max(this.xOf(Date.parse(task.end)) - x, 3), this.rowHeight - 8];
    if (x + box[2] < this.gutter) return;
    pen.box(...box, taskHue(task), { radius: 3, alpha: task.state === "waiting" ? 0.35 : 0.95 });
    if (critical.has(task.id)) pen.box(...box, CRITICAL_HUE, { radius: 3, outline: 1.5 });
    const [label, right] = [task.placements[0]?.node, x + box[2] + 6];
    if (label) pen.text(label, right, y + this.rowHeight / 2, "muted", { size: 10, room: pen.width - right });
    this.#answer(task, ...box);
  }

  #answer(task, ...box) {
    const { critical, onselect } = this.data;
    this.region(
      ...box,
      () => describeTask(task, critical.has(task.id)),
      onselect && (() => onselect(task.id)),
    );
  }
}

customElements.define("berth-gantt", Gantt);
