// One reservation: what was asked, what was booked, and what has happened to it.

import { reservationActions } from "../actions/bookings.js";
import { asked, count, number } from "../core/amounts.js";
import { get, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { duration, instant, SECOND } from "../core/times.js";
import { placementTable } from "../parts/bookings.js";
import { card, facts, heading } from "../parts/layout.js";
import { chips, link, nameOf, stateBadges, tenantMark, when } from "../parts/marks.js";
import { reasonBars } from "../parts/refusal.js";

const EVENTS_SHOWN = 12;

export function reservationPage(id) {
  async function load() {
    const [reservation, events] = await Promise.all([
      get(path`reservations/${id}`),
      get("events", { subject: id, limit: 1000 }),
    ]);
    return { title: nameOf(reservation), reservation, events: events.items.slice(-EVENTS_SHOWN).reverse() };
  }
  return { title: "Reservation", load, view };
}

function view({ title, reservation, events }) {
  const { placements, waiting_for: reasons } = reservation;
  return [
    heading(title, {
      above: link("reservations", null, "Reservations"),
      beside: stateBadges(reservation),
      below: asked(reservation),
      actions: reservationActions(reservation),
    }),
    h(
      "div.halves",
      card("When", {}, timing(reservation), reasonBars(reasons ?? [])),
      card("Request", {}, request(reservation)),
    ),
    placements.length > 0 &&
      h(
        "section.card.flush",
        h("header", h("h2", count(placements.length, "member"))),
        placementTable(placements),
      ),
    events.length > 0 && card("History", { key: "history" }, h("ul.list", events.map(eventLine))),
  ];
}

function timing(reservation) {
  const seconds = (value) => value && duration(value * SECOND);
  return facts([
    ["Queue position", reservation.position && number(reservation.position)],
    ["Estimated start", when(reservation.estimated_start)],
    ["Start", when(reservation.start)],
    ["End", when(reservation.end)],
    ["Duration", seconds(reservation.duration) ?? "Open-ended"],
    ["Deadline", when(reservation.deadline)],
    ["Renew by", when(reservation.expires_at)],
    ["Asked", when(reservation.created_at)],
    ["Finished", when(reservation.finished_at)],
    ["Reason", reservation.reason],
  ]);
}

function request(reservation) {
  return facts([
    ["Tenant", tenantMark(reservation.tenant)],
    ["User", reservation.user],
    ["Pool", reservation.pool],
    ["Slice bank", reservation.bank && link("banks", null, reservation.bank)],
    ["Priority", `${reservation.priority}${reservation.preemptible ? ", preemptible" : ""}`],
    ["When full", reservation.when_full],
    ...reservation.groups
      .slice(0, 10)
      .map((group) => [reservation.groups.length > 1 ? `Nodes of ${group.name}` : "Nodes", rules(group)]),
    ["Labels", chips(reservation.labels)],
    ["Id", h("code", reservation.id)],
  ]);
}

function rules({ selector, nodes, same, apart }) {
  const parts = [
    ...Object.entries(selector).map(([key, values]) => `${key} is ${values.join(" or ")}`),
    nodes && (nodes.length > 4 ? `among ${count(nodes.length, "named node")}` : `only ${nodes.join(", ")}`),
    same && `all on one ${same}`,
    apart && `each on another ${apart}`,
  ];
  return parts.filter(Boolean).join("; ");
}

function eventLine({ cursor, type, time, actor }) {
  return h(
    "li",
    { key: cursor },
    h("span.grow", type.split(".")[1], h("span.muted", ` by ${actor}`)),
    h("span.muted", instant(time)),
  );
}
