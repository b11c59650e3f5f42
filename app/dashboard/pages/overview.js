// How full are we, and is anything wrong?

import "../charts/forecast.js";
import { href } from "../core/address.js";
import { amount, count, number, resourcesOf } from "../core/amounts.js";
import { get, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { adjust, filter } from "../core/stage.js";
import { attentionCard, CONCERNS_OF_A_KIND, dagsCard, queueCard } from "../parts/bulletins.js";
import { poolFilter, searchFilter, segments } from "../parts/controls.js";
import { noNodes } from "../parts/first-steps.js";
import { card, heading } from "../parts/layout.js";
import { meter } from "../parts/marks.js";
import { loadNodes, matching, nodeMap } from "../parts/node-map.js";
import { poolsInUse } from "../parts/pools.js";

const HORIZONS = ["1d", "3d", "7d"];
const MOST_POOLS = 12;
const MOST_METERS = 5;
const DAGS_SHOWN = 4;
const QUEUED_OF_A_POOL = 5;
const horizonOf = (query) => (HORIZONS.includes(query.ahead) ? query.ahead : "3d");

export const overviewPage = () => ({ title: "Overview", load, view });

async function load(query) {
  const [pools, attention, dags] = await Promise.all([
    poolsInUse(),
    get("summaries/attention", { limit: CONCERNS_OF_A_KIND }),
    get("dags", { pool: query.pool, state: "scheduled,running", limit: DAGS_SHOWN }),
  ]);
  const chosen = pools.filter(({ name }) => !query.pool || name === query.pool).slice(0, MOST_POOLS);
  return {
    pools,
    attention,
    dags: dags.items,
    shown: await Promise.all(chosen.map((pool) => loadPool(pool, horizonOf(query)))),
  };
}

async function loadPool(pool, duration) {
  const [use, nodes, queue] = await Promise.all([
    get(path`summaries/pools/${pool.name}/load`, { duration }),
    loadNodes(pool.name),
    pool.queued ? get(path`summaries/pools/${pool.name}/queue`, { limit: QUEUED_OF_A_POOL }) : { items: [] },
  ]);
  return { pool, use, nodes, queue: queue.items };
}

function view({ pools, attention, dags, shown }, query) {
  if (!pools.length) return [heading("Overview"), noNodes()];
  const actions = [
    pools.length > 2 && poolFilter(pools),
    searchFilter("search", "Node or label", adjust),
    segments(
      "Time ahead",
      HORIZONS.map((name) => [name, name]),
      horizonOf(query),
      (ahead) => filter({ ahead }),
    ),
  ];
  const unshown = !query.pool && pools.length - shown.length;
  return [
    heading("Overview", { below: summary(pools, attention), actions }),
    h(
      "div.columns",
      h(
        "div.stack",
        shown.map((one) => poolCard(one, query)),
        unshown > 0 && h("p.muted", `Choose a pool above to see any of ${number(unshown)} more.`),
      ),
      h(
        "div.stack.side",
        attentionCard(attention),
        queueCard(shown, attention.reservations.queued ?? 0),
        dags.length > 0 && dagsCard(dags),
      ),
    ),
  ];
}

function summary(pools, { reservations, dags }) {
  const sum = (values) => values.reduce((a, b) => a + b, 0);
  const gpus = sum(pools.map(({ capacity }) => capacity.gpu ?? 0));
  const parts = [
    count(sum(pools.map(({ nodes }) => nodes)), "node"),
    gpus > 0 && count(gpus, "GPU"),
    `${count(reservations.active ?? 0, "reservation")} running`,
    `${number(reservations.scheduled ?? 0)} booked ahead`,
    count(sum(Object.values(dags)), "DAG"),
  ];
  return parts.filter(Boolean).join(" · ");
}

function poolCard({ pool, use, nodes }, query) {
  const resources = resourcesOf(use.held).slice(0, MOST_METERS);
  const note = (resource) =>
    resource in pool.free &&
    `${amount(resource, pool.free[resource])} of ${amount(resource, pool.capacity[resource])} free`;
  const aside = [
    count(pool.nodes, "node"),
    h("a", { href: href("timeline", null, { pool: pool.name }) }, "Timeline"),
  ];
  return card(
    pool.name,
    { key: pool.name, aside },
    h(
      "div.use",
      h(
        "div.meters",
        resources.map((resource) =>
          meter(resource, use.held[resource], note(resource), use.offline[resource]),
        ),
      ),
      h("berth-forecast", {
        data: { load: use, resources: resources.slice(0, 3) },
        role: "img",
        "aria-label": `What is booked in ${pool.name} from now on`,
      }),
    ),
    nodeMap(matching(nodes, query.search)),
  );
}
