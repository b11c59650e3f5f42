// Instants in the browser's time zone, and durations.

import { now } from "./session.js";

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

const UNITS = [
  [DAY, "d"],
  [HOUR, "h"],
  [MINUTE, "m"],
  [SECOND, "s"],
];
const formatter = (options) => new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options }).format;
const TIME = { hour: "2-digit", minute: "2-digit" };
const DATE = { month: "short", day: "numeric" };

export const clock = formatter(TIME);
export const clockWithSeconds = formatter({ ...TIME, second: "2-digit" });
export const day = formatter({ weekday: "short", day: "numeric" });
export const date = formatter(DATE);
export const utcDate = formatter({ ...DATE, timeZone: "UTC" });
export const utcMonth = formatter({ year: "2-digit", month: "short", timeZone: "UTC" });
const near = formatter({ weekday: "short", ...DATE, ...TIME, timeZoneName: "short" });
const far = formatter({ weekday: "short", year: "numeric", ...DATE, ...TIME, timeZoneName: "short" });

export const zoneName = Intl.DateTimeFormat().resolvedOptions().timeZone;
export const zone = zoneName.replaceAll("_", " ");
export const iso = (ms) => new Date(ms).toISOString();

/** Takes milliseconds or RFC 3339. It always names the zone. */
export function instant(when) {
  const moment = new Date(when);
  return (Math.abs(moment - now()) < 180 * DAY ? near : far)(moment);
}

/** To the second, such as "1d 2h 30m". */
export function duration(ms) {
  if (ms < SECOND) return `${Math.round(ms) / SECOND}s`;
  const whole = Math.round(ms / SECOND) * SECOND;
  const parts = UNITS.map(([size, name], at) => [
    Math.floor((whole % (UNITS[at - 1]?.[0] ?? Infinity)) / size),
    name,
  ]);
  return parts
    .filter(([figure]) => figure)
    .map((part) => part.join(""))
    .join(" ");
}

/** For how far off something is, beside its exact time. */
function roughly(ms) {
  const step = ms < MINUTE ? SECOND : ms < 2 * DAY ? MINUTE : HOUR;
  return duration(Math.round(ms / step) * step);
}

export const timeUntil = (when) => roughly(Math.max(new Date(when) - now(), 0));

export function relative(when) {
  const ahead = new Date(when) - now();
  if (Math.abs(ahead) < 5 * SECOND) return "now";
  return ahead > 0 ? `in ${roughly(ahead)}` : `${roughly(-ahead)} ago`;
}

export function period(start, end) {
  return end
    ? `${instant(start)}, for ${duration(new Date(end) - new Date(start))}`
    : `From ${instant(start)}, open-ended`;
}

export const inSeconds = (seconds) => (seconds ? duration(seconds * SECOND) : null);

/** Seconds as one would type them, with nothing rounded off. */
export function durationText(seconds) {
  if (!seconds) return "";
  const [size, name] = UNITS.find(([ms]) => (seconds * SECOND) % ms === 0) ?? UNITS.at(-1);
  return `${(seconds * SECOND) / size}${name}`;
}

/** An instant on a zone's wall clock, as a date and time field holds it; empty for anything else. */
export function wallClock(when, timeZone = zoneName) {
  const at = new Date(when || NaN);
  if (Number.isNaN(+at)) return "";
  const options = { timeZone, hourCycle: "h23", year: "numeric", month: "2-digit", day: "2-digit", ...TIME };
  const parts = new Intl.DateTimeFormat("en", options).formatToParts(at);
  const {
    year,
    month,
    day: dayOfMonth,
    hour,
    minute,
  } = Object.fromEntries(parts.map((one) => [one.type, one.value]));
  return `${year.padStart(4, "0")}-${month}-${dayOfMonth}T${hour}:${minute}`;
}

export const ZONES = [...new Set([zoneName, "UTC", ...Intl.supportedValuesOf("timeZone")])].sort();

const UTC_INSTANT = /\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z/g;

/** A text of the server's, with its instants in local time. */
export const inLocalTime = (text) =>
  text?.replace(UTC_INSTANT, (found) => (Date.parse(found) ? instant(found) : found));
