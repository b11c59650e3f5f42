// What people type into fields, as the API takes it. The server explains whatever is passed on unread.

import { fieldProblem } from "./api.js";

/** The value of a date and time field that is filled in only in part. */
export const INCOMPLETE = "incomplete";
const SPELLED_UNIT =
  /(?<=\d)\s*(d)(?:ays?)?\b|(?<=\d)\s*(h)(?:(?:ou)?rs?)?\b|(?<=\d)\s*(m)(?:in(?:ute)?s?)\b/gi;

export const filled = (fields) =>
  Object.fromEntries(Object.entries(fields).filter(([, value]) => ![undefined, null, ""].includes(value)));
export const trimmed = (typed) => typed?.trim() || null;
export const numeric = (typed) => (/^\s*-?\d+(\.\d+)?\s*$/.test(typed) ? Number(typed) : trimmed(typed));
export const list = (typed = "") => typed.split(",").map(trimmed).filter(Boolean);

/** "a=1, b" as [["a", "1"], ["b"]]. */
export const pairs = (typed) => list(typed).map((pair) => pair.split(/=(.*)/s, 2).map((part) => part.trim()));
export const mapping = (typed) => Object.fromEntries(pairs(typed).map(([key, value]) => [key, value ?? ""]));
export const mappingText = (given, text = (_, value) => value) =>
  Object.entries(given)
    .map(([key, value]) => `${key}=${text(key, value)}`)
    .join(", ");

/** To the API a bare number is seconds, which nobody means in a form. */
export function durationIn(values, name) {
  const typed = trimmed(values[name]);
  if (/^[\d.]+$/.test(typed) && Number(typed) !== 0)
    throw fieldProblem(name, `Give a unit, such as ${typed}h or ${typed}m.`);
  const letter = (_, ...units) => units.slice(0, 3).join("").toLowerCase();
  return typed && typed.replace(SPELLED_UNIT, letter).replaceAll(" ", "");
}

export function instantIn(values, name) {
  if (values[name] === INCOMPLETE) throw fieldProblem(name, "Complete the date and the time, or clear them.");
  return values[name] || null;
}
