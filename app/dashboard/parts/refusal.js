// Why Berth said no, or not yet.

import { href } from "../core/address.js";
import { amounts, count, resourceName } from "../core/amounts.js";
import { h } from "../core/dom.js";
import { inLocalTime, period } from "../core/times.js";
import { facts } from "./layout.js";
import { shortList } from "./lists.js";
import { badge, bar, bookingLink, link, reasonName, when } from "./marks.js";

const MOST_FAULTS = 12;
const MOST_BOOKINGS = 50;
const PLACES_NAMED = 3;
const NOT_OF_NODES = ["quota", "budget", "queue"];

/** The server's sentence, with its instants in local time. */
export const sentence = (problem) => inLocalTime(problem.message ?? problem.detail);

export const changedNotice = () =>
  h(
    "p.notice.warning",
    { key: "changed", role: "alert" },
    "The answer has changed since it was shown, so it has not been acted on. This is the new one.",
  );

export const warningsNotice = (warnings) =>
  warnings?.length > 0 &&
  h(
    "div.notice.warning",
    { key: "warnings" },
    h(
      "ul",
      warnings.map((text) => h("li", inLocalTime(text))),
    ),
  );

/** With a `form`, it speaks of the fields by their labels. */
export function problemNotice(problem, form) {
  return [
    h(
      "div.notice",
      { key: "problem", role: "alert" },
      problem.errors?.length
        ? faults(problem.errors, form)
        : (form?.reword(problem.message) ?? sentence(problem)),
    ),
    refusalDetails(problem),
  ];
}

/** Faults that differ only in which item they are about are told once. */
function faults(errors, form) {
  const kindOf = ({ loc, message }) => `${loc.replace(/\d+/g, "")} ${message.replace(/'[^']*'/g, "")}`;
  const kinds = [...Map.groupBy(errors, kindOf).values()];
  const line = ([{ loc, message }, ...others]) => {
    const places = others.slice(0, PLACES_NAMED).map((other) => other.loc);
    const more = ` The same goes for ${others.length} more (${places.join(", ")}${others.length > PLACES_NAMED ? ", …" : ""}).`;
    const label = form?.labelAt(loc);
    const where = label ? h("strong", `${label}:`) : loc && h("code", loc);
    return h(
      "li",
      where,
      " ",
      form?.reword(message) ?? inLocalTime(message),
      others.length > 0 && h("div", more),
    );
  };
  const unshown = kinds.length - MOST_FAULTS;
  return h(
    "ul",
    kinds.slice(0, MOST_FAULTS).map(line),
    unshown > 0 && h("li", `and ${count(unshown, "more fault")}`),
  );
}

function reasonBars(reasons) {
  const ofNodes = (reasons ?? []).filter(({ reason }) => !NOT_OF_NODES.includes(reason));
  const most = Math.max(...ofNodes.map(({ nodes }) => nodes), 1);
  const line = ({ reason, nodes }) => [
    h("span", reasonName(reason)),
    bar(nodes / most, "warn"),
    h("span.muted", count(nodes, "node")),
  ];
  return ofNodes.length > 0 && [h("h3", "What rules nodes out"), h("div.reasons", ofNodes.map(line))];
}

/** `conflicts` or `evicts`, as replies list them. */
export function conflictList(title, conflicts) {
  const line = (one) =>
    h(
      "li",
      h("div.grow", bookingLink(one), h("small", period(one.start, one.end))),
      h("small", "on ", link("nodes", one.node)),
    );
  return (
    conflicts?.length > 0 && [
      title && h("h3", title),
      shortList(conflicts.slice(0, MOST_BOOKINGS).map(line), conflicts.length),
    ]
  );
}

/** The bookings inside a parent, as a dry run lists them. */
export function insideList(title, inside) {
  const line = (one) =>
    h(
      "li",
      h("div.grow", bookingLink(one), h("small", [one.tenant, one.user].filter(Boolean).join(" · "))),
      badge(one.state),
    );
  return (
    inside?.length > 0 && [
      h("p.notice.warning", { key: "inside" }, title),
      shortList(inside.slice(0, MOST_BOOKINGS).map(line), inside.length),
    ]
  );
}

export function refusalDetails(problem) {
  const { closest, tenant, user, resource } = problem;
  const lacks = closest && amounts(closest.short);
  const limit = `${resourceName(resource)} ${problem.code === "budget_exceeded" ? "budget" : "quota"}`;
  const owner = h("a", { href: href("tenants", null, { search: tenant }) }, tenant);
  const known = [
    ["Task", problem.task],
    ["Limit", tenant && resource && [`${limit} of `, user && `${user} in `, owner]],
    ["Closest node", closest && [link("nodes", closest.node), lacks && `, short of ${lacks}`]],
    ["Occurrence", when(problem.start)],
    ["Earliest start", when(problem.earliest_start)],
    ["Earliest end", when(problem.earliest_end)],
    ["Latest end", when(problem.latest_end)],
  ];
  return [
    known.some(([, value]) => value) && facts(known),
    problem.inTheWay ?? conflictList("In the way", problem.conflicts),
    reasonBars(problem.reasons),
  ].filter(Boolean);
}
