// Every node and how full it is. An admin chooses some, or all that match, to act on.

import { importNodes } from "../actions/inventory.js";
import { byNames, nodeActions } from "../actions/nodes.js";
import { amount, count, number, percent } from "../core/amounts.js";
import { getAll } from "../core/api.js";
import { h } from "../core/dom.js";
import { adjust, loader } from "../core/loader.js";
import { isAdmin } from "../core/session.js";
import { button, choiceFilter, poolFilter, searchFilter } from "../parts/controls.js";
import { noMatches, noNodes } from "../parts/first-steps.js";
import { dropTarget } from "../parts/form.js";
import { flushCard, heading } from "../parts/layout.js";
import { listOf } from "../parts/lists.js";
import { bar, link, nodeBadges, slots, twoLines } from "../parts/marks.js";
import { loadNodes, matching } from "../parts/node-map.js";

const STATES = [["", "Any state"], "ready", "draining", "down", "overcommitted"];
const LABELS_SHOWN = 3;
/** Names go into an address, which proxies keep to a few kilobytes. */
const MOST_NAMED = 200;

export function nodesPage() {
  const chosen = new Set();

  function choose(nodes, isChosen) {
    for (const { name } of nodes) chosen[isChosen ? "add" : "delete"](name);
    loader.redraw();
  }

  function box(label, nodes) {
    const checked = nodes.length > 0 && nodes.every(({ name }) => chosen.has(name));
    const onchange = ({ target }) => choose(nodes, target.checked);
    return h("input", { type: "checkbox", "aria-label": label, checked, onchange });
  }

  function view({ pools, nodes }, query) {
    const { pool, state, search } = query;
    const offerImport = (file) => importNodes(pool, file);
    const top = heading("Nodes", { actions: isAdmin() && button("Import", () => offerImport()) });
    const whole = (...content) => h("div.stack", isAdmin() ? dropTarget(offerImport) : {}, top, content);
    if (!nodes.length) return whole(noNodes());
    const inState = (node) =>
      !state || node.state === state || (state === "overcommitted" && node.overcommitted);
    const found = matching(nodes, search).filter((node) => (!pool || node.pool === pool) && inState(node));
    const selected = found.filter(({ name }) => chosen.has(name));
    const all = `Select all ${number(found.length)}`;
    return whole(
      h(
        "div.filters",
        poolFilter(pools, { apply: adjust }),
        choiceFilter("state", "State", STATES, { apply: adjust }),
        searchFilter("search", "Node or label", adjust),
        isAdmin() && h("label.check", box(null, found), all),
      ),
      flushCard(null, {}, found.length ? nodeList(found, isAdmin() && box) : noMatches()),
      selected.length > 0 && selectionBar(choiceOf(selected, nodes, query), () => choose(nodes, false)),
    );
  }

  return { title: "Nodes", load, view };
}

async function load() {
  const pools = await getAll("pools");
  const ofPools = await Promise.all(
    pools.filter(({ nodes }) => nodes > 0).map(({ name }) => loadNodes(name)),
  );
  return { pools, nodes: ofPools.flat() };
}

/** By a pool and a label where those pick just the selected nodes, as that serves for any number of them. */
function choiceOf(selected, nodes, { search = "" }) {
  const [first] = selected;
  const pool = selected.every((node) => node.pool === first.pool) ? first.pool : null;
  // A comma would part the selector in two.
  const isSought = (label) => label.join("=").toLowerCase() === search.trim().toLowerCase();
  const [key] = (!search.includes(",") && Object.entries(first.labels).find(isSought)) || [];
  const picks = (node) => (!pool || node.pool === pool) && (!key || node.labels[key] === first.labels[key]);
  const isExact = (pool || key) && selected.every(picks) && nodes.filter(picks).length === selected.length;
  if (!isExact || selected.length === 1) return byNames(selected);
  const selector = key && `${key}=${first.labels[key]}`;
  return {
    nodes: selected,
    title: `${count(selected.length, "node")} (${selector ?? pool})`,
    query: { pool, selector },
  };
}

function selectionBar(choice, clear) {
  const tooMany = choice.query.name?.length > MOST_NAMED;
  return h(
    "div.selection.card",
    { role: "group", "aria-label": "Selected nodes" },
    h("strong.grow", `${choice.title} selected`),
    tooMany
      ? h("span.muted", `Select a whole pool, a whole label, or at most ${MOST_NAMED}.`)
      : nodeActions(choice),
    button("Clear", clear, "quiet"),
  );
}

function labelChips({ labels }) {
  const chip = (search) =>
    h(
      "button.chip",
      { title: `Find ${search}`, tabindex: -1, onclick: () => adjust({ search, page: null }) },
      search,
    );
  return h(
    "span.chips",
    Object.entries(labels)
      .slice(0, LABELS_SHOWN)
      .map((label) => chip(label.join("="))),
  );
}

function nodeList(nodes, box) {
  const use = (resource) => (node) =>
    resource in node.held &&
    h(
      "div.gauge",
      bar(node.held[resource], resource),
      h("small", `${percent(node.held[resource])} of ${amount(resource, node.capacity[resource] ?? 0)}`),
    );
  const held = (resource) => (node) => node.held[resource] ?? -1;
  const columns = {
    Node: (node) =>
      h(
        "div.pick",
        box && box(`Select ${node.name}`, [node]),
        h("div", twoLines(link("nodes", node.name), node.pool)),
      ),
    State: nodeBadges,
    GPU:
      nodes.some((node) => node.cards.length) &&
      ((node) => node.cards.length > 0 && h("div.gauge", slots(node.cards, node))),
    CPU: use("cpu"),
    Memory: use("memory"),
    Labels: labelChips,
    _Actions: isAdmin() && ((node) => h("div.buttons", nodeActions(byNames([node]), "quiet"))),
  };
  const sortBy = {
    Node: ({ name }) => name,
    State: ({ state }) => state,
    GPU: held("gpu"),
    CPU: held("cpu"),
    Memory: held("memory"),
  };
  return listOf("node", nodes, ({ name }) => name, columns, { sortBy });
}
