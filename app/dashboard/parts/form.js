// A form's values, and fields that show and change them. Each field shows the faults that are its own.

import { h } from "../core/dom.js";
import { inLocalTime, iso, wallClock, zone } from "../core/times.js";
import { INCOMPLETE } from "../core/typed.js";
import { select } from "./controls.js";
import { icon } from "./icons.js";

let formsMade = 0;

export const row = (...fields) => h("div.fields", fields);

export class Form {
  /** The `errors` of the latest refusal. */
  errors = [];
  #id = `form-${++formsMade}`;
  #opened = new Set();

  constructor(values, onchange) {
    Object.assign(this, { values, onchange });
  }

  set(changes) {
    if (Object.entries(changes).every(([name, value]) => (this.values[name] ?? "") === value)) return;
    Object.assign(this.values, changes);
    this.onchange(changes);
  }

  /** `loc` is where the server finds fault with it, if that is not its name. */
  text(name, label, { hint, loc, ...attributes } = {}) {
    const oninput = ({ target }) => this.set({ [name]: target.value });
    const props = { value: this.values[name] ?? "", oninput, autocomplete: "off", spellcheck: "false" };
    return this.#field(name, label, { hint, loc }, (own) => h("input", { ...own, ...props, ...attributes }));
  }

  choice(name, label, choices, notes = {}) {
    const oninput = ({ target }) => this.set({ [name]: target.value });
    const value = this.values[name] ?? "";
    // A value from a link may be none of the choices, and must not pass for the first of them.
    const known = choices.some((choice) => String([choice].flat()[0]) === String(value));
    return this.#field(name, label, notes, (own) =>
      select({ ...own, value, oninput }, known ? choices : [value, ...choices]),
    );
  }

  /** Its value is an instant, so that a link means the same in every zone. */
  moment(name, label, { hint, loc } = {}) {
    // The browser sends no input event while the field stays incomplete, and reports it as empty.
    const read = ({ target: { value, validity } }) => {
      if (validity.badInput) this.set({ [name]: INCOMPLETE });
      else if (!value || value !== wallClock(this.values[name])) this.set({ [name]: value && iso(value) });
    };
    const props = { type: "datetime-local", max: "9999-12-31T23:59", value: wallClock(this.values[name]) };
    const notes = { hint: [hint, `${zone} time`].filter(Boolean).join("; "), loc };
    return this.#field(name, label, notes, (own) =>
      h("input", { ...own, ...props, oninput: read, onkeyup: read, onblur: read }),
    );
  }

  check(name, label) {
    const oninput = ({ target }) => this.set({ [name]: target.checked ? "yes" : "" });
    const box = h("input", { type: "checkbox", name, checked: Boolean(this.values[name]), oninput });
    return h("label.check", { key: name }, box, label);
  }

  /** Folded away, unless one of the `names` has a value. It never folds by itself. */
  section(title, names, ...fields) {
    if (names.some((name) => this.values[name])) this.#opened.add(title);
    const inUse = names.filter((name) => this.values[name]).length;
    return h(
      "details",
      { key: title, open: this.#opened.has(title) },
      h("summary", title, inUse > 0 && h("span.muted", ` · ${inUse} set`)),
      h("div.stack", fields),
    );
  }

  #field(name, label, { hint, loc = name }, control) {
    const id = `${this.#id}-${encodeURIComponent(name)}`;
    const isOwn = (error) => [name, loc].some((own) => `${error.loc}.`.startsWith(`${own}.`));
    const fault = inLocalTime(this.errors.find(isOwn)?.message);
    return h(
      "div.field",
      { key: name },
      h("label", { for: id }, label),
      control({ id, name, "aria-invalid": fault && "true", "aria-describedby": `${id}-note` }),
      h("small", { id: `${id}-note`, class: fault && "fault" }, fault ?? hint),
    );
  }
}

async function read(chosen, take) {
  if (!chosen) return;
  const content = await chosen.arrayBuffer();
  take({ name: chosen.name, content, text: new TextDecoder().decode(content) });
}

/** Calls `take` with a file's `name`, `content` and `text`. */
export function filePicker(label, file, take) {
  async function oninput({ target }) {
    await read(target.files[0], take);
    target.value = ""; // or choosing the same file again, after an edit, would be no change
  }
  return h(
    "label.drop",
    icon("file"),
    h("strong", file?.name ?? label),
    h("small", file ? "Drop or choose it again after an edit" : "or choose one"),
    h("input.unseen", { type: "file", oninput }),
  );
}

/** The props of an element that takes a dropped file. */
export const dropTarget = (take) => ({
  ondragover: (event) => event.preventDefault(),
  ondrop(event) {
    event.preventDefault();
    read(event.dataTransfer.files[0], take);
  },
});
