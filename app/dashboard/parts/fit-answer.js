// What a dry run said: where and when it would run, or why not.

import { amounts, count, number } from "../core/amounts.js";
import { h } from "../core/dom.js";
import { now } from "../core/session.js";
import { tinted } from "../core/theme.js";
import { instant, MINUTE, period, relative } from "../core/times.js";
import { placementTable } from "./bookings.js";
import { icon } from "./icons.js";
import { card, figures } from "./layout.js";
import { waitingFor } from "./marks.js";
import { ganttCard, graphCard, planFigures } from "./plan.js";
import { problemNotice, reasonBars, refusalDetails, sentence } from "./refusal.js";

const REFUSALS = {
  insufficient_capacity: "It does not fit then",
  unsatisfiable: "It can never fit in this pool",
  quota_exceeded: "It is over the quota",
  deadline_unreachable: "It cannot meet the deadline",
};

function verdict(hue, symbol, title, text, action) {
  return h(
    "section.card.verdict",
    { style: tinted(hue), role: "status" },
    icon(symbol),
    h("div.grow", h("h2", title), h("p.muted", text)),
    action,
  );
}

export function refused(problem, action) {
  if (!(problem.code in REFUSALS)) return card("This cannot be checked yet", {}, problemNotice(problem));
  const explained = problem.reasons?.length || problem.closest || problem.task || problem.earliest_end;
  return [
    verdict("bad", "cross", REFUSALS[problem.code], sentence(problem), action),
    explained && card("Why not", {}, refusalDetails(problem)),
  ];
}

export function reservationAnswer(reservation, action) {
  const {
    state,
    start,
    end,
    placements,
    requested_start: requested,
    estimated_start: estimate,
  } = reservation;
  if (state === "queued") {
    const outlook = estimate
      ? `It should start ${relative(estimate)}, at ${instant(estimate)}.`
      : "No start is in sight.";
    const text = `It would wait for ${waitingFor(reservation.waiting_for) || "room"}. ${outlook}`;
    return [
      verdict(
        "warn",
        "clock",
        `It would be number ${number(reservation.position)} in the queue`,
        text,
        action,
      ),
      reservation.waiting_for?.length > 0 && card("Why it waits", {}, reasonBars(reservation.waiting_for)),
    ];
  }
  const delayed = Date.parse(start) - Math.max(Date.parse(requested), now()) > MINUTE;
  const title = state === "active" ? "It fits now" : `It fits ${relative(start)}`;
  const nodes = count(new Set(placements.map(({ node }) => node)).size, "node");
  return [
    verdict(delayed ? "warn" : "good", delayed ? "clock" : "check", title, period(start, end), action),
    h("section.card.flush", h("header", h("h2", `It would run on ${nodes}`)), placementTable(placements)),
  ];
}

export function dagAnswer(dag, action) {
  const peak = amounts(dag.peak);
  const text = count(dag.tasks.length, "task") + (peak ? `, holding at most ${peak}` : "");
  return [
    verdict("good", "check", `It fits, and would end ${relative(dag.end)}`, text, action),
    figures(planFigures(dag)),
    h("div.stack", { key: dag.fingerprint }, graphCard(dag), ganttCard(dag)),
  ];
}
