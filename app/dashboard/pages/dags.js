// DAGs, newest first unless they are sorted.

import { bookingFilters, loadBookings } from "../parts/bookings.js";
import { dagList } from "../parts/dag-list.js";
import { noDags, noMatches } from "../parts/first-steps.js";
import { flushCard, heading } from "../parts/layout.js";

const STATES = [
  ["", "All"],
  ["scheduled,running", "Live"],
  ["succeeded", "Succeeded"],
  ["failed,expired", "Failed"],
  ["cancelled", "Cancelled"],
];

export const dagsPage = () => ({ title: "DAGs", load, view });

const load = (query) => loadBookings("dags", query, { state: query.state });

function view(data, query) {
  const nothing = Object.keys(query).length ? noMatches : noDags;
  return [
    heading("DAGs"),
    bookingFilters(data, STATES, query.state ?? ""),
    flushCard(null, {}, data.found.total ? dagList(data.found) : nothing()),
  ];
}
