// Draining a node, after a dry run that shows what would move, and bringing it back.

import { count, number } from "../core/amounts.js";
import { get, path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { isAdmin } from "../core/session.js";
import { instant } from "../core/times.js";
import { button } from "../parts/controls.js";
import { ask, toast } from "../parts/dialog.js";
import { badge, nameOf } from "../parts/marks.js";

const NAMED_IN_A_PREVIEW = 8;
const setState = (name, state, query) => send("PATCH", path`nodes/${name}`, { json: { state }, query });

export function nodeActions({ name, state }, kind) {
  if (!isAdmin()) return null;
  const reporting = (action) => () => action(name).catch((problem) => toast(problem.message));
  return state === "ready"
    ? button("Drain", reporting(drain), kind)
    : button("Return to service", reporting(resume), kind);
}

async function drain(name) {
  const { moved, degraded } = await setState(name, "draining", { dry_run: true });
  const fates = [
    ...degraded.map((id) => [id, badge("no room", "bad")]),
    ...moved.map((id) => [id, badge("moves", "info")]),
  ];
  const lines = await Promise.all(fates.slice(0, NAMED_IN_A_PREVIEW).map(previewLine));
  const outcome = [
    moved.length && `${count(moved.length, "booking")} would move to other nodes.`,
    degraded.length && `${count(degraded.length, "booking")} would find no room.`,
  ];
  ask({
    title: `Drain ${name}?`,
    body: [
      h("p.muted", "It takes nothing new. What is running there stays until it ends."),
      h("p", outcome.filter(Boolean).join(" ") || "Nothing would have to move."),
      h(
        "ul.list",
        lines,
        fates.length > lines.length && h("li.muted", `and ${number(fates.length - lines.length)} more`),
      ),
    ],
    confirm: "Drain",
    danger: true,
    async act() {
      const done = await setState(name, "draining");
      return `${name} is draining: ${number(done.moved.length)} moved, ${number(done.degraded.length)} without room.`;
    },
  });
}

/** The ids are of reservations and of DAGs alike. */
async function previewLine([id, fate]) {
  const booking = await get(path`reservations/${id}`).catch(() => get(path`dags/${id}`));
  const note = [booking.tenant, booking.start && `from ${instant(booking.start)}`]
    .filter(Boolean)
    .join(" · ");
  return h("li", h("div.grow", h("div", nameOf(booking)), h("small", note)), fate);
}

async function resume(name) {
  // Clearing what an operator set lets heartbeats and imports decide again.
  const { state } = await setState(name, null, { dry_run: true });
  const note =
    state === "ready"
      ? "It takes new work again."
      : `Its heartbeats or its inventory say that it is ${state}.`;
  ask({
    title: `Return ${name} to service?`,
    body: h("p.muted", note),
    confirm: "Return to service",
    act: async () => `${name} is ${(await setState(name, state === "ready" ? null : "ready")).state}.`,
  });
}
