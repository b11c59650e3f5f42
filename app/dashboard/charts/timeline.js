// Nodes against time. A hold is as tall as its share of the node, so a full row is a full node.

import { href, hrefOf } from "../core/address.js";
import { amounts, number, percent } from "../core/amounts.js";
import { stateHue, tenantHue } from "../core/theme.js";
import { period } from "../core/times.js";
import { badge, tenantMark } from "../parts/marks.js";
import { TimeRows } from "./time-rows.js";

const PADDING = 3;
const THINNEST_SHARE = 0.04;

/** Give each span a `base` and a `size`, as shares of the row: the lowest gap among those that it meets. */
export function stack(spans, now) {
  const timed = spans.map((span) => ({
    span,
    from: Date.parse(span.start),
    to: span.end ? Date.parse(span.end) : Infinity,
  }));
  // What runs longest goes lowest, so that the room which others leave is in one piece.
  timed.sort((a, b) => Math.max(a.from, now) - Math.max(b.from, now) || b.to - a.to);
  const placed = [];
  for (const { span, from, to } of timed) {
    const size = Math.min(Math.max(span.share, THINNEST_SHARE), 1);
    let base = 0;
    for (const other of placed
      .filter((one) => one.from < to && from < one.to)
      .sort((a, b) => a.base - b.base)) {
      if (other.base >= base + size - 1e-6) break;
      base = Math.max(base, other.base + other.size);
    }
    placed.push({ span, from, to, base, size });
  }
  // Holds that fill different resources can add up to more than the row.
  const top = Math.max(1, ...placed.map(({ base, size }) => base + size));
  return placed.map((bar) => ({ ...bar, base: bar.base / top, size: bar.size / top }));
}

/** `data` also has `rows` from `offset` on, each with its stacked `bars`, and the `ahead` window of their peaks. */
class Timeline extends TimeRows {
  get rowHeight() {
    return this.data.rowHeight;
  }

  drawLabel(canvas, position, y) {
    const row = this.data.rows[position - this.data.offset];
    canvas.box(0, y + this.rowHeight - 1, this.gutter, 1, "line");
    if (!row) return;
    const note =
      row.state !== "ready" ? row.state : row.omitted ? `${number(row.omitted)} more: zoom in` : null;
    const middle = y + this.rowHeight / 2;
    canvas.text(row.node, 12, middle - (note ? 7 : 0), "text", {
      size: 12,
      weight: 500,
      room: this.gutter - 20,
    });
    if (note) canvas.text(note, 12, middle + 8, row.state === "ready" ? "muted" : stateHue(row.state));
    this.region(
      0,
      y,
      this.gutter,
      this.rowHeight,
      () => [row.node, row.state, `At most ${percent(Math.max(...row.peaks))} held in this time`],
      () => (location.hash = href("nodes", row.node)),
    );
  }

  drawRow(canvas, position, y) {
    const row = this.data.rows[position - this.data.offset];
    canvas.box(0, y + this.rowHeight - 1, canvas.width, 1, "line");
    if (!row) return;
    const height = this.rowHeight - 2 * PADDING - 1;
    const floor = y + PADDING + height;
    if (row.state !== "ready")
      canvas.box(0, y, canvas.width, this.rowHeight - 1, stateHue(row.state), { alpha: 0.08 });
    if (this.data.partial || row.omitted) this.#drawPeaks(canvas, row, floor, height);
    for (const { span, from, to, base, size } of row.bars) {
      const [x, right] = [this.xOf(from), this.xOf(to)];
      if (right <= this.gutter || x >= canvas.width) continue;
      const box = [
        x + 0.5,
        floor - (base + size) * height + 0.5,
        Math.max(right - x - 1, 1),
        Math.max(size * height - 1, 1),
      ];
      this.#drawBar(canvas, span, ...box);
      this.region(
        ...box,
        () => describe(span),
        () => (location.hash = hrefOf(bookingOf(span))),
      );
    }
  }

  #drawBar(canvas, span, x, y, width, height) {
    const hue = tenantHue(span.tenant);
    const begun = span.state === "active" || span.state === "running";
    canvas.box(x, y, width, height, hue, { radius: 3, alpha: begun ? 0.92 : 0.3 });
    if (!begun) canvas.box(x, y, Math.min(2, width), height, hue);
    if (span.degraded)
      canvas.box(x + 1, y + 1, Math.max(width - 2, 1), Math.max(height - 2, 1), "bad", {
        radius: 3,
        outline: 2,
      });
    const left = Math.max(x, this.gutter) + 7;
    const label = span.task ?? span.name ?? span.id;
    if (height >= 10)
      canvas.text(label, left, y + height / 2 + 0.5, begun ? "on-hue" : "text", {
        size: height < 14 ? 9 : 11,
        weight: 500,
        room: Math.min(x + width, canvas.width) - left - 4,
      });
  }

  /** What is held in all, behind the holds that this view names. */
  #drawPeaks(canvas, { peaks }, floor, height) {
    const { start, end } = this.data.ahead;
    const xAt = (part) => this.xOf(start + (part / peaks.length) * (end - start));
    canvas.path("idle", { alpha: 0.2 }, (path) => {
      path.moveTo(xAt(0), floor);
      peaks.forEach((share, part) =>
        [part, part + 1].forEach((edge) => path.lineTo(xAt(edge), floor - Math.min(share, 1) * height)),
      );
      path.lineTo(xAt(peaks.length), floor);
    });
  }
}

export const bookingOf = (span) => ({ ...span, of: span.task ? "dag" : "reservation" });

function describe(span) {
  return [
    [span.name ?? span.id, span.task].filter(Boolean).join(" › "),
    [tenantMark(span.tenant), " ", badge(span.state), " ", span.degraded && badge("degraded")],
    span.exclusive ? "The whole node" : `${amounts(span.granted)} (${percent(span.share)} of the node)`,
    period(span.start, span.end),
  ];
}

customElements.define("berth-timeline", Timeline);
