// Instants in the browser's time zone, and durations in round units.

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
const near = formatter({ ...DATE, ...TIME, timeZoneName: "short" });
const far = formatter({ year: "numeric", ...DATE, ...TIME, timeZoneName: "short" });

export const zoneName = Intl.DateTimeFormat().resolvedOptions().timeZone;
export const zone = zoneName.replaceAll("_", " ");
export const iso = (ms) => new Date(ms).toISOString();

/** Takes milliseconds or RFC 3339. It always names the zone. */
export function instant(when) {
  const moment = new Date(when);
  return (Math.abs(moment - now()) < 180 * DAY ? near : far)(moment);
}

/** The two largest units, such as "2h 30m". */
export function duration(ms) {
  const first = UNITS.findIndex(([size]) => ms >= size - SECOND / 2);
  if (first < 0 || ms < SECOND) return `${Math.round(ms) / SECOND}s`;
  const [[large, largeName], [small, smallName] = UNITS[first]] = UNITS.slice(first);
  const rounded = Math.round(ms / small) * small;
  const rest = (rounded % large) / small;
  return `${Math.floor(rounded / large)}${largeName}${rest ? ` ${rest}${smallName}` : ""}`;
}

const roughly = (ms) => duration(ms < MINUTE ? ms : Math.round(ms / MINUTE) * MINUTE);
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

/** An instant on the browser's wall clock, as a date and time field holds it; empty for anything else. */
export function wallClock(when) {
  const at = new Date(when || NaN);
  return Number.isNaN(+at) ? "" : iso(at - at.getTimezoneOffset() * MINUTE).slice(0, 16);
}

const UTC_INSTANT = /\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z/g;

/** A text of the server's, with its instants in local time. */
export const inLocalTime = (text) =>
  text?.replace(UTC_INSTANT, (found) => (Date.parse(found) ? instant(found) : found));
