// What every canvas chart shares: sizing, drawing at most once a frame, tooltips and clicks.

import { h, overlay, render } from "../core/dom.js";
import { Pen } from "./pen.js";
import { steer } from "./steering.js";

const DRAG_THRESHOLD_PX = 4;
const tooltip = overlay("div", "tooltip");
tooltip.hidden = true;

/** A subclass has `draw(pen)`, and may have what `steer` needs. What it draws is in `data`. */
export class Chart extends HTMLElement {
  canvas = document.createElement("canvas");
  #data = null;
  #regions = [];
  #frame = null;
  #pressed = null;
  #dragged = false;
  #resizes = new ResizeObserver(() => this.invalidate());

  get data() {
    return this.#data;
  }

  set data(data) {
    const before = this.#data;
    this.#data = data;
    this.receive?.(data, before);
    this.invalidate();
  }

  connectedCallback() {
    this.prepend(this.canvas);
    this.#resizes.observe(this);
    if (this.drag) steer(this);
    addEventListener("themechange", this.invalidate);
    Object.assign(this.canvas, {
      onpointerdown: (event) => this.#press(event),
      onpointermove: (event) => this.#move(event),
      onpointerup: () => (this.#pressed = null),
      onpointercancel: () => (this.#pressed = null),
      onpointerleave: () => (tooltip.hidden = true),
      onclick: (event) => this.#dragged || this.#regionAt(event)?.open?.(),
    });
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
    removeEventListener("themechange", this.invalidate);
    tooltip.hidden = true;
  }

  invalidate = () => {
    if (this.#frame) return;
    this.#frame = requestAnimationFrame(() => {
      this.#frame = null;
      if (!this.isConnected || !this.clientWidth) return;
      this.#regions = [];
      this.draw(new Pen(this.canvas, this.clientWidth, this.measureHeight?.() ?? this.clientHeight));
    });
  };

  /** Make a rectangle answer the pointer. `tip(x)` returns a title and lines, and `open` runs on a click. */
  region(x, y, width, height, tip, open) {
    this.#regions.push({ x, y, width, height, tip, open });
  }

  #regionAt({ offsetX, offsetY }) {
    return this.#regions.findLast(
      ({ x, y, width, height }) =>
        offsetX >= x && offsetX <= x + width && offsetY >= y && offsetY <= y + height,
    );
  }

  #press(event) {
    this.#dragged = false;
    if (!this.drag || event.button !== 0) return;
    this.#pressed = event;
    this.canvas.setPointerCapture(event.pointerId);
  }

  #move(event) {
    if (this.#pressed) {
      const [dx, dy] = [event.clientX - this.#pressed.clientX, event.clientY - this.#pressed.clientY];
      this.#dragged ||= Math.hypot(dx, dy) > DRAG_THRESHOLD_PX;
      if (this.#dragged) {
        this.#pressed = event;
        tooltip.hidden = true;
        this.drag(dx, dy);
      }
      return;
    }
    const region = this.#regionAt(event);
    this.canvas.style.cursor = region?.open ? "pointer" : "";
    tooltip.hidden = !region;
    if (region) showTooltip(event, region.tip(event.offsetX));
  }
}

function showTooltip({ clientX, clientY }, [title, ...lines]) {
  render(
    tooltip,
    h("strong", title),
    lines.filter(Boolean).map((line) => h("div", line)),
  );
  const place = (at, size, room) => Math.max(at + size + 24 > room ? at - size - 12 : at + 14, 0);
  const [x, y] = [
    place(clientX, tooltip.offsetWidth, innerWidth),
    place(clientY, tooltip.offsetHeight, innerHeight),
  ];
  tooltip.style.translate = `${x}px ${y}px`;
}
