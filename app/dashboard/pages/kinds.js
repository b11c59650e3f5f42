// How long each kind of task has taken, and what a DAG that learns books it for.

import { number } from "../core/amounts.js";
import { getAll } from "../core/api.js";
import { h } from "../core/dom.js";
import { adjust } from "../core/loader.js";
import { duration, SECOND } from "../core/times.js";
import { matches, searchFilter } from "../parts/controls.js";
import { noMatches } from "../parts/first-steps.js";
import { empty, flushCard, heading } from "../parts/layout.js";
import { listOf } from "../parts/lists.js";
import { tenantMark, twoLines, whenInCell } from "../parts/marks.js";

const COLUMNS = {
  Kind: ({ kind, workflow }) => twoLines(h("strong", kind), workflow),
  Tenant: ({ tenant }) => tenantMark(tenant),
  Runs: ({ runs }) => number(runs),
  "Booked for": (kind) =>
    kind.duration === null
      ? h("span.muted", "As stated, until its third run")
      : duration(kind.duration * SECOND),
  Median: ({ median }) => duration(median * SECOND),
  Longest: ({ longest }) => duration(longest * SECOND),
  "Last run": (kind) => whenInCell(kind.last_run_at),
};
const SORT_BY = {
  Kind: ({ kind }) => kind,
  Tenant: ({ tenant }) => tenant,
  Runs: ({ runs }) => runs,
  Median: ({ median }) => median,
  "Last run": (kind) => Date.parse(kind.last_run_at),
};

export const kindsPage = () => ({ title: "Learned durations", load: () => getAll("task-kinds"), view });

function view(kinds, { search }) {
  const found = kinds.filter(({ kind, tenant }) => matches(search, kind, tenant));
  const nothing = kinds.length
    ? noMatches()
    : empty("Nothing is learned yet", "Berth learns from tasks that have a kind, as they succeed.");
  const keyOf = ({ tenant, kind, workflow }) => `${tenant}/${kind}/${workflow}`;
  return [
    heading("Learned durations", {
      below: "A DAG that learns books each task for a time that most runs of its kind stay under.",
      actions: searchFilter("search", "Kind or tenant", adjust),
    }),
    flushCard(null, {}, found.length ? listOf("kind", found, keyOf, COLUMNS, { sortBy: SORT_BY }) : nothing),
  ];
}
