// DAGs, newest first.

import { cancelButton } from "../actions/bookings.js";
import { count, number } from "../core/amounts.js";
import { get, getAll } from "../core/api.js";
import { h } from "../core/dom.js";
import { mayBook } from "../core/session.js";
import { filter } from "../core/stage.js";
import { cursorPager, poolFilter, searchFilter, segments, tenantFilter } from "../parts/controls.js";
import { noDags, noMatches } from "../parts/first-steps.js";
import { heading, table } from "../parts/layout.js";
import { link, nameOf, stateBadges, tenantMark, twoLines, whenInCell } from "../parts/marks.js";
import { progress, tally } from "../parts/plan.js";

const STATES = [
  ["", "All"],
  ["scheduled,running", "Live"],
  ["succeeded", "Succeeded"],
  ["failed,expired", "Failed"],
  ["cancelled", "Cancelled"],
];

export const dagsPage = () => ({ title: "DAGs", load, view });

async function load({ pool, tenant, name, state, cursor }) {
  const [page, pools, tenants] = await Promise.all([
    get("dags", { pool, tenant, name, state, cursor, order: "newest", limit: 50 }),
    getAll("pools"),
    getAll("tenants"),
  ]);
  return { page, pools, tenants };
}

function view({ page, pools, tenants }, query) {
  const nothing = Object.keys(query).length ? noMatches : noDags;
  return [
    heading("DAGs"),
    h(
      "div.filters",
      segments("State", STATES, query.state ?? "", (state) => filter({ state })),
      poolFilter(pools),
      tenantFilter(tenants),
      searchFilter("name", "Exact name"),
    ),
    h("section.card.flush", page.items.length ? dagTable(page.items) : nothing(), cursorPager(page.next)),
  ];
}

function dagTable(dags) {
  const done = ({ counts }) => `${number(tally(counts).done)} of ${count(tally(counts).total, "task")} done`;
  return table(dags, ({ id }) => id, {
    Name: (dag) => twoLines(link("dags", dag.id, nameOf(dag)), dag.pool),
    State: stateBadges,
    Tenant: ({ tenant, user }) => (user ? twoLines(tenantMark(tenant), user) : tenantMark(tenant)),
    Progress: (dag) => h("div.gauge", progress(dag.counts), h("small", done(dag))),
    Start: ({ start }) => whenInCell(start),
    End: ({ end }) => whenInCell(end),
    _Actions: mayBook() && ((dag) => h("div.actions", cancelButton(dag, "quiet"))),
  });
}
