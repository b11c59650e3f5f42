// Rows against time. The rows scroll, and only those in sight are drawn. Time pans and zooms.

import { now } from "../core/session.js";
import { DAY, date, SECOND } from "../core/times.js";
import { Chart } from "./chart.js";
import { ticks } from "./ticks.js";

const AXIS_HEIGHT = 32;
const [SHORTEST_MS, LONGEST_MS] = [10 * SECOND, 1800 * DAY];

/**
 * `data` has `total` rows, the `home` window, and perhaps a first `window`, `onview` and a `deadline`.
 * A subclass has `rowHeight`, `drawLabel(canvas, row, y)` and `drawRow(canvas, row, y)`.
 */
export class TimeRows extends Chart {
  #spacer = document.createElement("div");
  #moved = null;

  get window() {
    return this.#moved ?? this.data.home;
  }

  get gutter() {
    return Math.min(168, this.clientWidth / 3);
  }

  connectedCallback() {
    super.connectedCallback();
    this.append(this.#spacer);
    this.onscroll = () => this.#changed();
  }

  receive(data, before) {
    if (!before) this.#moved = data.window;
    this.style.setProperty("--content", `${AXIS_HEIGHT + data.total * this.rowHeight}px`);
    if (before && before.subject !== data.subject) this.scrollTop = 0;
  }

  /** Show a window; null goes home. */
  show(window) {
    this.#moved = window;
    this.#changed();
  }

  zoom(factor, x = (this.gutter + this.clientWidth) / 2) {
    const along = Math.max((x - this.gutter) / (this.clientWidth - this.gutter), 0);
    const { start, end } = this.window;
    const span = Math.min(Math.max((end - start) / factor, SHORTEST_MS), LONGEST_MS);
    const pivot = start + along * (end - start);
    this.show({ start: pivot - along * span, end: pivot + (1 - along) * span });
  }

  drag(dx, dy) {
    const { start, end } = this.window;
    const shift = (-dx / (this.clientWidth - this.gutter)) * (end - start);
    this.scrollTop -= dy;
    if (dx) this.show({ start: start + shift, end: end + shift });
  }

  draw(canvas) {
    const { start, end } = this.window;
    const [left, width] = [this.gutter, canvas.width - this.gutter];
    this.xOf = (ms) =>
      Math.min(Math.max(left + ((ms - start) / (end - start)) * width, left - 8), canvas.width + 8);
    for (const { at, major, label } of ticks(start, end, width)) {
      const x = Math.round(this.xOf(at));
      canvas.box(x, major ? 8 : AXIS_HEIGHT - 6, 1, canvas.height, major ? "strong-line" : "line");
      canvas.text(label, x + 5, 15, major ? "text" : "muted", { weight: major ? 600 : 400 });
    }
    canvas.text(date(start), 12, 15, "muted", { weight: 600 });
    canvas.box(0, AXIS_HEIGHT - 1, canvas.width, 1, "strong-line");
    const first = Math.max(Math.floor(this.scrollTop / this.rowHeight), 0);
    const rows = Array.from(
      { length: Math.min(Math.ceil(canvas.height / this.rowHeight), this.data.total - first) },
      (_, n) => first + n,
    );
    const yOf = (row) => AXIS_HEIGHT + row * this.rowHeight - Math.round(this.scrollTop);
    canvas.within(left, AXIS_HEIGHT, width, canvas.height, () =>
      rows.forEach((row) => this.drawRow(canvas, row, yOf(row))),
    );
    canvas.within(0, AXIS_HEIGHT, left, canvas.height, () =>
      rows.forEach((row) => this.drawLabel(canvas, row, yOf(row))),
    );
    const { deadline } = this.data;
    if (deadline > start && deadline < end) {
      const x = this.xOf(deadline);
      canvas.box(x - 1, AXIS_HEIGHT - 4, 2, canvas.height, "bad");
    }
    canvas.box(left, 0, 1, canvas.height, "strong-line");
    if (now() > start && now() < end) {
      canvas.box(this.xOf(now()) - 0.75, AXIS_HEIGHT - 4, 1.5, canvas.height, "text");
      canvas.box(this.xOf(now()) - 3.5, AXIS_HEIGHT - 7, 7, 7, "text", { radius: 4 });
    }
  }

  #changed() {
    this.stopReading();
    this.invalidate();
    this.data.onview?.({ window: this.#moved, firstRow: Math.floor(this.scrollTop / this.rowHeight) });
  }
}
