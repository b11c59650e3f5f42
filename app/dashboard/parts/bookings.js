// Tables of reservations and of their members.

import { reservationActions } from "../actions/bookings.js";
import { amounts, asked, number } from "../core/amounts.js";
import { h } from "../core/dom.js";
import { mayBook } from "../core/session.js";
import { table } from "./layout.js";
import { badge, link, nameOf, nodeLinks, stateBadges, tenantMark, twoLines, whenInCell } from "./marks.js";
import { paged } from "./paged.js";

export const LIVE_RESERVATIONS = "queued,scheduled,active";

export function reservationTable(reservations) {
  return table(reservations, ({ id }) => id, {
    Name: (item) => twoLines(link("reservations", item.id, nameOf(item)), asked(item)),
    State: stateBadges,
    Tenant: ({ tenant, user }) => (user ? twoLines(tenantMark(tenant), user) : tenantMark(tenant)),
    Where: (item) =>
      twoLines(
        item.position ? `No. ${number(item.position)} in the queue` : nodeLinks(item.placements),
        item.pool,
      ),
    Start: (item) => whenInCell(item.start ?? item.estimated_start),
    End: (item) => whenInCell(item.finished_at ?? item.end, item.start ? "open-ended" : "—"),
    _Actions: mayBook() && ((item) => h("div.actions", reservationActions(item, "quiet"))),
  });
}

export function placementTable(placements) {
  return paged(placements, (some) =>
    table(some, (_, position) => position, {
      Node: ({ node, lost }) => h("span.badges", link("nodes", node), lost && badge("lost")),
      Group: placements.some(({ group }) => group !== "main") && (({ group }) => group),
      Granted: ({ granted }) => amounts(granted),
      Cards:
        placements.some((member) => member.gpu_indexes.length) && ((member) => member.gpu_indexes.join(", ")),
    }),
  );
}
