// A DAG's tasks and what each needs, to pan and zoom.

import { Chart } from "./chart.js";
import { BOX, layOut } from "./graph-layout.js";
import { CRITICAL_HUE, describeTask, taskHue } from "./tasks.js";

const MARGIN = 22;
const READABLE_SCALE = 0.5;
export const MOST_EDGES = 600;

/** `data` is `{ tasks, critical, selected, onselect }`. `critical` maps each task on that path to the one before it. */
class Graph extends Chart {
  #layout = null;
  #edges = null;
  #moved = null;

  receive({ tasks }) {
    const edges = tasks.flatMap(({ id, needs }) => needs.map((need) => [need, id]));
    // A DAG only ever gains tasks and needs.
    if (tasks.length !== this.#layout?.places.size || edges.length !== this.#edges.length)
      [this.#layout, this.#edges] = [layOut(tasks), edges];
    this.style.setProperty("--content", `${this.#layout.height + 2 * MARGIN}px`);
    this.style.aspectRatio = `${this.#layout.width} / ${1.1 * this.#layout.height}`;
  }

  get #view() {
    const { width, height } = this.#layout;
    const scale = Math.min(
      (this.clientWidth - 2 * MARGIN) / width,
      (this.clientHeight - 2 * MARGIN) / height,
      1,
    );
    return (
      this.#moved ?? {
        scale,
        x: (this.clientWidth - width * scale) / 2,
        y: (this.clientHeight - height * scale) / 2,
      }
    );
  }

  /** Show a view; null fits the whole graph. */
  show(view) {
    this.#moved = view;
    this.stopReading();
    this.invalidate();
  }

  zoom(factor, pivotX = this.clientWidth / 2, pivotY = this.clientHeight / 2) {
    const { scale, x, y } = this.#view;
    const grown = Math.min(Math.max(scale * factor, 0.001), 2) / scale;
    this.show({ scale: scale * grown, x: pivotX + (x - pivotX) * grown, y: pivotY + (y - pivotY) * grown });
  }

  drag(dx, dy) {
    const { scale, x, y } = this.#view;
    this.show({ scale, x: x + dx, y: y + dy });
  }

  draw(canvas) {
    const { tasks, critical, selected, onselect } = this.data;
    const { scale, x, y } = this.#view;
    const [width, height] = [BOX.width * scale, BOX.height * scale];
    const at = (id) => [x + this.#layout.places.get(id).x * scale, y + this.#layout.places.get(id).y * scale];
    const curves = (edges) => (path) => {
      for (const [need, id] of edges) {
        const [[fromX, fromY], [toX, toY]] = [at(need), at(id)];
        const [bend, middle] = [(fromX + width + toX) / 2, height / 2];
        path.moveTo(fromX + width, fromY + middle);
        path.bezierCurveTo(bend, fromY + middle, bend, toY + middle, toX, toY + middle);
      }
    };
    const edges = this.#edges;
    if (edges.length <= MOST_EDGES) canvas.path("strong-line", { width: 1 }, curves(edges));
    canvas.path(CRITICAL_HUE, { width: 2 }, curves(edges.filter(([need, id]) => critical.get(id) === need)));
    canvas.path(
      "accent",
      { width: 1.25 },
      curves(edges.filter((edge) => edge.includes(selected)).slice(0, MOST_EDGES)),
    );
    for (const task of tasks) {
      const [left, top] = at(task.id);
      if (left > canvas.width || top > canvas.height || left + width < 0 || top + height < 0) continue;
      const box = [left, top, Math.max(width, 1), Math.max(height, 1)];
      if (scale >= READABLE_SCALE) drawNamed(canvas, task, box, scale);
      else canvas.box(...box, taskHue(task), { alpha: task.state === "waiting" ? 0.35 : 0.9 });
      const outline = task.id === selected ? "accent" : critical.has(task.id) && CRITICAL_HUE;
      if (outline)
        canvas.box(...box, outline, { radius: 7 * scale, outline: task.id === selected ? 2.5 : 1.5 });
      this.region(
        ...box,
        () => describeTask(task, critical.has(task.id)),
        onselect && (() => onselect(task.id)),
      );
    }
  }
}

function drawNamed(canvas, task, box, scale) {
  const [left, top, width, height] = box;
  const [running, radius] = [task.state === "running", 7 * scale];
  canvas.box(...box, "surface", { radius });
  canvas.box(...box, taskHue(task), { radius, alpha: running ? 1 : 0.14 });
  canvas.box(
    left + 9 * scale,
    top + height / 2 - 3.5 * scale,
    7 * scale,
    7 * scale,
    running ? "on-hue" : taskHue(task),
    { radius },
  );
  const size = Math.max(12 * scale, 8);
  canvas.text(task.id, left + 23 * scale, top + height / 2 + 0.5, running ? "on-hue" : "text", {
    size,
    weight: 500,
    room: width - 28 * scale,
  });
}

customElements.define("berth-graph", Graph);
