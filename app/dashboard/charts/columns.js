// Amounts over time, as stacked columns.

import { swatch } from "../parts/marks.js";
import { Chart } from "./chart.js";

const [LEFT, TOP, BOTTOM] = [64, 10, 22];
const [WIDEST_PX, LABEL_PX] = [56, 56];

/** `data` is `{ labels, series, format }`. Each series has a `name`, a `hue` and one of its `values` for each label. */
class Columns extends Chart {
  draw(canvas) {
    const { labels, series, format } = this.data;
    const totals = labels.map((_, column) => series.reduce((total, { values }) => total + values[column], 0));
    const highest = Math.max(...totals) || 1;
    const [pitch, height] = [(canvas.width - LEFT) / labels.length, canvas.height - TOP - BOTTOM];
    const width = Math.min(pitch * 0.8, WIDEST_PX);
    const yOf = (value) => TOP + height * (1 - value / highest);
    for (const value of [0, highest / 2, highest]) {
      canvas.box(LEFT, Math.round(yOf(value)), canvas.width, 1, "line");
      canvas.text(format(value), LEFT - 6, yOf(value), "muted", { align: "right", size: 10, room: LEFT - 6 });
    }
    labels.forEach((label, column) => {
      const middle = LEFT + (column + 0.5) * pitch;
      const present = series.filter(({ values }) => values[column] > 0);
      let below = 0;
      for (const { hue, values } of present) {
        canvas.box(middle - width / 2, yOf(below + values[column]), width, yOf(0) - yOf(values[column]), hue);
        below += values[column];
      }
      if (column % Math.ceil(LABEL_PX / pitch) === 0 && middle < canvas.width - LABEL_PX / 3)
        canvas.text(label, middle, canvas.height - 8, "muted", { align: "center", size: 10 });
      const line = ({ name, hue, values }) => swatch(`${name} ${format(values[column])}`, hue);
      const tip = () => [`${label}: ${format(totals[column])}`, ...present.map(line)];
      this.region(middle - pitch / 2, TOP, pitch, height, tip);
    });
  }
}

customElements.define("berth-columns", Columns);
