// Why Berth said no.

import { amounts, count } from "../core/amounts.js";
import { h } from "../core/dom.js";
import { instant } from "../core/times.js";
import { facts } from "./layout.js";
import { bar, link, reasonName, when } from "./marks.js";

const UTC_INSTANT = /\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z/g;

/** The server's sentence, with its instants in local time. */
export const sentence = (problem) =>
  problem.message.replace(UTC_INSTANT, (text) => (Date.parse(text) ? instant(text) : text));

export function problemNotice(problem) {
  const fault = ({ loc, message }) => h("li", loc && h("code", loc), " ", message);
  return h(
    "div.notice",
    { role: "alert" },
    problem.errors?.length ? h("ul", problem.errors.slice(0, 20).map(fault)) : sentence(problem),
  );
}

export function reasonBars(reasons) {
  const most = Math.max(...reasons.map(({ nodes }) => nodes), 1);
  const line = ({ reason, nodes }) => [
    h("span", reasonName(reason)),
    bar(nodes / most, "warn"),
    h("span.muted", count(nodes, "node")),
  ];
  return reasons.length > 0 && [h("h3", "What rules nodes out"), h("div.reasons", reasons.map(line))];
}

export function refusalDetails({ reasons, closest, task, earliest_start: start, earliest_end: end }) {
  const lacks = closest && amounts(closest.short);
  return [
    reasonBars(reasons ?? []),
    facts([
      ["Task", task],
      ["Closest node", closest && [link("nodes", closest.node), lacks && `, short of ${lacks}`]],
      ["Earliest start", when(start)],
      ["Earliest end", when(end)],
    ]),
  ];
}
