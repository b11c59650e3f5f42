// The occurrences of a series, and those that found no room.

import { h } from "../core/dom.js";
import { instant } from "../core/times.js";
import { card } from "./layout.js";
import { listOf } from "./lists.js";
import { link } from "./marks.js";
import { refusalDetails, sentence } from "./refusal.js";

const MOST_SKIPPED = 50;

export const occurrenceList = (occurrences) =>
  listOf("occurrence", occurrences, ({ start }) => start, {
    Start: ({ id, start }) => (id ? link("reservations", id, instant(start)) : instant(start)),
    End: ({ end }) => end && instant(end),
  });

export function skippedCard(skipped) {
  const line = ({ start, problem }) =>
    h(
      "details",
      { key: start },
      h("summary", instant(start)),
      h("div.stack", h("p", sentence(problem)), refusalDetails(problem)),
    );
  const aside =
    skipped.length > MOST_SKIPPED ? `The first ${MOST_SKIPPED} of ${skipped.length}` : skipped.length;
  return (
    skipped.length > 0 && card("Skipped", { key: "skipped", aside }, skipped.slice(0, MOST_SKIPPED).map(line))
  );
}
