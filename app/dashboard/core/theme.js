// Light or dark, and the style sheet's colours in a form that a canvas takes.

import { overlay } from "./dom.js";

const THEME_KEY = "berth.theme";
const TENANT_COLOURS = 17;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const probe = overlay("span", "unseen");
const resolved = new Map();

export const isDark = () =>
  (localStorage.getItem(THEME_KEY) ?? (prefersDark.matches ? "dark" : "")) === "dark";

export function toggleTheme() {
  if (isDark() === prefersDark.matches) localStorage.setItem(THEME_KEY, isDark() ? "light" : "dark");
  else localStorage.removeItem(THEME_KEY); // back to following the system
  apply();
}

export function colour(name) {
  if (!resolved.has(name)) {
    probe.style.color = `var(--${name})`;
    resolved.set(name, getComputedStyle(probe).color);
  }
  return resolved.get(name);
}

/** A name's colour follows from the name alone (by FNV-1a), so it is the same for everyone at every visit. */
export function tenantHue(name) {
  let hash = 0x811c9dc5;
  for (const letter of name) hash = Math.imul(hash ^ letter.codePointAt(0), 0x01000193);
  return `tenant-${(hash >>> 0) % TENANT_COLOURS}`;
}

export const resourceHue = (resource) => (["gpu", "cpu", "memory"].includes(resource) ? resource : "other");

const STATE_HUES = {
  good: ["active", "succeeded"],
  accent: ["running"],
  info: ["scheduled", "ready"],
  warn: ["queued", "draining", "late", "overdue", "preempted", "being evicted"],
  bad: ["down", "failed", "degraded", "overcommitted", "lost", "silent", "impossible"],
};

export function stateHue(state) {
  return Object.keys(STATE_HUES).find((hue) => STATE_HUES[hue].includes(state)) ?? "idle";
}

/** A style that gives an element and its children one of the theme's colours, as `--hue`. */
export const tinted = (hue) => ({ "--hue": `var(--${hue})` });

function apply() {
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  resolved.clear();
  dispatchEvent(new Event("themechange"));
}

prefersDark.addEventListener("change", apply);
apply();
