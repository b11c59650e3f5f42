// How full a pool will be: a line for each resource, from now on.

import { percent, resourceName } from "../core/amounts.js";
import { resourceHue } from "../core/theme.js";
import { instant } from "../core/times.js";
import { swatch } from "../parts/marks.js";
import { Chart } from "./chart.js";
import { ticks } from "./ticks.js";

const [LEFT, TOP, BOTTOM] = [36, 8, 20];

/** `data` is `{ load, resources }`, with the load as the summary route gives it. */
class Forecast extends Chart {
  draw(pen) {
    const { load, resources } = this.data;
    const [start, end] = [load.start, load.end].map(Date.parse);
    const [width, height] = [pen.width - LEFT, pen.height - TOP - BOTTOM];
    const yOf = (share) => TOP + height * (1 - Math.min(share, 1));
    for (const share of [0, 0.5, 1]) {
      pen.box(LEFT, Math.round(yOf(share)), width, 1, "line");
      pen.text(percent(share), LEFT - 6, yOf(share), "muted", { align: "right", size: 10 });
    }
    for (const { at, major, label } of ticks(start, end, width, 56)) {
      const x = Math.round(LEFT + ((at - start) / (end - start)) * width);
      if (major) pen.box(x, TOP, 1, height, "line");
      if (x > LEFT + 46 && x < pen.width - 20)
        pen.text(label, x, pen.height - 7, "muted", { align: "center", size: 10, weight: major ? 600 : 400 });
    }
    pen.text("Now", LEFT, pen.height - 7, "text", { size: 10, weight: 600 });
    for (const resource of resources.toReversed()) {
      const peaks = load.peaks[resource];
      const steps = (path) =>
        peaks.forEach((share, part) => {
          path.lineTo(LEFT + (part / peaks.length) * width, yOf(share));
          path.lineTo(LEFT + ((part + 1) / peaks.length) * width, yOf(share));
        });
      const leads = resource === resources[0];
      pen.path(resourceHue(resource), { alpha: leads ? 0.14 : 0 }, (path) => {
        steps(path);
        path.lineTo(pen.width, yOf(0));
        path.lineTo(LEFT, yOf(0));
      });
      pen.path(resourceHue(resource), { width: leads ? 2 : 1.25, alpha: leads ? 1 : 0.8 }, steps);
    }
    this.region(LEFT, TOP, width - 1, height, (x) => {
      const along = (x - LEFT) / width;
      const peak = (resource) => load.peaks[resource][Math.floor(along * load.peaks[resource].length)];
      const line = (resource) =>
        swatch(`${resourceName(resource)} ${percent(peak(resource))}`, resourceHue(resource));
      return [instant(start + along * (end - start)), ...resources.map(line)];
    });
  }
}

customElements.define("berth-forecast", Forecast);
