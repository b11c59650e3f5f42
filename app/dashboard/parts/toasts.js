// Short news in a corner of the page.

import { h, overlay, render } from "../core/dom.js";
import { button } from "./controls.js";

const TOAST_MS = 6_000;
const toasts = overlay("div", "toasts");
toasts.role = "status";

export function toast(text) {
  const line = toasts.appendChild(document.createElement("p"));
  render(line, text);
  setTimeout(() => line.remove(), TOAST_MS);
}

/** It stays until it is dismissed. */
export function toastFailure(text) {
  const line = toasts.appendChild(
    Object.assign(document.createElement("p"), { className: "failure", role: "alert" }),
  );
  render(
    line,
    h("span.grow", text),
    button("Dismiss", () => line.remove()),
  );
}
