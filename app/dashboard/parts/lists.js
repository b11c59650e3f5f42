// Tables that sort and page. The order and the page are in the address.

import { currentAddress } from "../core/address.js";
import { byName, count, number } from "../core/amounts.js";
import { h } from "../core/dom.js";
import { adjust } from "../core/loader.js";

export const PAGE_SIZE = 50;
export const pageNumber = (name = "page") => Math.max(parseInt(currentAddress().query[name], 10) || 0, 0);

/** `sort` in the address is a header in lower case, after a minus if descending. */
export function currentOrder() {
  const [, minus, column] = (currentAddress().query.sort ?? "").match(/^(-?)(.*)$/s);
  return { column, descending: Boolean(minus) };
}

/**
 * `columns` maps each header to a function of an item. A header that starts with "_" is only read aloud. A click on
 * one of the `sortable` headers changes the address by `apply`.
 */
export function table(items, keyOf, columns, { sortable = [], apply = adjust } = {}) {
  const shown = Object.entries(columns).filter(([, cell]) => cell);
  const { column, descending } = currentOrder();
  const isUnseen = (name) => name.startsWith("_");

  function header([name]) {
    if (!sortable.includes(name))
      return h("th", { scope: "col" }, isUnseen(name) ? h("span.unseen", name.slice(1)) : name);
    const isChosen = column === name.toLowerCase();
    const sort = (isChosen && !descending ? "-" : "") + name.toLowerCase();
    return h(
      "th.sortable",
      { scope: "col", "aria-sort": isChosen && (descending ? "descending" : "ascending") },
      h("button.plain", { type: "button", onclick: () => apply({ sort, page: null }) }, name),
    );
  }

  const cells = (item) =>
    shown.map(([name, cell]) =>
      h(
        "td",
        { class: isUnseen(name) && name.slice(1).toLowerCase(), "data-label": !isUnseen(name) && name },
        cell(item),
      ),
    );
  const rows = items.map((item, position) => h("tr", { key: keyOf(item, position) }, cells(item)));
  return h("div.scroller", h("table", h("thead", h("tr", shown.map(header))), h("tbody", rows)));
}

export function pager(total, noun, { name = "page", apply = adjust } = {}) {
  const last = Math.max(Math.ceil(total / PAGE_SIZE) - 1, 0);
  const page = Math.min(pageNumber(name), last);
  const turn = (label, to) =>
    h(
      "button.button",
      { type: "button", disabled: to < 0 || to > last, onclick: () => apply({ [name]: to || null }) },
      label,
    );
  const range = `${number(page * PAGE_SIZE + 1)}–${number(Math.min((page + 1) * PAGE_SIZE, total))} of `;
  return h(
    "div.pager",
    h("span.muted", last > 0 && range, count(total, ...[noun].flat())),
    last > 0 && [turn("Previous", page - 1), turn("Next", page + 1)],
  );
}

/** The items of the page in the address. */
export function onPage(items, name) {
  const page = Math.min(pageNumber(name), Math.max(Math.ceil(items.length / PAGE_SIZE) - 1, 0));
  return items.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
}

/** A list that is all loaded. `sortBy` maps headers to the text or number to sort by. */
export function listOf(noun, items, keyOf, columns, { sortBy = {}, name } = {}) {
  const { column, descending } = currentOrder();
  const valueOf = Object.entries(sortBy).find(([header]) => header.toLowerCase() === column)?.[1];
  const compare = ([a], [b]) => (descending ? -1 : 1) * (typeof a === "string" ? byName(a, b) : a - b || 0);
  const sorted = valueOf
    ? items
        .map((item) => [valueOf(item), item])
        .sort(compare)
        .map(([, item]) => item)
    : items;
  return [
    table(onPage(sorted, name), keyOf, columns, { sortable: Object.keys(sortBy) }),
    pager(items.length, noun, { name }),
  ];
}

/** The first few lines, and how many more there are. */
export function shortList(lines, total = lines.length) {
  const more = total - lines.length;
  return h("ul.list", lines, more > 0 && h("li.muted", { key: "more" }, `and ${number(more)} more`));
}
