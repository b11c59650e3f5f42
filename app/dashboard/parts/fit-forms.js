// The two forms of "Will it fit?", and the requests that their fields stand for.

import { Problem } from "../core/api.js";
import { h } from "../core/dom.js";
import { isAdmin, mayBookFor, session } from "../core/session.js";
import { iso, zone } from "../core/times.js";
import { checkbox, field, select } from "./controls.js";
import { icon } from "./icons.js";

const WHEN_FULL = [
  ["later", "Book it for later"],
  ["reject", "Refuse it"],
  ["queue", "Wait in the queue"],
  ["preempt", "Evict others"],
];
const FORMATS = [
  ["berth", "Berth JSON"],
  ["argo", "Argo Workflows"],
  ["wfformat", "WfFormat"],
  ["bijux", "bijux"],
];
const TELLTALES = [
  ["argo", /argoproj\.io/],
  ["wfformat", /"schemaVersion"|"workflow"\s*:/],
  ["bijux", /"nodes"\s*:/],
];

export const DEFAULTS = { count: "1", duration: "1h", when_full: "later", format: "berth", effort: "fast" };
export const guessFormat = (text) => TELLTALES.find(([, sign]) => sign.test(text))?.[0] ?? "berth";

const text = (values, name, label, placeholder, hint) =>
  field(
    label,
    h("input", { name, value: values[name] ?? "", placeholder, autocomplete: "off", spellcheck: "false" }),
    hint,
  );
const choice = (values, name, label, choices) => field(label, select({ name, value: values[name] }, choices));
const names = (items) => items.map(({ name }) => name);

/** The address holds the instant, so that a link means the same in every zone. */
function moment(values, name, label, hint) {
  const at = new Date(values[name] || NaN);
  const value = Number.isNaN(+at) ? "" : iso(at - at.getTimezoneOffset() * 60_000).slice(0, 16);
  return field(
    label,
    h("input", { name, type: "datetime-local", value, max: "9999-12-31T23:59" }),
    `${hint}; ${zone} time`,
  );
}

function whose(values, { pools, tenants }) {
  return h(
    "div.fields",
    choice(values, "pool", "Pool", names(pools)),
    (isAdmin() || session.tenants.length > 1) &&
      choice(values, "tenant", "Tenant", names(tenants).filter(mayBookFor)),
  );
}

export function requestFields(values, cluster) {
  return [
    whose(values, cluster),
    h(
      "div.fields.three",
      text(values, "gpu", "GPU", "e.g. 8 or 0.5"),
      text(values, "cpu", "CPU", "e.g. 16"),
      text(values, "memory", "Memory", "e.g. 64Gi"),
    ),
    h(
      "div.fields",
      text(values, "count", "Members", "1", "Each takes the above"),
      text(values, "duration", "Duration", "Open-ended", "Such as 90m or 2d"),
    ),
    moment(values, "start", "Start", "Now if empty"),
    h(
      "div.fields",
      choice(values, "when_full", "If it is full", WHEN_FULL),
      text(values, "name", "Name", "Optional"),
    ),
    h(
      "details",
      h("summary", "Placement and priority"),
      h(
        "div.stack",
        text(values, "selector", "Node labels", "e.g. model=H100, rack=r1"),
        text(values, "other", "Other resources", "e.g. gpu_memory=20Gi, license=1"),
        text(values, "tolerations", "Tolerated taints", "e.g. team=vision, spot"),
        h(
          "div.fields.three",
          text(values, "same", "All in one", "e.g. rack"),
          text(values, "apart", "Each in another", "e.g. node"),
          text(values, "priority", "Priority", "0"),
        ),
        checkbox("Whole nodes", { name: "exclusive", checked: Boolean(values.exclusive) }),
        checkbox("Preemptible, so that it may borrow past its quota", {
          name: "preemptible",
          checked: Boolean(values.preemptible),
        }),
      ),
    ),
  ];
}

export function workflowFields(values, cluster, file) {
  return [
    h(
      "label.drop",
      icon("file"),
      h("strong", file?.name ?? "Drop a workflow file here"),
      h("small", "or choose one"),
      h("input.unseen", { type: "file" }),
    ),
    whose(values, cluster),
    h(
      "div.fields",
      choice(values, "format", "Format", FORMATS),
      choice(values, "effort", "Planning effort", ["fast", "thorough"]),
    ),
    text(values, "default_duration", "Default duration", "e.g. 5m", "For tasks that give none"),
    moment(values, "start", "Start", "Now if empty"),
    moment(values, "deadline", "Deadline", "None if empty"),
  ];
}

/** What a field's control holds, as the address keeps it. */
export function valueOf(control) {
  if (control.type === "checkbox") return control.checked && "yes";
  return control.type === "datetime-local" && control.value ? iso(control.value) : control.value;
}

const filled = (fields) =>
  Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined && value !== ""));
const whole = (typed) => (/^\s*-?\d+\s*$/.test(typed) ? Number(typed) : typed); // the server explains what else is typed
const pairs = (typed = "") =>
  typed
    .split(",")
    .filter((pair) => pair.trim())
    .map((pair) => pair.split(/=(.*)/s, 2).map((part) => part.trim()));

/** Null while the form asks for nothing. */
export function reservationCall(values) {
  const { pool, tenant, name, start, duration, when_full, same, apart, gpu, cpu, memory } = values;
  const resources = {
    ...filled({ gpu, cpu, memory }),
    ...Object.fromEntries(pairs(values.other).map(([key, value]) => [key, value ?? ""])),
  };
  if (!Object.keys(resources).length && !values.exclusive) return null;
  const selector = Map.groupBy(pairs(values.selector), ([key]) => key);
  const json = {
    ...filled({
      pool,
      tenant,
      name,
      start,
      duration,
      when_full,
      same,
      apart,
      count: whole(values.count),
      priority: whole(values.priority),
    }),
    resources,
    selector: Object.fromEntries(
      [...selector].map(([key, given]) => [key, given.map(([, value]) => value ?? "")]),
    ),
    tolerations: pairs(values.tolerations).map(([key, value]) => ({ key, value })),
    exclusive: Boolean(values.exclusive),
    preemptible: Boolean(values.preemptible),
  };
  return { route: "reservations", json };
}

export function workflowCall({ format, pool, tenant, start, deadline, effort, default_duration }, file) {
  if (!file) return null;
  const settings = filled({ pool, tenant, start, deadline, effort });
  if (format !== "berth")
    return {
      route: `dags/from/${encodeURIComponent(format)}`,
      query: { ...settings, default_duration },
      body: file.content,
    };
  try {
    const dag = JSON.parse(file.text);
    return {
      route: "dags",
      json: { ...dag, ...settings, defaults: { ...filled({ duration: default_duration }), ...dag.defaults } },
    };
  } catch (error) {
    throw new Problem({
      detail: `This is not a DAG in Berth's JSON (${error.message}). Is it in another format?`,
    });
  }
}
