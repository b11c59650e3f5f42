// The dashboard's sections: where each is, what opens there, and its key and icon.

import { mayBook } from "../core/session.js";
import { empty } from "../parts/layout.js";
import { banksPage } from "./banks.js";
import { dagPage } from "./dag.js";
import { dagsPage } from "./dags.js";
import { fitPage } from "./fit.js";
import { nodePage } from "./node.js";
import { nodesPage } from "./nodes.js";
import { overviewPage } from "./overview.js";
import { reservationPage } from "./reservation.js";
import { reservationsPage } from "./reservations.js";
import { tenantsPage } from "./tenants.js";
import { timelinePage } from "./timeline.js";

const SECTIONS = [
  { at: "", label: "Overview", key: "o", icon: "overview", page: overviewPage },
  { at: "timeline", label: "Timeline", key: "t", icon: "timeline", page: timelinePage },
  { at: "nodes", label: "Nodes", key: "n", icon: "node", page: nodesPage, one: nodePage },
  {
    at: "reservations",
    label: "Reservations",
    key: "r",
    icon: "reservation",
    page: reservationsPage,
    one: reservationPage,
  },
  { at: "dags", label: "DAGs", key: "d", icon: "dag", page: dagsPage, one: dagPage },
  { at: "banks", label: "Slice banks", key: "b", icon: "bank", page: banksPage },
  { at: "tenants", label: "Tenants", key: "e", icon: "tenant", page: tenantsPage },
  { at: "fit", label: "Will it fit?", key: "f", icon: "fit", page: fitPage, allowed: mayBook },
];

export const sections = () => SECTIONS.filter((section) => section.allowed?.() ?? true);

export function pageAt({ section, name, query }) {
  const found = sections().find(({ at }) => at === section);
  return (name ? found?.one?.(name, query) : found?.page(query)) ?? missingPage();
}

function missingPage() {
  return {
    title: "Not found",
    load: async () => ({}),
    view: () => empty("There is no such page", "The link may be wrong, or need a token with another role."),
  };
}
