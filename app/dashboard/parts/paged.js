// A long list that is already loaded, shown a page at a time.

import { currentAddress } from "../core/address.js";
import { number } from "../core/amounts.js";
import { h } from "../core/dom.js";
import { adjust } from "../core/stage.js";

const PAGE_SIZE = 50;

export function paged(items, show) {
  const last = Math.max(Math.ceil(items.length / PAGE_SIZE) - 1, 0);
  const page = Math.min(Math.max(parseInt(currentAddress().query.page, 10) || 0, 0), last);
  const some = items.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
  const turn = (label, to) =>
    h("button.button", { disabled: to < 0 || to > last, onclick: () => adjust({ page: to || null }) }, label);
  const range = `${number(page * PAGE_SIZE + 1)}–${number(page * PAGE_SIZE + some.length)} of ${number(items.length)}`;
  return [
    show(some),
    last > 0 && h("div.pager", h("span.muted", range), turn("Previous", page - 1), turn("Next", page + 1)),
  ];
}
