// One node: what it has, what holds it, and when.

import { nodeActions } from "../actions/nodes.js";
import { amount, amounts, percent, resourcesOf } from "../core/amounts.js";
import { get, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { duration, SECOND } from "../core/times.js";
import { LIVE_RESERVATIONS, reservationTable } from "../parts/bookings.js";
import { cursorPager } from "../parts/controls.js";
import { card, facts, heading } from "../parts/layout.js";
import { bar, chips, link, meter, nodeBadges, when } from "../parts/marks.js";
import { timelinePanel } from "../parts/timeline-panel.js";

const ROW_HEIGHT = 180;

export function nodePage(name, firstQuery) {
  const panel = timelinePanel(firstQuery, ROW_HEIGHT);

  async function load({ cursor }) {
    const node = await get(path`nodes/${name}`);
    const [timeline, reservations] = await Promise.all([
      panel.load(node.pool, { node: name }),
      get("reservations", { node: name, state: LIVE_RESERVATIONS, order: "newest", limit: 50, cursor }),
    ]);
    return { node, timeline, reservations };
  }

  const view = ({ node, timeline, reservations }) => [
    heading(name, {
      above: link("nodes", null, "Nodes"),
      beside: nodeBadges(node),
      below: amounts(node.capacity),
      actions: nodeActions(node),
    }),
    h("div.halves", card("Held now", {}, use(node)), card("About", {}, about(node))),
    h(
      "section.card.flush",
      h("header", h("h2", "Timeline"), h("div.row", panel.controls())),
      panel.chart(timeline),
    ),
    h(
      "section.card.flush",
      h("header", h("h2", "Reservations")),
      reservations.items.length
        ? reservationTable(reservations.items)
        : h("p.muted", "No live reservation is placed here."),
      cursorPager(reservations.next),
    ),
  ];

  return { title: name, load, view };
}

function use({ share, free, gpu_free: freeOnCards }) {
  const note = (resource) =>
    resource in free &&
    `${amount(resource, Math.abs(free[resource]))} ${free[resource] < 0 ? "over" : "free"}`;
  const gpu = (left, index) =>
    h(
      "div.gpu",
      h("small", `GPU ${index}`),
      h("strong", left >= 1 ? "free" : percent(1 - left)),
      bar(1 - left, "gpu"),
    );
  return [
    h(
      "div.meters",
      resourcesOf(share).map((resource) => meter(resource, share[resource], note(resource))),
    ),
    freeOnCards.length > 0 && h("div.gpus", freeOnCards.map(gpu)),
  ];
}

function about(node) {
  return facts([
    ["Pool", node.pool],
    ["Address", node.address],
    ["Machine id", node.machine_id],
    ["Labels", chips(node.labels)],
    ["Taints", chips(Object.fromEntries(node.taints.map(({ key, value }) => [key, value ?? ""])))],
    ["Last heartbeat", when(node.last_heartbeat)],
    ["Down after", node.heartbeat_timeout && `${duration(node.heartbeat_timeout * SECOND)} of silence`],
    ["Id", h("code", node.id)],
  ]);
}
