// Slice banks: their blocks, and how many slices of each are taken.

import { href } from "../core/address.js";
import { amounts, count, number } from "../core/amounts.js";
import { getAll } from "../core/api.js";
import { h } from "../core/dom.js";
import { tinted } from "../core/theme.js";
import { noBanks } from "../parts/first-steps.js";
import { card, heading } from "../parts/layout.js";
import { bar, slots, tenantMark } from "../parts/marks.js";
import { paged } from "../parts/paged.js";

const MOST_BLOCKS = 120;
const MOST_SLOTS = 20;
const ALARMS = { draining: "warn", lost: "bad" };

export const banksPage = () => ({ title: "Slice banks", load: () => getAll("slice-banks"), view });

function view(banks) {
  return [
    heading("Slice banks", {
      below: "Small slots, kept ready for instant use. A bank grows and shrinks by itself.",
    }),
    banks.length ? paged(banks, (some) => some.map(bankCard)) : noBanks(),
  ];
}

function bankCard(bank) {
  const unshown = bank.blocks.length - MOST_BLOCKS;
  return card(
    bank.name,
    { key: bank.name, aside: [tenantMark(bank.tenant), h("span", bank.pool)] },
    h(
      "div.meter",
      h("span.name", `${number(bank.slices_used)} of ${count(bank.slices_total, "slice")} in use`),
      h("small", `Slices of ${amounts(bank.slice)}, from blocks of ${amounts(bank.block)}`),
      h(
        "span.figures-of",
        `${number(bank.slices_free)} free`,
        h("span.muted", ` · keeps ${number(bank.spare)} spare`),
      ),
      bar(bank.slices_used / (bank.slices_total || 1), "cpu"),
    ),
    bank.cannot_grow && h("p.notice", `It cannot grow. ${bank.cannot_grow.detail}`),
    h("div.blocks", bank.blocks.slice(0, MOST_BLOCKS).map(blockTile)),
    unshown > 0 && h("small", `and ${count(unshown, "more block")}`),
  );
}

function blockTile({ reservation, node, state, slices, used }) {
  const alarm = ALARMS[state];
  const shares = () => Array.from({ length: slices }, (_, position) => Number(position < used));
  return h(
    "a.tile",
    {
      key: reservation,
      href: href("reservations", reservation),
      class: alarm && "alarmed",
      style: alarm && tinted(alarm),
    },
    h(
      "span.spread",
      h("span.name", node),
      h("span.muted", alarm ? state : `${number(used)}/${number(slices)}`),
    ),
    slices > MOST_SLOTS ? bar(used / slices, "cpu") : slots(shares(), "slice"),
  );
}
