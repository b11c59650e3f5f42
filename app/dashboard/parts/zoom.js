import { h } from "../core/dom.js";

const STEP = 1.6;

/** Buttons for the page's chart of that tag. */
export function zoomButtons(tag) {
  const control = (text, label, act) =>
    h(
      "button",
      {
        type: "button",
        title: label,
        "aria-label": label,
        onclick: () => document.querySelectorAll(tag).forEach(act),
      },
      text,
    );
  return h(
    "div.segments",
    { key: "zoom", role: "group", "aria-label": "Zoom" },
    control("−", "Zoom out", (chart) => chart.zoom(1 / STEP)),
    control("+", "Zoom in", (chart) => chart.zoom(STEP)),
    control("Reset", "Reset the view", (chart) => chart.show(null)),
  );
}
