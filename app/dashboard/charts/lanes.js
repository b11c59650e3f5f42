// Rows against time. The rows scroll, and only those in sight are drawn. Time pans and zooms.

import { now } from "../core/session.js";
import { DAY, date, SECOND } from "../core/times.js";
import { Chart } from "./chart.js";
import { ticks } from "./ticks.js";

const AXIS_HEIGHT = 32;
const [SHORTEST_MS, LONGEST_MS] = [10 * SECOND, 1800 * DAY];

/**
 * `data` has `total` rows, the `home` window, an optional first `window`, and an optional `onview`.
 * A subclass has `rowHeight`, `drawLabel(pen, row, y)` and `drawRow(pen, row, y)`.
 */
export class Lanes extends Chart {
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

  draw(pen) {
    const { start, end } = this.window;
    const [left, width] = [this.gutter, pen.width - this.gutter];
    this.xOf = (ms) =>
      Math.min(Math.max(left + ((ms - start) / (end - start)) * width, left - 8), pen.width + 8);
    for (const { at, major, label } of ticks(start, end, width)) {
      const x = Math.round(this.xOf(at));
      pen.box(x, major ? 8 : AXIS_HEIGHT - 6, 1, pen.height, major ? "strong-line" : "line");
      pen.text(label, x + 5, 15, major ? "text" : "muted", { weight: major ? 600 : 400 });
    }
    pen.text(date(start), 12, 15, "muted", { weight: 600 });
    pen.box(0, AXIS_HEIGHT - 1, pen.width, 1, "strong-line");
    const first = Math.max(Math.floor(this.scrollTop / this.rowHeight), 0);
    const rows = Array.from(
      { length: Math.min(Math.ceil(pen.height / this.rowHeight), this.data.total - first) },
      (_, n) => first + n,
    );
    const yOf = (row) => AXIS_HEIGHT + row * this.rowHeight - Math.round(this.scrollTop);
    pen.within(left, AXIS_HEIGHT, width, pen.height, () =>
      rows.forEach((row) => this.drawRow(pen, row, yOf(row))),
    );
    pen.within(0, AXIS_HEIGHT, left, pen.height, () =>
      rows.forEach((row) => this.drawLabel(pen, row, yOf(row))),
    );
    pen.box(left, 0, 1, pen.height, "strong-line");
    if (now() > start && now() < end) {
      pen.box(this.xOf(now()) - 0.75, AXIS_HEIGHT - 4, 1.5, pen.height, "text");
      pen.box(this.xOf(now()) - 3.5, AXIS_HEIGHT - 7, 7, 7, "text", { radius: 4 });
    }
  }

  #changed() {
    this.invalidate();
    this.data.onview?.({ window: this.#moved, firstRow: Math.floor(this.scrollTop / this.rowHeight) });
  }
}
