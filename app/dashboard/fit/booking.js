// Trying a call, and then booking what the trial showed.

import { href } from "../core/address.js";
import { count } from "../core/amounts.js";
import { path, Problem, send } from "../core/api.js";
import { period } from "../core/times.js";
import { nodesOf } from "../parts/marks.js";
import { heldTo, isSamePlan, isSameReservation, isSameSeries } from "../parts/promise.js";
import { dagAnswer, isDelayed, reservationAnswer, seriesAnswer } from "./answers.js";

const post = ({ route, query, json, body }, more, key) =>
  send("POST", route, {
    query: { ...query, ...more },
    json,
    body,
    headers: key && { "Idempotency-Key": key },
  });

/** Thrown where the ledger changed in the moment between the last dry run and the booking. */
const overtaken = () => new Problem({ status: 409, detail: "The room was taken meanwhile." });

const KINDS = {
  reservations: {
    answer: reservationAnswer,
    isSame: isSameReservation,
    async book({ call, reply }, key) {
      const booked = await post({ ...call, json: heldTo(call.json, reply) }, {}, key);
      const where = count(nodesOf(booked).length, "node");
      return [
        booked,
        booked.state === "queued" ? "Queued." : `Booked on ${where}: ${period(booked.start, booked.end)}.`,
      ];
    },
  },
  series: {
    answer: seriesAnswer,
    isSame: isSameSeries,
    async book({ call }, key) {
      const booked = await post(call, {}, key);
      return [booked, `Booked ${count(booked.occurrences.length, "occurrence")}.`];
    },
  },
  dags: {
    answer: dagAnswer,
    isSame: isSamePlan,
    // A deadline would hold the plan to its end, but would stay with the DAG and make it late.
    async book({ call, reply }, key) {
      const booked = await post(call, {}, key);
      if (booked.state !== "scheduled" || isSamePlan(reply, booked))
        return [booked, "Booked. A scheduler must now run it."];
      await send("DELETE", path`dags/${booked.id}`);
      throw overtaken();
    },
  },
};
const sectionOf = ({ call }) => call.route.split("/")[0];

/** The `call`, its `reply`, and the `obstacle` if it would not start when asked. */
export async function tryCall(call) {
  const reply = await post(call, { dry_run: true });
  const waits = call.route === "reservations" && (reply.state === "queued" || isDelayed(reply));
  const atOnce = { ...call, json: { ...call.json, when_full: "reject", deadline: null } };
  const refusal = (problem) => problem.status === 409 && problem;
  return {
    call,
    reply,
    obstacle: waits && (await post(atOnce, { dry_run: true }).then(() => null, refusal)),
  };
}

export const answerTo = (trial, action) => KINDS[sectionOf(trial)].answer(trial, action);
export const isSameAnswer = (shown, trial) => KINDS[sectionOf(trial)].isSame(shown.reply, trial.reply);
export const isSamePlace = (shown, trial) =>
  !trial.reply.placements || String(nodesOf(shown.reply)) === String(nodesOf(trial.reply));

export async function book(trial, key) {
  const [booked, text] = await KINDS[sectionOf(trial)].book(trial, key);
  return { text, address: href(sectionOf(trial), booked.id) };
}
