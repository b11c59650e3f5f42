// Slice banks: their blocks, and who holds each slice.

import { href } from "../core/address.js";
import { amounts, byName, count, number } from "../core/amounts.js";
import { get, getAll, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { adjust } from "../core/loader.js";
import { mayChangeBank } from "../core/session.js";
import { tinted } from "../core/theme.js";
import { button, matches, searchFilter } from "../parts/controls.js";
import { askToEnd } from "../parts/dialog.js";
import { noBanks, noMatches } from "../parts/first-steps.js";
import { card, flushCard, heading } from "../parts/layout.js";
import { listOf, onPage, pager } from "../parts/lists.js";
import { bar, link, slots, tenantMark, whenInCell } from "../parts/marks.js";
import { refusalDetails, sentence } from "../parts/refusal.js";

const MOST_BLOCKS = 120;
const MOST_SLOTS = 20;
const ALARMS = { draining: "warn", lost: "bad" };

export const banksPage = () => ({ title: "Slice banks", load: () => getAll("slice-banks"), view: allView });

function allView(banks) {
  const sorted = banks.toSorted((a, b) => byName(a.name, b.name));
  return [
    heading("Slice banks", {
      below: "Small slots, kept ready for instant use. A bank grows and shrinks by itself.",
    }),
    banks.length
      ? [onPage(sorted).map((bank) => bankCard(bank, link("banks", bank.name))), pager(banks.length, "bank")]
      : noBanks(),
  ];
}

export function bankPage(name) {
  async function load() {
    const [bank, slices] = await Promise.all([
      get(path`slice-banks/${name}`),
      getAll(path`slice-banks/${name}/slices`),
    ]);
    return { bank, slices: slices.sort((a, b) => byName(a.holder, b.holder)) };
  }
  return { title: name, load, view };
}

function view({ bank, slices }, { search }) {
  const found = slices.filter(({ holder, node }) => matches(search, holder, node));
  const nothing = slices.length ? noMatches() : h("p.muted", "No slice is in use.");
  const aside = searchFilter("search", "Holder or node", adjust);
  return [
    heading(bank.name, { above: link("banks", null, "Slice banks") }),
    bankCard(bank, "Blocks"),
    flushCard("Holders", { aside }, found.length ? sliceList(bank, found) : nothing),
  ];
}

function sliceList(bank, slices) {
  const columns = {
    Holder: ({ holder }) => h("strong", holder),
    Node: ({ node }) => link("nodes", node),
    Slice: ({ block, index }) => link("reservations", block, `No. ${index + 1} of its block`),
    Cards: slices.some((slice) => slice.gpu_indexes.length) && ((slice) => slice.gpu_indexes.join(", ")),
    Taken: (slice) => whenInCell(slice.created_at),
    Expires: (slice) => whenInCell(slice.expires_at, "When released"),
    _Actions:
      mayChangeBank(bank) &&
      ((slice) =>
        h(
          "div.buttons",
          button("Release", () => release(slice), "quiet"),
        )),
  };
  const sortBy = {
    Holder: ({ holder }) => holder,
    Node: ({ node }) => node,
    Taken: (slice) => Date.parse(slice.created_at),
  };
  return listOf("slice", slices, ({ holder }) => holder, columns, { sortBy });
}

function release({ bank, holder }) {
  const gone = `${holder} has no slice any more.`;
  askToEnd(path`slice-banks/${bank}/slices/${holder}`, {
    title: `Release the slice of ${holder}?`,
    note: "It may go to another holder at once. Berth does not stop the work that runs there.",
    confirm: "Release",
    show: ({ released }) => !released && h("p", gone),
    done: ({ released }) => (released ? `Released the slice of ${holder}.` : gone),
  });
}

function bankCard(bank, title) {
  const unshown = bank.blocks.length - MOST_BLOCKS;
  return card(
    title,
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
    bank.cannot_grow && [
      h("p.notice", `It cannot grow. ${sentence(bank.cannot_grow)}`),
      refusalDetails(bank.cannot_grow),
    ],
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
    slices > MOST_SLOTS ? bar(used / slices, "cpu") : slots(shares(), { noun: "slice" }),
  );
}
