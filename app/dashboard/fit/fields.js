// The two forms of "Will it fit?". All but the commonest fields are folded away.

import { h } from "../core/dom.js";
import { mayBookFor, seesSeveralTenants, session } from "../core/session.js";
import { instant, ZONES } from "../core/times.js";
import { button, names } from "../parts/controls.js";
import { filePicker, row } from "../parts/form.js";
import { nameOf } from "../parts/marks.js";
import { ALTERNATIVE_FIELDS, alternativesIn, mayWait, MOST_ALTERNATIVES, REPEATS } from "./calls.js";

const WHEN_FULL = [
  ["later", "Book it for later"],
  ["reject", "Refuse it"],
  ["queue", "Wait in the queue"],
  ["preempt", "Evict others"],
];
const AS_IN_THE_FILE = ["", "As the file says"];
const PLANS = [AS_IN_THE_FILE, ["promise", "A promise"], ["forecast", "A forecast"]];
const FORMATS = [
  AS_IN_THE_FILE,
  ["berth", "Berth JSON"],
  ["argo", "Argo Workflows"],
  ["wfformat", "WfFormat"],
  ["bijux", "bijux"],
];
const CARDS_SHARE = [
  ["", "Anything"],
  ["island", "An island"],
  ["numa", "A NUMA node"],
];
const ON_CONFLICT = [
  ["", "Book none"],
  ["skip", "Skip that one"],
];

const three = (...fields) => h("div.fields.three", fields);
const example = (text, notes) => ({ placeholder: `e.g. ${text}`, ...notes });

function whose(form, { pools, tenants }, ...unset) {
  const mayChoose = seesSeveralTenants() || (form.values.tenant ?? session.tenant) !== session.tenant;
  return row(
    form.choice("pool", "Pool", [...unset, ...names(pools)]),
    mayChoose && form.choice("tenant", "Tenant", [...unset, ...names(tenants).filter(mayBookFor)]),
  );
}

export function requestFields(form, cluster) {
  const { repeat } = form.values;
  return [
    whose(form, cluster),
    three(
      form.text("gpu", "GPU", example("8 or 0.5", { loc: "resources.gpu" })),
      form.text("cpu", "CPU", example("16", { loc: "resources.cpu" })),
      form.text("memory", "Memory", example("64Gi", { loc: "resources.memory" })),
    ),
    row(
      form.text("count", "Members", { placeholder: "1", hint: "Each takes the above" }),
      form.text("duration", "Duration", {
        placeholder: form.values.end ? "To the end" : "Open-ended",
        hint: "Such as 90m or 2d",
      }),
    ),
    h(
      "div.fields.moments",
      form.moment("start", "Start", { hint: "Now if empty", loc: "first" }),
      form.moment("end", "End", { hint: mayWait(form.values) ? "At the latest" : "Or give a duration" }),
    ),
    row(
      repeat
        ? form.choice("on_conflict", "If one is full", ON_CONFLICT)
        : form.choice("when_full", "If it is full", WHEN_FULL, { quoted: true }),
      form.text("name", "Name", { placeholder: "Optional" }),
    ),
    placement(form),
    cards(form),
    lesser(form),
    repetition(form),
    sharing(form, cluster),
  ];
}

const placement = (form) =>
  form.section(
    "Placement and priority",
    [
      "selector",
      "other",
      "tolerations",
      "same",
      "apart",
      "near",
      "priority",
      "deadline",
      "exclusive",
      "preemptible",
    ],
    form.text("selector", "Node labels", example("model=H100, rack=r1")),
    form.text("other", "Other resources", example("gpu_memory=20Gi, license=1")),
    form.text("tolerations", "Tolerated taints", example("team=vision, spot")),
    three(
      form.text("same", "All in one", example("rack")),
      form.text("apart", "Each in another", example("node")),
      form.text("near", "Close by", example("rack, row")),
    ),
    h(
      "div.fields.moments",
      form.text("priority", "Priority", { placeholder: "0" }),
      form.moment("deadline", "Deadline"),
    ),
    form.check("exclusive", "Whole nodes"),
    form.check("preemptible", "Preemptible, so that it may borrow past its quota"),
    form.values.preemptible && form.text("grace", "Notice before eviction", example("5m")),
  );

const cards = (form) =>
  form.section(
    "Cards",
    ["gpu_model", "min_gpu_memory", "gpus_same"],
    three(
      form.text("gpu_model", "Models", example("H100")),
      form.text("min_gpu_memory", "Least size", example("40Gi")),
      form.choice("gpus_same", "All within", CARDS_SHARE),
    ),
  );

function lesser(form) {
  const numbers = alternativesIn(form.values);
  const blank = (n) => Object.fromEntries(ALTERNATIVE_FIELDS.map((field) => [`${field}${n}`, ""]));
  const alternative = (n) =>
    h(
      "fieldset.stack",
      { key: n },
      h("legend", `Alternative ${n}`),
      row(
        form.text(
          `resources${n}`,
          "Resources",
          example("gpu=4, cpu=32", { loc: `alternatives.${n}.resources` }),
        ),
        form.text(`selector${n}`, "Labels", example("model=A100", { loc: `alternatives.${n}.selector` })),
        form.text(`count${n}`, "How many", { placeholder: "1", loc: `alternatives.${n}.count` }),
        form.text(`duration${n}`, "For how long", {
          placeholder: "As above",
          loc: `alternatives.${n}.duration`,
        }),
      ),
    );
  const last = numbers.length;
  return form.section(
    "Take less, or something else",
    ["min_count", "min_duration", "alternatives"],
    row(
      form.text("min_count", "Fewest", { hint: "As many members as fit" }),
      form.text("min_duration", "Shortest", { hint: "As long as is free" }),
    ),
    numbers.map(alternative),
    h(
      "div.row",
      last < MOST_ALTERNATIVES &&
        button("Add an alternative", () => form.set({ alternatives: String(last + 1) })),
      last > 0 &&
        button("Remove the last", () => form.set({ alternatives: String(last - 1 || ""), ...blank(last) })),
    ),
  );
}

function repetition(form) {
  const { repeat } = form.values;
  return form.section(
    "Repeat",
    ["repeat"],
    row(
      form.choice("repeat", "How often", [["", "Once"], ...REPEATS, ["rule", "By a rule"]]),
      repeat && repeat !== "rule" && form.text("times", "Times", example("14", { loc: "rrule" })),
    ),
    repeat === "rule" && form.text("rrule", "Rule (RFC 5545)", example("FREQ=WEEKLY;BYDAY=TU,TH;COUNT=28")),
    repeat &&
      form.choice("timezone", "By the clocks of", ZONES, { hint: "It keeps its hour there all year" }),
    repeat && form.text("except", "Except on", example("2027-04-06, 2027-04-13")),
  );
}

const sharing = (form, cluster) =>
  form.section(
    "Sharing and accounting",
    ["open_to", "within", "user", "project"],
    form.text("open_to", "Open to", example("students", { hint: "Tenants that may book inside it" })),
    within(form, cluster),
    row(
      !session.own_only && form.text("user", "For the user", { placeholder: session.user ?? "None" }),
      form.text("project", "Project", { loc: "labels" }),
    ),
  );

function within(form, { parents }) {
  const label = (parent) => `${nameOf(parent)} (${parent.rrule ? "a series" : instant(parent.start)})`;
  return form.choice("within", "Inside", [
    ["", "The pool itself"],
    ...parents.map((one) => [one.id, label(one)]),
  ]);
}

export function workflowFields(form, cluster, file, take) {
  return [
    filePicker("Drop a workflow file here", file, take),
    whose(form, cluster, AS_IN_THE_FILE),
    row(
      form.choice("format", "Format", FORMATS),
      form.choice("effort", "Planning effort", [AS_IN_THE_FILE, "fast", "thorough"]),
    ),
    form.choice("plan", "Book it as", PLANS, { hint: "A forecast gives way to tasks that overrun" }),
    row(
      form.text("default_duration", "Default duration", example("5m", { hint: "For tasks that give none" })),
      form.text("idle_timeout", "Wait for a scheduler", { placeholder: "15m", hint: "Then it expires" }),
    ),
    h(
      "div.fields.moments",
      form.moment("start", "Start", { hint: "Now if empty" }),
      form.moment("deadline", "Deadline", { hint: "None if empty" }),
    ),
    form.section(
      "Learning, queueing and sharing",
      ["learn", "may_queue", "priority", "within"],
      form.check("learn", "Book tasks for as long as their kind has taken before"),
      form.check("may_queue", "Let tasks that find no room wait in the queue"),
      form.text("priority", "Priority", { placeholder: "0" }),
      within(form, cluster),
    ),
  ];
}
