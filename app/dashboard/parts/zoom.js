import { ZOOM_STEP } from "../charts/pan-zoom.js";
import { h } from "../core/dom.js";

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
    control("−", "Zoom out", (chart) => chart.zoom(1 / ZOOM_STEP)),
    control("+", "Zoom in", (chart) => chart.zoom(ZOOM_STEP)),
    control("Reset", "Reset the view", (chart) => chart.show(null)),
  );
}
