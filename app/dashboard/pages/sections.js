// The dashboard's sections: where each is, what opens there, and its key and icon.

import { isAdmin, managesTenants, mayBook, seesAllPools } from "../core/session.js";
import { empty } from "../parts/layout.js";
import { bankPage, banksPage } from "./banks.js";
import { dagPage } from "./dag.js";
import { dagsPage } from "./dags.js";
import { fitPage } from "./fit.js";
import { kindsPage } from "./kinds.js";
import { minePage } from "./mine.js";
import { nodePage } from "./node.js";
import { nodesPage } from "./nodes.js";
import { overviewPage } from "./overview.js";
import { poolsPage } from "./pools.js";
import { reservationPage } from "./reservation.js";
import { reservationsPage } from "./reservations.js";
import { allSeriesPage, seriesPage } from "./series.js";
import { sharesPage } from "./shares.js";
import { tenantsPage } from "./tenants.js";
import { timelinePage } from "./timeline.js";
import { tokensPage } from "./tokens.js";
import { usagePage } from "./usage.js";

// One that is `under` another is a tab there.
const SECTIONS = [
  { at: "mine", label: "My work", key: "m", icon: "home", page: minePage, allowed: () => !isAdmin() },
  { at: "overview", label: "Overview", key: "o", icon: "overview", page: overviewPage },
  { at: "timeline", label: "Timeline", key: "t", icon: "timeline", page: timelinePage },
  { at: "nodes", label: "Nodes", key: "n", icon: "node", page: nodesPage, one: nodePage },
  { at: "pools", label: "Pools", under: "nodes", page: poolsPage },
  {
    at: "reservations",
    label: "Reservations",
    key: "r",
    icon: "reservation",
    page: reservationsPage,
    one: reservationPage,
  },
  { at: "series", label: "Series", under: "reservations", page: allSeriesPage, one: seriesPage },
  { at: "dags", label: "DAGs", key: "d", icon: "dag", page: dagsPage, one: dagPage },
  { at: "kinds", label: "Learned durations", under: "dags", page: kindsPage, allowed: seesAllPools },
  { at: "banks", label: "Slice banks", key: "b", icon: "bank", page: banksPage, one: bankPage },
  { at: "tenants", label: "Tenants", key: "e", icon: "tenant", page: tenantsPage },
  { at: "tokens", label: "Tokens", under: "tenants", page: tokensPage, allowed: managesTenants },
  { at: "usage", label: "Usage", key: "u", icon: "usage", page: usagePage },
  { at: "shares", label: "Fair share", under: "usage", page: sharesPage },
  { at: "fit", label: "Will it fit?", key: "f", icon: "fit", page: fitPage, allowed: mayBook },
];

export const sections = () => SECTIONS.filter((section) => section.allowed?.() ?? true);
export const sectionAt = (section) => sections().find(({ at }) => at === section);

export function pageAt({ section, name, query }) {
  const found = sectionAt(section);
  return (name ? found?.one?.(name, query) : found?.page(query)) ?? missingPage();
}

function missingPage() {
  return {
    title: "Not found",
    load: async () => ({}),
    view: () => empty("There is no such page", "The link may be wrong, or need a token with another role."),
  };
}
