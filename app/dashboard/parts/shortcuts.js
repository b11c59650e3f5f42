// Keys that work on every page.

import { href } from "../core/address.js";
import { h } from "../core/dom.js";
import { sections } from "../pages/sections.js";
import { ask } from "./dialog.js";
import { facts } from "./layout.js";

export function listenForShortcuts() {
  let previous = null;
  addEventListener("keydown", (event) => {
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.closest("input, select, textarea, dialog")) return;
    const section = previous === "g" && sections().find(({ key }) => key === event.key);
    previous = event.key;
    if (section) location.hash = href(section.at);
    else if (event.key === "?") showShortcuts();
    else if (event.key === "/") document.querySelector("input[type=search]")?.focus();
    else return;
    event.preventDefault();
  });
}

export function showShortcuts() {
  const keys = (...names) => names.map((name) => h("kbd", name));
  ask({
    title: "Keyboard shortcuts",
    body: () =>
      facts([
        ...sections()
          .filter(({ key }) => key)
          .map(({ label, key }) => [label, keys("g", key)]),
        ["Search", keys("/")],
        ["Move in a chart", keys("←", "→", "↑", "↓")],
        ["Read a chart's next or previous figure", keys("n", "p")],
        ["Open what is being read", keys("Enter")],
        ["Zoom a chart, or reset it", keys("+", "−", "0")],
      ]),
  });
}
