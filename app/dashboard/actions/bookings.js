// Changing and releasing a reservation, and cancelling a DAG or a series.

import { asked, count, quantity, resourceName, resourcesOf } from "../core/amounts.js";
import { fieldProblem, get, path, Problem, submitting } from "../core/api.js";
import { h } from "../core/dom.js";
import { mayChange } from "../core/session.js";
import { DAY, HOUR, instant, iso, MINUTE, period } from "../core/times.js";
import { filled, instantIn, numeric, trimmed } from "../core/typed.js";
import { button } from "../parts/controls.js";
import { ask, askToEnd } from "../parts/dialog.js";
import { row } from "../parts/form.js";
import { facts } from "../parts/layout.js";
import { nameOf, nodeLinks, nodesOf } from "../parts/marks.js";
import { isUnderWay } from "../parts/plan.js";
import { conflictList, insideList } from "../parts/refusal.js";

const UNITS = [
  [MINUTE, "minutes"],
  [HOUR, "hours"],
  [DAY, "days"],
];
const CONSEQUENCES = {
  queued: "It loses its place in the queue.",
  scheduled: "Its window is given up, and others may book it at once.",
  active: "Its capacity may go to others at once. Berth does not stop the work that runs there.",
};
const NODES_NAMED = 6;
const routeOf = ({ id }) => path`reservations/${id}`;
const isChangeable = (one) => mayChange(one) && !one.finished_at && !one.bank;
const isResizable = (one) => one.groups.length === 1 && !one.groups[0].every_node;

/** In a list, where they are `quiet`, only the commonest. */
export function reservationActions(reservation, kind) {
  const action = (label, open) => button(label, () => open(reservation), kind);
  const [onItsPage, mayGrow] = [!kind, !reservation.preempt_at];
  return (
    isChangeable(reservation) && [
      onItsPage && reservation.state !== "active" && mayGrow && action("Move", move),
      onItsPage && reservation.start && action(reservation.end ? "Shorten" : "Set an end", shorten),
      reservation.end && mayGrow && action("Extend", extend),
      onItsPage && isResizable(reservation) && action("Resize", resize),
      action("Release", release),
    ]
  );
}

export function dropAction(reservation) {
  const drop = ({ member, node }) =>
    change(reservation, "Drop", {
      title: `Drop the member on ${node}?`,
      note: () => "The others stay where they are.",
      patch: () => ({ drop: [member] }),
    });
  const mayDrop = isChangeable(reservation) && isResizable(reservation) && reservation.placements.length > 1;
  return mayDrop && ((placement) => button("Drop", () => drop(placement), "quiet"));
}

function release(reservation) {
  const [name, route] = [nameOf(reservation), routeOf(reservation)];
  async function submit(options) {
    const { state, finished_at: finished } = await get(route);
    if (finished) throw new Problem({ status: 409, detail: `It is already ${state}.` });
    return submitting("DELETE", route)(options);
  }
  ask({
    title: `Release ${name}?`,
    body: () => [h("p", asked(reservation)), h("p.muted", CONSEQUENCES[reservation.state])],
    preview: {
      submit,
      show: ({ inside }) => insideList("What is booked inside it is released too:", inside),
      done: () => `Released ${name}.`,
    },
    confirm: "Release",
    danger: true,
  });
}

/**
 * `patch(values, before)` gives absolute figures, so sending it twice does no more than sending it once. `before` is
 * the reservation as the dialog describes it, and is read anew if someone else has changed it.
 */
function change(reservation, verb, { title, values, note, fields, patch }) {
  const terms = (one) => [one.start, one.end, asked(one), nodesOf(one)].join();
  let [before, shown] = [reservation, reservation];

  async function submit(options) {
    const current = await get(routeOf(reservation));
    if (![before, shown].map(terms).includes(terms(current))) {
      before = current;
      if (!options.query.dry_run) throw new Problem({ status: 412 });
    }
    const json = patch(values, before);
    if (!Object.keys(json).length) return null;
    return (shown = await submitting("PATCH", routeOf(reservation), { json })(options));
  }

  const done = (after) =>
    terms(after) === terms(before)
      ? `Nothing was changed: ${nameOf(after)} already was so.`
      : `${nameOf(after)} is now ${asked(after)}${after.end ? `, until ${instant(after.end)}` : ""}.`;
  ask({
    title: title ?? `${verb} ${nameOf(reservation)}`,
    values,
    body: (form) => [h("p.muted", note(before)), fields?.(form)],
    preview: { submit, show: (after) => changeAnswer(before, after), done },
    confirm: verb,
  });
}

function changeAnswer(before, after) {
  const { leaves, inside, placements } = after;
  const victims = after.evicts.filter(({ id }) => !before.evicts.some((one) => one.id === id));
  return [
    facts([
      ["Would be", after.start ? period(after.start, after.end) : "Still queued"],
      ["Would end", after.end && instant(after.end)],
      ["Would hold", asked(after)],
      ["On", placements.length > 0 && nodeLinks(nodesOf(after), NODES_NAMED)],
    ]),
    leaves.length > 0 &&
      h("p.notice.warning", { key: "leaves" }, "It would leave ", nodeLinks(leaves, NODES_NAMED), "."),
    insideList("What is booked inside it moves with it:", inside),
    conflictList("It would evict", victims),
  ];
}

const endsAt = ({ end }) => (end ? `It ends at ${instant(end)}.` : "It has no end.");

function extend(reservation) {
  change(reservation, "Extend", {
    values: { amount: "1", unit: HOUR },
    note: endsAt,
    fields: (form) =>
      row(
        form.text("amount", "Extend by", { inputmode: "decimal", loc: "end" }),
        form.choice("unit", "Unit", UNITS),
      ),
    patch({ amount, unit }, { end }) {
      if (!end) throw new Problem({ detail: "It has become open-ended, so there is nothing to extend." });
      if (!(amount > 0 && amount < 100_000))
        throw fieldProblem("amount", "Give a number above zero, such as 1.5.");
      return { end: iso(Date.parse(end) + amount * unit) };
    },
  });
}

function shorten(reservation) {
  change(reservation, reservation.end ? "Shorten" : "Set an end", {
    values: { end: reservation.end },
    note: endsAt,
    fields: (form) => form.moment("end", "New end"),
    patch(values, before) {
      const end = instantIn(values, "end");
      if (Date.parse(end) > Date.parse(before.end))
        throw fieldProblem("end", "This is later than its end; use Extend.");
      return end && end !== before.end ? { end } : {};
    },
  });
}

function move(reservation) {
  change(reservation, "Move", {
    values: { start: reservation.start },
    note: ({ start }) =>
      `${start ? `It starts at ${instant(start)}. ` : ""}It keeps its length, and may change nodes.`,
    fields: (form) => form.moment("start", "New start", { hint: "Now if empty" }),
    patch(values, before) {
      const start = instantIn(values, "start");
      return start === before.start ? {} : { start };
    },
  });
}

function resize(reservation) {
  const [group] = reservation.groups;
  const resources = resourcesOf({ gpu: 0, cpu: 0, memory: 0, ...group.resources });
  const nameFor = (resource) => `resources.${resource}`;
  const typed = (values) =>
    filled(Object.fromEntries(resources.map((one) => [one, trimmed(values[nameFor(one)])])));
  const first = {
    count: String((reservation.min_count && reservation.placements.length) || group.count),
    ...Object.fromEntries(
      Object.entries(group.resources).map(([one, value]) => [nameFor(one), quantity(one, value)]),
    ),
  };
  change(reservation, "Resize", {
    values: { ...first },
    note: (before) => `It holds ${asked(before)}. Running members stay on their nodes.`,
    fields: (form) => [
      row(resources.map((resource) => form.text(nameFor(resource), resourceName(resource)))),
      form.text("count", "Members", { inputmode: "numeric", hint: "Each takes the above" }),
    ],
    patch: (values) => ({
      ...(values.count !== first.count && { count: numeric(values.count) ?? "" }),
      ...(JSON.stringify(typed(values)) !== JSON.stringify(typed(first)) && { resources: typed(values) }),
    }),
  });
}

export function cancelButton(dag, kind) {
  const name = nameOf(dag);
  const cancel = () =>
    askToEnd(path`dags/${dag.id}`, {
      title: `Cancel ${name}?`,
      note: "Every task that has not finished is cancelled, and its capacity is freed. This cannot be undone.",
      confirm: "Cancel the DAG",
      show: ({ state, counts }) =>
        h("p", state === "cancelled" ? `${count(counts.cancelled, "task")} in all.` : `It has ${state}.`),
      done: ({ state }) => (state === "cancelled" ? `Cancelled ${name}.` : `${name} had already ${state}.`),
    });
  return mayChange(dag) && isUnderWay(dag) && button("Cancel", cancel, kind);
}

export function endSeriesButton(series, ahead) {
  const end = () =>
    askToEnd(path`series/${series.id}`, {
      title: `End ${nameOf(series)}?`,
      note: `This releases the ${count(ahead, "occurrence")} still to come. One that has begun stays.`,
      confirm: "End the series",
      show: ({ inside }) => insideList("What is booked inside them is released too:", inside),
      done: () => `Ended ${nameOf(series)}.`,
    });
  return mayChange(series) && ahead > 0 && button("End the series", end);
}
