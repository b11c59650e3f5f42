// Reservations, newest first unless they are sorted.

import { bookingFilters, LIVE_RESERVATIONS, loadBookings, reservationList } from "../parts/bookings.js";
import { noMatches, noReservations } from "../parts/first-steps.js";
import { flushCard, heading } from "../parts/layout.js";

const STATES = [
  ["live", "Live"],
  ["active", "Active"],
  ["scheduled", "Scheduled"],
  ["queued", "Queued"],
  ["degraded", "Degraded"],
  ["released,expired,preempted", "Finished"],
  ["all", "All"],
];
const FILTERS = new Map([
  ["live", { state: LIVE_RESERVATIONS }],
  ["degraded", { state: LIVE_RESERVATIONS, degraded: true }],
  ["all", {}],
]);

/** Who searches does not know in what state it is. */
const stateOf = ({ state, search }) => state ?? (search ? "all" : "live");

export const reservationsPage = () => ({ title: "Reservations", load, view });

const load = (query) =>
  loadBookings("reservations", query, FILTERS.get(stateOf(query)) ?? { state: query.state });

function view(data, query) {
  const nothing = Object.keys(query).length ? noMatches : noReservations;
  return [
    heading("Reservations"),
    bookingFilters(data, STATES, stateOf(query)),
    flushCard(null, {}, data.found.total ? reservationList(data.found) : nothing()),
  ];
}
