// Buttons, fields and filters.

import { currentAddress, href } from "../core/address.js";
import { h } from "../core/dom.js";
import { session } from "../core/session.js";
import { filter } from "../core/stage.js";

export function button(label, onclick, kind) {
  return h("button.button", { type: "button", key: label, class: kind, onclick }, label);
}

export const field = (label, control, hint) =>
  h("label.field", h("span", label), control, hint && h("small", hint));
export const checkbox = (label, props) => h("label.check", h("input", { type: "checkbox", ...props }), label);

/** Each choice is a value, or a pair of a value and its label. */
export function select(props, choices) {
  const pairs = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  return h(
    "select",
    props,
    pairs.map(([value, label]) => h("option", { key: value, value }, label)),
  );
}

// A filter shows one parameter of the address, and `apply` changes it.

export function searchFilter(name, label, apply = filter) {
  const value = currentAddress().query[name] ?? "";
  const oninput = (event) => apply({ [name]: event.target.value, page: null });
  return h("input", { type: "search", key: name, placeholder: label, "aria-label": label, value, oninput });
}

export function choiceFilter(name, label, choices, { apply = filter, fallback = "" } = {}) {
  const value = currentAddress().query[name] ?? fallback;
  const onchange = (event) => apply({ [name]: event.target.value, page: null });
  return select({ key: name, "aria-label": label, value, onchange }, choices);
}

export const poolFilter = (pools, options) =>
  choiceFilter("pool", "Pool", [["", "All pools"], ...pools.map(({ name }) => name)], options);

export function tenantFilter(tenants) {
  return (
    (session.role === "admin" || session.tenants.length > 1) &&
    choiceFilter("tenant", "Tenant", [["", "All tenants"], ...tenants.map(({ name }) => name)])
  );
}

export function segments(label, choices, chosen, choose) {
  const segment = ([value, text]) =>
    h(
      "button",
      { type: "button", "aria-pressed": String(value === chosen), onclick: () => choose(value) },
      text,
    );
  return h("div.segments", { role: "group", "aria-label": label }, choices.map(segment));
}

/** Links through a list that the server pages. The browser's Back button goes to the page before. */
export function cursorPager(next) {
  const { section, name, query } = currentAddress();
  const to = (cursor, text) => h("a.button", { href: href(section, name, { ...query, cursor }) }, text);
  return (
    (next || query.cursor) &&
    h("div.pager", query.cursor && to(null, "First page"), next && to(next, "Next page"))
  );
}
