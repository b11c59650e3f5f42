// What a dry run promised, so that booking gives that and nothing else.

import { MINUTE } from "../core/times.js";

const lengthOf = ({ start, end }) => Date.parse(end) - Date.parse(start);

/** What must not differ between two dry runs of a reservation. One that starts at once starts later each time. */
export function gistOf({ state, start, placements, alternative, evicts }) {
  const putOffByGrace = evicts.length > 0;
  const victims = evicts.map(({ id, node }) => id ?? node).sort();
  return [
    state,
    state === "scheduled" && !putOffByGrace && start,
    placements.length,
    alternative,
    victims,
  ].join();
}

export function isSameReservation(shown, reply) {
  const sameWindow = shown.end === reply.end || Math.abs(lengthOf(shown) - lengthOf(reply)) < MINUTE;
  return gistOf(shown) === gistOf(reply) && sameWindow;
}

/** The request, such that it is refused if it would start at another time, or evict where it would not have. */
export function heldTo(json, reply) {
  if (reply.state === "queued" || reply.evicts.length) return json;
  const held = { ...json, when_full: "reject", deadline: null, queue_timeout: null };
  if (json.min_count) held.min_count = reply.placements.length;
  if (reply.state === "active") return held;
  return { ...held, start: reply.start, ...(json.end && { end: reply.end }) };
}

/** A plan is the same if it ends no later than by the time that has passed since, and not much sooner. */
export function isSamePlan(shown, reply) {
  const begunAtOnce = Date.parse(shown.start) - Date.parse(shown.created_at) < MINUTE;
  const passed = begunAtOnce ? Date.parse(reply.created_at) - Date.parse(shown.created_at) : 0;
  const later = Date.parse(reply.end) - Date.parse(shown.end);
  const unplaced = ({ tasks }) => tasks.filter(({ start }) => !start).length;
  return later > -MINUTE && later < passed + MINUTE && unplaced(shown) === unplaced(reply);
}

export function isSameSeries(shown, reply) {
  const starts = ({ occurrences }) => occurrences.map(({ start }) => start).join();
  return starts(shown) === starts(reply);
}
