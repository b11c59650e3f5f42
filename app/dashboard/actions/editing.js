// Editing what the API replaces whole, such as a tenant or a pool, without undoing another admin's edit.

import { fieldProblem, get, Problem, send } from "../core/api.js";
import { ask } from "../parts/dialog.js";

/**
 * `toValues(record)` gives the form's texts. `apply(record, values)` writes those of them that it is given, which
 * are only the ones that were changed here, into the record as it stands at the time of saving.
 */
export function edit({ title, route, record, toValues, apply, body, done }) {
  let opened = toValues(record);
  const values = { ...opened };
  const differs = (a, b) => (a ?? "").trim() !== (b ?? "").trim();

  async function act() {
    const json = await get(route);
    const current = toValues(json);
    const changed = Object.keys(values).filter((name) => differs(values[name], opened[name]));
    const clashes = changed.filter(
      (name) => differs(current[name], opened[name]) && differs(current[name], values[name]),
    );
    if (clashes.length) {
      opened = { ...opened, ...Object.fromEntries(clashes.map((name) => [name, current[name]])) };
      const message = (name) =>
        `Someone else has just set this to ${current[name] || "nothing"}. Save again to replace that.`;
      throw new Problem({
        detail: message(clashes[0]),
        errors: clashes.map((loc) => ({ loc, message: message(loc) })),
      });
    }
    apply(json, Object.fromEntries(changed.map((name) => [name, values[name].trim()])));
    return { text: done, warnings: (await send("PUT", route, { json })).warnings };
  }

  ask({ title, values, body, confirm: "Save", act });
}

/** A PUT would replace one of the same name, so that is looked for first. */
export function create({ noun, routeOf, values, apply, body }) {
  let mayBeOwn = null;

  async function act() {
    const name = values.name?.trim();
    if (!name) throw fieldProblem("name", "Give it a name.");
    const absent = (problem) => (problem.status === 404 ? null : Promise.reject(problem));
    if (name !== mayBeOwn && (await get(routeOf(name)).catch(absent)))
      throw fieldProblem("name", `There is already a ${noun} of this name.`);
    const json = {};
    apply(json, values);
    mayBeOwn = name; // if the reply is lost, the next try finds what this one made
    return {
      text: `Added the ${noun} ${name}.`,
      warnings: (await send("PUT", routeOf(name), { json })).warnings,
    };
  }

  ask({
    title: `Add a ${noun}`,
    values,
    body: (form) => [form.text("name", "Name"), body(form)],
    confirm: "Add",
    act,
  });
}

/** An `apply` from a function for each field that the form shares with the record. */
export const byFields = (readers) => (json, values) => {
  for (const name of Object.keys(readers)) if (name in values) json[name] = readers[name](values[name], name);
};
