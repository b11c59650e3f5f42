// What surrounds every page: the navigation, the connection's state and who is signed in.

import { currentAddress, href } from "../core/address.js";
import { storeToken } from "../core/api.js";
import { h } from "../core/dom.js";
import { session } from "../core/session.js";
import { stage } from "../core/stage.js";
import { isDark, tinted, toggleTheme } from "../core/theme.js";
import { zone } from "../core/times.js";
import { sections } from "../pages/sections.js";
import { icon } from "./icons.js";
import { empty } from "./layout.js";
import { showShortcuts } from "./shortcuts.js";

const CONNECTIONS = {
  connecting: ["Connecting", "idle"],
  live: ["Live", "good"],
  disconnected: ["Disconnected", "bad"],
};

export const brand = () =>
  h("a.brand", { href: href("") }, h("img", { src: "dashboard/icon.svg", alt: "" }), "Berth");

export function shell(connection) {
  const { page, data, failure } = stage;
  const { section, query } = currentAddress();
  const shown = failure?.status === 404 ? null : data;
  const stale =
    connection === "disconnected"
      ? "Disconnected from Berth, so what you see may be out of date. Trying to reconnect…"
      : shown && failure?.message;
  document.title = `${shown?.title ?? page.title} · Berth`;
  return [
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to the page"),
    h("aside.sidebar", brand(), navigation(section), footer(connection)),
    h(
      "main",
      { tabindex: -1, "aria-busy": String(!data && !failure) },
      stale && h("p.banner", { role: "alert" }, stale),
      h("div.page", shown ? page.view(shown, query) : placeholder(failure)),
    ),
  ];
}

function placeholder(failure) {
  if (!failure) return h("div.loading", { role: "status", "aria-label": "Loading" });
  return empty(failure.status === 404 ? "Not found" : "This page cannot be loaded", failure.message);
}

function navigation(current) {
  const entry = ({ at, label, icon: name }) =>
    h(
      "a",
      { href: href(at), "aria-current": at === current && "page", class: at === "fit" && "call" },
      icon(name),
      label,
    );
  return h("nav", { "aria-label": "Sections" }, sections().map(entry));
}

function footer(connection) {
  const [label, hue] = CONNECTIONS[connection];
  const tool = (name, title, onclick) =>
    h("button.tool", { title, "aria-label": title, onclick }, icon(name));
  return h(
    "footer",
    h("p.connection", { role: "status", style: tinted(hue) }, h("span.dot"), label),
    h(
      "p.muted",
      session.user && [session.user, h("br")],
      session.role === "admin"
        ? "Admin"
        : session.tenants.map((name) => `${name} · ${session.roles[name]}`).join(", "),
      h("br"),
      `Times in ${zone}`,
    ),
    h(
      "div.row",
      tool(isDark() ? "sun" : "moon", isDark() ? "Light theme" : "Dark theme", toggleTheme),
      tool("keys", "Keyboard shortcuts", showShortcuts),
      session.authenticated && tool("leave", "Sign out", signOut),
    ),
  );
}

function signOut() {
  storeToken(null);
  location.reload();
}
