// Reservations, newest first.

import { get, getAll, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { filter } from "../core/stage.js";
import { LIVE_RESERVATIONS, reservationTable } from "../parts/bookings.js";
import { cursorPager, poolFilter, searchFilter, segments, tenantFilter } from "../parts/controls.js";
import { noMatches, noReservations } from "../parts/first-steps.js";
import { heading } from "../parts/layout.js";

const PAGE_SIZE = 50;
const STATES = [
  ["", "Live"],
  ["active", "Active"],
  ["scheduled", "Scheduled"],
  ["queued", "Queued"],
  ["degraded", "Degraded"],
  ["released,expired,preempted", "Finished"],
];

export const reservationsPage = () => ({ title: "Reservations", load, view });

async function load(query) {
  const { pool, tenant, name, state, cursor } = query;
  const listed = {
    pool,
    tenant,
    name,
    cursor,
    state: state || LIVE_RESERVATIONS,
    order: "newest",
    limit: PAGE_SIZE,
  };
  const [page, pools, tenants] = await Promise.all([
    state === "degraded" ? loadDegraded(query) : get("reservations", listed),
    getAll("pools"),
    getAll("tenants"),
  ]);
  return { page, pools, tenants };
}

/** Being degraded is a flag and not a state, so it is the summary that knows which are. */
async function loadDegraded({ pool, tenant, name, cursor = "" }) {
  const { concerns } = await get("summaries/attention", { limit: 1000 });
  const ids = concerns
    .filter((one) => one.kind === "degraded" && one.of === "reservation" && one.id > cursor)
    .filter((one) => (!pool || one.pool === pool) && (!name || one.name === name))
    .map(({ id }) => id);
  const found = await Promise.all(ids.slice(0, PAGE_SIZE).map((id) => get(path`reservations/${id}`)));
  return {
    items: found.filter((item) => !tenant || item.tenant === tenant),
    next: ids.length > PAGE_SIZE && ids[PAGE_SIZE - 1],
  };
}

function view({ page, pools, tenants }, query) {
  const nothing = Object.keys(query).length ? noMatches : noReservations;
  return [
    heading("Reservations"),
    h(
      "div.filters",
      segments("State", STATES, query.state ?? "", (state) => filter({ state })),
      poolFilter(pools),
      tenantFilter(tenants),
      searchFilter("name", "Exact name"),
    ),
    h(
      "section.card.flush",
      page.items.length ? reservationTable(page.items) : nothing(),
      cursorPager(page.next),
    ),
  ];
}
