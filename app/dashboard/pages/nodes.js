// Every node, and how full it is.

import { nodeActions } from "../actions/nodes.js";
import { amount, count, percent } from "../core/amounts.js";
import { h } from "../core/dom.js";
import { isAdmin } from "../core/session.js";
import { adjust } from "../core/stage.js";
import { choiceFilter, poolFilter, searchFilter } from "../parts/controls.js";
import { noMatches, noNodes } from "../parts/first-steps.js";
import { heading, table } from "../parts/layout.js";
import { bar, chips, link, nodeBadges, slots, twoLines } from "../parts/marks.js";
import { loadNodes, matching } from "../parts/node-map.js";
import { paged } from "../parts/paged.js";
import { poolsInUse } from "../parts/pools.js";

const STATES = [["", "Any state"], "ready", "draining", "down", "overcommitted"];
const ORDERS = [
  ["", "By name"],
  ["fullest", "Fullest first"],
  ["emptiest", "Emptiest first"],
];
const LABELS_SHOWN = 3;

export const nodesPage = () => ({ title: "Nodes", load, view });

async function load() {
  const pools = await poolsInUse();
  const withPool = async ({ name }) => (await loadNodes(name)).map((node) => ({ ...node, pool: name }));
  return { pools, nodes: (await Promise.all(pools.map(withPool))).flat() };
}

function view({ pools, nodes }, { pool, state, search, order }) {
  if (!nodes.length) return [heading("Nodes"), noNodes()];
  const inState = (node) =>
    !state || node.state === state || (state === "overcommitted" && node.overcommitted);
  const found = matching(nodes, search).filter((node) => (!pool || node.pool === pool) && inState(node));
  const fullness = (node) => Math.max(0, ...Object.values(node.held));
  if (order) found.sort((a, b) => (order === "fullest" ? -1 : 1) * (fullness(a) - fullness(b)));
  return [
    heading("Nodes", { below: count(found.length, "node") }),
    h(
      "div.filters",
      poolFilter(pools, { apply: adjust }),
      choiceFilter("state", "State", STATES, { apply: adjust }),
      choiceFilter("order", "Order", ORDERS, { apply: adjust }),
      searchFilter("search", "Node or label", adjust),
    ),
    h("section.card.flush", found.length ? paged(found, nodeTable) : noMatches()),
  ];
}

function nodeTable(nodes) {
  const use = (resource) => (node) =>
    resource in node.held &&
    h(
      "div.gauge",
      bar(node.held[resource], resource),
      h("small", `${percent(node.held[resource])} of ${amount(resource, node.capacity[resource] ?? 0)}`),
    );
  return table(nodes, ({ name }) => name, {
    Node: ({ name, pool }) => twoLines(link("nodes", name), pool),
    State: nodeBadges,
    GPU:
      nodes.some((node) => node.cards.length) &&
      ((node) => node.cards.length > 0 && h("div.gauge", slots(node.cards))),
    CPU: use("cpu"),
    Memory: use("memory"),
    Labels: ({ labels }) => chips(Object.fromEntries(Object.entries(labels).slice(0, LABELS_SHOWN))),
    _Actions: isAdmin() && ((node) => h("div.actions", nodeActions(node, "quiet"))),
  });
}
