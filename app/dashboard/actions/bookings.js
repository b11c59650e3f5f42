// Releasing and extending a reservation, and cancelling a DAG.

import { asked } from "../core/amounts.js";
import { path, Problem, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { mayChange } from "../core/session.js";
import { DAY, HOUR, instant, iso, MINUTE } from "../core/times.js";
import { button, field, select } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { nameOf } from "../parts/marks.js";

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

export function reservationActions(reservation, kind) {
  if (!mayChange(reservation) || reservation.finished_at || reservation.bank) return null;
  return [
    reservation.end && button("Extend", () => extend(reservation), kind),
    button("Release", () => release(reservation), kind),
  ];
}

function release(reservation) {
  ask({
    title: `Release ${nameOf(reservation)}?`,
    body: [h("p", asked(reservation)), h("p.muted", CONSEQUENCES[reservation.state])],
    confirm: "Release",
    danger: true,
    async act() {
      await send("DELETE", path`reservations/${reservation.id}`);
      return `Released ${nameOf(reservation)}.`;
    },
  });
}

function extend(reservation) {
  ask({
    title: `Extend ${nameOf(reservation)}`,
    body: [
      h(
        "p.muted",
        `It ends at ${instant(reservation.end)}. If there is no room after that, it stays as it is.`,
      ),
      h(
        "div.fields",
        field(
          "Extend by",
          h("input", {
            name: "amount",
            type: "number",
            min: 0.01,
            max: 99999,
            step: "any",
            value: 1,
            required: true,
          }),
        ),
        field("Unit", select({ name: "unit", value: HOUR }, UNITS)),
      ),
    ],
    confirm: "Extend",
    async act(values) {
      const route = path`reservations/${reservation.id}`;
      const { end } = await send("GET", route); // its owner may have changed it since the dialog opened
      if (!end) throw new Problem({ detail: "It has become open-ended, so there is nothing to extend." });
      const json = { end: iso(Date.parse(end) + values.get("amount") * values.get("unit")) };
      return `${nameOf(reservation)} now ends at ${instant((await send("PATCH", route, { json })).end)}.`;
    },
  });
}

export function cancelButton(dag, kind) {
  return (
    mayChange(dag) &&
    ["scheduled", "running"].includes(dag.state) &&
    button("Cancel", () => cancel(dag), kind)
  );
}

function cancel(dag) {
  ask({
    title: `Cancel ${nameOf(dag)}?`,
    body: h(
      "p.muted",
      "Every task that has not finished is cancelled, and its capacity is freed. This cannot be undone.",
    ),
    confirm: "Cancel the DAG",
    danger: true,
    async act() {
      await send("DELETE", path`dags/${dag.id}`);
      return `Cancelled ${nameOf(dag)}.`;
    },
  });
}
