// What every canvas chart shares: sizing, drawing at most once a frame, and reading its figures.
//
// A figure is read by hovering, by a tap, or by stepping to it with the keys. A click, a second tap or Enter
// opens what it stands for.

import { h, overlay, render } from "../core/dom.js";
import { Canvas } from "./canvas.js";
import { listenForPanAndZoom } from "./pan-zoom.js";

const DRAG_THRESHOLD_PX = 4;
const STEPS = { n: 1, p: -1, Home: -Infinity, End: Infinity };
const ARROW_STEPS = { ArrowRight: 1, ArrowLeft: -1, ArrowDown: 12, ArrowUp: -12 };
const tooltip = overlay("div", "tooltip");
Object.assign(tooltip, { hidden: true, ariaLive: "polite" });

/** A subclass has `draw(canvas)`, and may have `drag`, `zoom` and `show`. What it draws is in `data`. */
export class Chart extends HTMLElement {
  surface = document.createElement("canvas");
  #data = null;
  #regions = [];
  /** The position among the regions of the one that a tap or a key chose. */
  #reading = null;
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
    this.prepend(this.surface);
    this.#resizes.observe(this);
    if (this.drag) listenForPanAndZoom(this);
    addEventListener("themechange", this.invalidate);
    this.addEventListener("keydown", this.#onkeydown);
    this.onblur = () => this.stopReading();
    Object.assign(this.surface, {
      onpointerdown: (event) => this.#press(event),
      onpointermove: (event) => this.#move(event),
      onpointerup: () => (this.#pressed = null),
      onpointercancel: () => (this.#pressed = null),
      onpointerleave: (event) => event.pointerType === "touch" || (tooltip.hidden = true),
      onclick: (event) => this.#dragged || this.#click(event),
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
      const canvas = new Canvas(this.surface, this.clientWidth, this.measureHeight?.() ?? this.clientHeight);
      this.draw(canvas);
      const read = this.#regions[this.#reading];
      if (read) canvas.box(read.x, read.y, read.width, read.height, "text", { outline: 1.5 });
    });
  };

  /** Make a rectangle a figure to read. `tip()` returns a title and lines. */
  region(x, y, width, height, tip, open) {
    this.#regions.push({ x, y, width, height, tip, open });
  }

  stopReading() {
    if (this.#reading === null) return;
    this.#reading = null;
    tooltip.hidden = true;
    this.invalidate();
  }

  #read(position) {
    const { x, y, width, height, tip } = this.#regions[position];
    const { left, top } = this.surface.getBoundingClientRect();
    this.#reading = position;
    showTooltip({ clientX: left + x + Math.min(width, 24), clientY: top + y + Math.min(height, 24) }, tip());
    this.invalidate();
  }

  #onkeydown = (event) => {
    const step = STEPS[event.key] ?? (!this.drag && ARROW_STEPS[event.key]);
    const last = this.#regions.length - 1;
    if (event.ctrlKey || event.metaKey || event.altKey || last < 0) return;
    if (step) this.#read(Math.min(Math.max((this.#reading ?? -1) + step, 0), last));
    else if (event.key === "Enter") this.#regions[this.#reading]?.open?.();
    else if (event.key === "Escape") this.stopReading();
    else return;
    event.preventDefault();
  };

  #positionAt({ offsetX, offsetY }) {
    return this.#regions.findLastIndex(
      ({ x, y, width, height }) =>
        offsetX >= x && offsetX <= x + width && offsetY >= y && offsetY <= y + height,
    );
  }

  #click(event) {
    const position = this.#positionAt(event);
    if (position < 0) this.stopReading();
    else if (event.pointerType === "touch" && position !== this.#reading) this.#read(position);
    else this.#regions[position].open?.();
  }

  #press(event) {
    this.#dragged = false;
    if (!this.drag || event.button !== 0) return;
    this.#pressed = event;
    this.surface.setPointerCapture(event.pointerId);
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
    const region = this.#regions[this.#positionAt(event)];
    this.surface.style.cursor = region?.open ? "pointer" : "";
    if (region) showTooltip(event, region.tip());
    else tooltip.hidden = true;
  }
}

addEventListener("scroll", () => (tooltip.hidden = true));

/** The props that make a chart known to the keyboard and to screen readers. */
export const described = (label) => ({
  tabindex: 0,
  role: "img",
  "aria-label": label,
  "aria-description": "Press n or p to read the next or the previous figure, and Enter to open it.",
});

function showTooltip({ clientX, clientY }, [title, ...lines]) {
  tooltip.hidden = false;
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
