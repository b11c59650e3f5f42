// Adding and deleting pools, and setting their policy.

import { quantity } from "../core/amounts.js";
import { path, send } from "../core/api.js";
import { durationText } from "../core/times.js";
import { durationIn, mapping, mappingText, trimmed } from "../core/typed.js";
import { askToConfirm } from "../parts/dialog.js";
import { row } from "../parts/form.js";
import { byFields, create, edit } from "./editing.js";

const routeOf = (name) => path`pools/${name}`;
export const STRATEGIES = [
  ["pack", "Pack: keep scarce capacity usable"],
  ["best_fit", "Best fit"],
  ["spread", "Spread"],
  ["balanced", "Balanced"],
];
export const ORDERS = [
  ["arrival", "By arrival"],
  ["smallest", "Smallest first"],
];
const duration = (typed, name) => durationIn({ [name]: typed }, name);
const applyPlain = byFields({
  strategy: trimmed,
  default_duration: duration,
  max_duration: duration,
  max_grace: duration,
  auto_preempt: Boolean,
  quantum: mapping,
  shared: mapping,
});

function apply(json, values) {
  applyPlain(json, values);
  byFields({ order: trimmed, patience: duration })((json.queue ??= {}), values);
}

const toValues = (pool) => ({
  strategy: pool.strategy,
  default_duration: durationText(pool.default_duration),
  max_duration: durationText(pool.max_duration),
  max_grace: durationText(pool.max_grace),
  auto_preempt: pool.auto_preempt ? "yes" : "",
  order: pool.queue.order,
  patience: durationText(pool.queue.patience),
  quantum: mappingText(pool.quantum, quantity),
  shared: mappingText(pool.shared, quantity),
});

const body = (form) => [
  form.choice("strategy", "Placement", STRATEGIES),
  row(
    form.text("default_duration", "Default duration", {
      placeholder: "None",
      hint: "For requests with no end",
    }),
    form.text("max_duration", "Longest duration", { placeholder: "No limit", hint: "Admins are exempt" }),
  ),
  row(
    form.choice("order", "Queue order", ORDERS),
    form.text("patience", "Patience", { hint: "Then it goes ahead of smaller ones", loc: "queue.patience" }),
  ),
  form.check("auto_preempt", "Firm work evicts preemptible work unasked"),
  form.text("max_grace", "Longest grace", {
    placeholder: "None",
    hint: "Notice that preemptible work may ask for",
  }),
  row(
    form.text("quantum", "Round requests up to", { placeholder: "e.g. memory=1Gi" }),
    form.text("shared", "Shared resources", { placeholder: "e.g. license.matlab=10" }),
  ),
];

export const addPool = () =>
  create({ noun: "pool", routeOf, values: { strategy: "pack", order: "arrival" }, apply, body });

export function editPool(record) {
  const { name } = record;
  edit({
    title: `Policy of ${name}`,
    route: routeOf(name),
    record,
    toValues,
    apply,
    body,
    done: `Saved the policy of ${name}.`,
  });
}

export function deletePool({ name }) {
  askToConfirm(`Delete ${name}?`, "It has no nodes, so only its policy is lost.", "Delete", async () => {
    await send("DELETE", routeOf(name));
    return `Deleted ${name}.`;
  });
}
