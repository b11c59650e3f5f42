// Where a time axis has its marks: round times of the local day.

import { clock, clockWithSeconds, date, DAY, day, HOUR, MINUTE, SECOND } from "../core/times.js";

const STEPS_MS = [
  ...[1, 5, 15, 30].map((n) => n * SECOND),
  ...[1, 2, 5, 10, 15, 30].map((n) => n * MINUTE),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR),
  ...[1, 2, 7, 14, 30, 90, 365].map((n) => n * DAY),
];
const offsetAt = (ms) => new Date(ms).getTimezoneOffset() * MINUTE;

export function ticks(start, end, width, gapPx = 72) {
  const step = STEPS_MS.find((ms) => (ms / (end - start)) * width >= gapPx) ?? STEPS_MS.at(-1);
  const marks = [];
  // Stepping in wall-clock time keeps marks on round hours across a change of daylight saving.
  for (let wall = Math.ceil((start - offsetAt(start)) / step) * step; ; wall += step) {
    const at = wall + offsetAt(wall + offsetAt(wall));
    if (!(at <= end)) return marks;
    const major = wall % DAY === 0;
    const format = major ? (step > DAY ? date : day) : step < MINUTE ? clockWithSeconds : clock;
    marks.push({ at, major, label: format(at) });
  }
}
