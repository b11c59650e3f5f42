// The requests that the fields of "Will it fit?" stand for.

import { fieldProblem, path } from "../core/api.js";
import { wallClock } from "../core/times.js";
import { durationIn, filled, instantIn, list, mapping, numeric, pairs, trimmed } from "../core/typed.js";

export const DEFAULTS = { count: "1", duration: "1h", when_full: "later" };
export const MOST_ALTERNATIVES = 7;
export const ALTERNATIVE_FIELDS = ["resources", "selector", "count", "duration"];
export const REPEATS = [
  ["FREQ=DAILY", "Every day"],
  ["FREQ=WEEKLY;BYDAY=MO,TU,WE,TH,FR", "Every weekday"],
  ["FREQ=WEEKLY", "Every week"],
  ["FREQ=MONTHLY", "Every month"],
];

/** Whether it may start later than asked, so that its End is the time by which it must be over. */
export const mayWait = ({ when_full: whenFull, repeat }) => !repeat && ["later", "queue"].includes(whenFull);
const someOf = (typed) => (list(typed).length ? list(typed) : null);

/** The numbers of the alternatives in the form, from 1. */
export const alternativesIn = (values) =>
  Array.from(
    { length: Math.min(parseInt(values.alternatives, 10) || 0, MOST_ALTERNATIVES) },
    (_, at) => at + 1,
  );

function selectorOf(typed) {
  const byKey = [...Map.groupBy(pairs(typed), ([key]) => key)];
  return Object.fromEntries(byKey.map(([key, given]) => [key, given.map(([, value]) => value ?? "")]));
}

function groupOf(values) {
  const { gpu, cpu, memory } = values;
  return filled({
    resources: {
      ...filled({ gpu: trimmed(gpu), cpu: trimmed(cpu), memory: trimmed(memory) }),
      ...mapping(values.other),
    },
    count: numeric(values.count),
    selector: selectorOf(values.selector),
    tolerations: pairs(values.tolerations).map(([key, value]) => ({ key, value })),
    exclusive: Boolean(values.exclusive),
    same: trimmed(values.same),
    apart: trimmed(values.apart),
    near: someOf(values.near),
    gpu_model: someOf(values.gpu_model),
    min_gpu_memory: trimmed(values.min_gpu_memory),
    gpus_same: values.gpus_same,
  });
}

const alternativeOf = (values, n) =>
  filled({
    resources: mapping(values[`resources${n}`]),
    selector: selectorOf(values[`selector${n}`]),
    count: numeric(values[`count${n}`]),
    duration: durationIn(values, `duration${n}`),
  });

/** Null while the form asks for nothing. */
export function requestCall(values) {
  const [start, end, deadline] = ["start", "end", "deadline"].map((name) => instantIn(values, name));
  const [group, others] = [groupOf(values), alternativesIn(values).map((n) => alternativeOf(values, n))];
  const json = filled({
    ...(others.length ? { alternatives: [group, ...others] } : group),
    pool: values.pool,
    tenant: values.tenant,
    name: trimmed(values.name),
    user: trimmed(values.user),
    labels: trimmed(values.project) && { project: trimmed(values.project) },
    duration: durationIn(values, "duration"),
    deadline,
    min_count: numeric(values.min_count),
    min_duration: durationIn(values, "min_duration"),
    priority: numeric(values.priority),
    preemptible: Boolean(values.preemptible),
    grace: values.preemptible ? durationIn(values, "grace") : null,
    open_to: someOf(values.open_to),
    within: trimmed(values.within),
  });
  if (!Object.keys(group.resources).length && !group.exclusive) return null;
  if (values.repeat) return seriesCall(values, json, start, end);
  const window = mayWait(values)
    ? { end: json.duration ? null : end, deadline: [deadline, end].filter(Boolean).sort()[0] }
    : { end };
  return { route: "reservations", json: filled({ ...json, start, ...window, when_full: values.when_full }) };
}

function inZone(start, timezone) {
  try {
    return wallClock(start, timezone);
  } catch {
    throw fieldProblem("timezone", "This browser does not know that zone.");
  }
}

function seriesCall(values, reservation, start, end) {
  if (!start) throw fieldProblem("start", "Say when the first one starts.");
  if (values.repeat !== "rule" && !/^\s*\d+\s*$/.test(values.times))
    throw fieldProblem("times", "Say how many times.");
  const json = filled({
    first: inZone(start, values.timezone),
    timezone: values.timezone,
    rrule:
      values.repeat === "rule" ? (values.rrule ?? "") : `${values.repeat};COUNT=${numeric(values.times)}`,
    except: list(values.except),
    on_conflict: values.on_conflict,
    reservation: end
      ? { ...reservation, duration: (Date.parse(end) - Date.parse(start)) / 1000 }
      : reservation,
  });
  return { route: "series", json };
}

/** The server tells the format. What is left empty here is as the file says. */
export function workflowCall(values, file) {
  const query = {
    pool: values.pool,
    tenant: values.tenant,
    start: instantIn(values, "start"),
    deadline: instantIn(values, "deadline"),
    plan: values.plan,
    effort: values.effort,
    default_duration: durationIn(values, "default_duration"),
    idle_timeout: durationIn(values, "idle_timeout"),
    priority: numeric(values.priority),
    within: trimmed(values.within),
    learn: Boolean(values.learn),
    when_full: values.may_queue && "queue",
  };
  return file && { route: path`dags/from/${values.format || "auto"}`, query, body: file.content };
}
