// A page of DAGs that the server has found.

import { cancelButton } from "../actions/bookings.js";
import { count, number } from "../core/amounts.js";
import { h } from "../core/dom.js";
import { filter } from "../core/loader.js";
import { mayBook } from "../core/session.js";
import { SORTED_BY_THE_SERVER } from "./bookings.js";
import { pager, table } from "./lists.js";
import { link, nameOf, ownerMark, stateBadges, twoLines, whenInCell } from "./marks.js";
import { endOf, isUnderWay, progress, tally } from "./plan.js";

export function dagList({ items, total }) {
  const done = ({ counts }) => `${number(tally(counts).done)} of ${count(tally(counts).total, "task")} done`;
  const began = (dag) => isUnderWay(dag) || Date.parse(dag.start) < Date.parse(endOf(dag));
  const columns = {
    Name: (dag) => twoLines(link("dags", dag.id, nameOf(dag)), dag.pool),
    State: stateBadges,
    Tenant: ownerMark,
    Progress: (dag) => h("div.gauge", progress(dag.counts), h("small", done(dag))),
    Start: (dag) => whenInCell(began(dag) && dag.start),
    End: (dag) => whenInCell(endOf(dag)),
    _Actions: mayBook() && ((dag) => h("div.buttons", cancelButton(dag, "quiet"))),
  };
  return [
    table(items, ({ id }) => id, columns, SORTED_BY_THE_SERVER),
    pager(total, "DAG", { apply: filter }),
  ];
}
