// Editing what the API replaces whole, such as a tenant or a pool, without undoing another admin's edit.

import { fieldProblem, get, Problem, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { durationIn } from "../core/typed.js";
import { ask } from "../parts/dialog.js";

const MOST_MERGES = 5;
const differs = (a, b) => (a ?? "").trim() !== (b ?? "").trim();

/**
 * `toValues(record)` gives the form's texts. `apply(record, values)` writes those of them that it is given, which
 * are only the ones that were changed here. Another admin's changes to other fields are kept.
 */
export function edit({ title, route, record, toValues, apply, body, done }) {
  let base = record;
  const values = toValues(record);

  function save() {
    const [json, opened] = [structuredClone(base), toValues(base)];
    const changed = Object.entries(values).filter(([name, value]) => differs(value, opened[name]));
    apply(json, Object.fromEntries(changed.map(([name, value]) => [name, value.trim()])));
    return send("PUT", route, { json, headers: { "If-Match": base.etag } });
  }

  /** Takes in the record as it now stands, and throws where both have changed one field. */
  async function merge() {
    const opened = toValues(base);
    base = await get(route);
    const errors = [];
    for (const [loc, theirs] of Object.entries(toValues(base))) {
      if (!differs(values[loc], opened[loc])) values[loc] = theirs;
      else if (differs(theirs, opened[loc]) && differs(theirs, values[loc])) {
        const both = `${theirs || "nothing"}, and you to ${values[loc] || "nothing"}`;
        errors.push({ loc, message: `Someone else has just set this to ${both}. Save again to keep yours.` });
      }
    }
    if (errors.length) throw new Problem({ detail: errors[0].message, errors });
  }

  async function act() {
    for (let merges = 0; ; merges++) {
      try {
        const { etag, warnings } = await save();
        return etag === record.etag ? "Nothing was changed." : { text: done, warnings };
      } catch (problem) {
        if (problem.status !== 412 || merges === MOST_MERGES) throw problem;
        await merge();
      }
    }
  }

  ask({ title, values, body, confirm: "Save", act });
}

export function create({ noun, routeOf, values, apply, body }) {
  let unanswered = null;

  async function act() {
    const [name, json] = [values.name?.trim(), {}];
    if (!name) throw fieldProblem("name", "Give it a name.");
    if (/\/|^\.\.?$/.test(name))
      throw fieldProblem("name", "It goes into addresses: no slash, and not only dots.");
    apply(json, values);
    try {
      const { warnings } = await send("PUT", routeOf(name), { json, headers: { "If-None-Match": "*" } });
      return { text: `Added the ${noun} ${name}.`, warnings };
    } catch (problem) {
      if (problem.unanswered) unanswered = name;
      if (problem.status !== 412) throw problem;
      const whence = name === unanswered ? ", most likely from the try that got no reply" : "";
      throw fieldProblem("name", `There is already a ${noun} of this name${whence}.`);
    }
  }

  ask({
    title: `Add a ${noun}`,
    values,
    body: (form) => [form.text("name", "Name"), body(form)],
    confirm: "Add",
    act,
  });
}

/** It is refused if the record has changed since it was shown. */
export function remove(route, { name, etag }, consequence) {
  async function act() {
    await send("DELETE", route, { headers: { "If-Match": etag } });
    return `Deleted ${name}.`;
  }
  const body = () => h("p.muted", consequence);
  ask({ title: `Delete ${name}?`, body, confirm: "Delete", danger: true, act });
}

/** A reader for `byFields`. */
export const duration = (typed, name) => durationIn({ [name]: typed }, name);

/** An `apply` from a function for each field that the form shares with the record. */
export const byFields = (readers) => (json, values) => {
  for (const name of Object.keys(readers)) if (name in values) json[name] = readers[name](values[name], name);
};
