// A pool's nodes against time.

import { count } from "../core/amounts.js";
import { getAll } from "../core/api.js";
import { h } from "../core/dom.js";
import { choiceFilter, names, searchFilter, tenantFilter } from "../parts/controls.js";
import { noMatches, noNodes } from "../parts/first-steps.js";
import { heading } from "../parts/layout.js";
import { swatch, tenantMark } from "../parts/marks.js";
import { poolsInUse } from "../parts/pools.js";
import { timelinePanel } from "../parts/timeline-panel.js";

const TENANTS_IN_THE_LEGEND = 10;

export function timelinePage(firstQuery) {
  const panel = timelinePanel(firstQuery);

  async function load({ pool: chosen, search, tenant }) {
    const [pools, tenants] = await Promise.all([poolsInUse(), getAll("tenants")]);
    const pool = chosen ?? pools[0]?.name;
    return {
      pools,
      tenants,
      pool,
      timeline: pool && (await panel.load(pool, { search: search?.trim(), tenant })),
    };
  }

  function view({ pools, tenants, pool, timeline }) {
    if (!timeline) return [heading("Timeline"), noNodes()];
    const seen = new Set(timeline.rows.flatMap(({ spans }) => spans.map(({ tenant }) => tenant)));
    return [
      heading("Timeline", {
        below: `${count(timeline.total, "node")}. A bar is as tall as its share of the node, and solid once it runs.`,
      }),
      h(
        "div.filters",
        choiceFilter("pool", "Pool", names(pools), { fallback: pool }),
        tenantFilter(tenants),
        searchFilter("search", "Node or label"),
        h("span.grow"),
        panel.controls(),
      ),
      h("section.card.flush.tall", timeline.total ? panel.chart(timeline) : noMatches()),
      h(
        "div.legend",
        [...seen].sort().slice(0, TENANTS_IN_THE_LEGEND).map(tenantMark),
        timeline.partial && swatch("held by anyone", "idle"),
        h("span.grow"),
        h("span.muted", "Drag to move · Ctrl + scroll to zoom"),
      ),
    ];
  }

  return { title: "Timeline", load, view };
}
