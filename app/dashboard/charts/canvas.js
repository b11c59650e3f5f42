// Drawing in CSS pixels and in the theme's colours.

import { colour } from "../core/theme.js";

const SMALLEST_ROUNDED_PX = 6;

export class Canvas {
  constructor(element, width, height) {
    const [pixelsWide, pixelsHigh] = [width, height].map((size) => Math.round(size * devicePixelRatio));
    if (element.width !== pixelsWide || element.height !== pixelsHigh) {
      Object.assign(element, { width: pixelsWide, height: pixelsHigh });
    }
    Object.assign(element.style, { width: `${width}px`, height: `${height}px` });
    Object.assign(this, {
      width,
      height,
      context: element.getContext("2d"),
      family: getComputedStyle(element).fontFamily,
    });
    this.context.reset();
    this.context.scale(devicePixelRatio, devicePixelRatio);
    this.context.textBaseline = "middle";
  }

  box(x, y, width, height, hue, { alpha = 1, radius = 0, outline = 0 } = {}) {
    const context = this.#setColour(hue, alpha);
    if (!outline && (!radius || Math.min(width, height) < SMALLEST_ROUNDED_PX)) {
      context.fillRect(x, y, width, height);
      return;
    }
    context.beginPath();
    context.roundRect(x, y, width, height, radius);
    context.lineWidth = outline;
    if (outline) context.stroke();
    else context.fill();
  }

  /** `trace` gets the context, to lay a path. A `width` strokes it, and none fills it. */
  path(hue, { alpha = 1, width }, trace) {
    const context = this.#setColour(hue, alpha);
    context.beginPath();
    trace(context);
    Object.assign(context, { lineWidth: width, lineJoin: "round" });
    if (width) context.stroke();
    else context.fill();
  }

  /** Text that is cut to `room`, or left out where that leaves too little of it. */
  text(text, x, y, hue, { size = 11, weight = 400, align = "left", room = Infinity } = {}) {
    if (room < 2 * size) return;
    const context = this.#setColour(hue, 1);
    const font = `${weight} ${size}px ${this.family}`;
    if (font !== this.font) this.font = context.font = font;
    context.textAlign = align;
    const width = room < Infinity ? context.measureText(text).width : 0;
    const kept = Math.floor((text.length * room) / width) - 2;
    if (width <= room) context.fillText(text, x, y);
    else if (kept > 2) context.fillText(`${text.slice(0, kept)}…`, x, y, room);
  }

  within(x, y, width, height, draw) {
    this.context.save();
    this.context.beginPath();
    this.context.rect(x, y, width, height);
    this.context.clip();
    draw();
    this.context.restore();
    this.font = this.hue = null; // the context has forgotten them
  }

  #setColour(hue, alpha) {
    if (hue !== this.hue) this.context.fillStyle = this.context.strokeStyle = colour(hue);
    this.hue = hue;
    this.context.globalAlpha = alpha;
    return this.context;
  }
}
