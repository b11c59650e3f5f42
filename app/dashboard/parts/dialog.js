// Asking before an action, and saying how it went. One dialog is open at a time, and only on its own page.

import { h, overlay, render } from "../core/dom.js";
import { refresh } from "../core/loader.js";
import { Preview } from "../core/preview.js";
import { button, confirmButton } from "./controls.js";
import { Form } from "./form.js";
import { changedNotice, problemNotice, sentence, warningsNotice } from "./refusal.js";
import { toast, toastFailure } from "./toasts.js";

const openDialog = () => document.querySelector("dialog[open]");
addEventListener("hashchange", () => openDialog()?.close());

/**
 * `body(form)` describes the fields, which change `values`. `act(values, reply, idempotencyKey)` returns what to
 * announce: nothing, a text, or `{ text, warnings, body, go }`. If it fails, the dialog stays and says why.
 *
 * With `preview`, `run(values)` is a dry run and `show(reply)` describes it. Nothing is done unless a last dry
 * run has the same `gist(reply)` as the one that was shown.
 */
export function ask({ title, values = {}, body, preview: dryRun, confirm, danger, wide, act }) {
  if (openDialog()) return;
  const dialog = overlay("dialog", wide ? "card wide" : "card");
  const preview = dryRun && new Preview(() => dryRun.run(values), draw);
  const form = new Form(values, () => {
    preview?.edited();
    failure = null;
    draw();
  });
  const isSame = (shown, reply) => String(dryRun.gist?.(shown)) === String(dryRun.gist?.(reply));
  const isReady = () => act && !busy && (!preview || (preview.fresh && preview.reply));
  let [busy, failure] = [false, null];

  async function onsubmit(event) {
    event.preventDefault();
    if (!isReady()) return;
    [busy, failure] = [true, null];
    draw();
    try {
      const outcome = await (preview
        ? preview.confirm(isSame, (...given) => act(values, ...given))
        : act(values));
      if (outcome) announce(dialog, outcome);
      else if (!preview) dialog.close();
    } catch (problem) {
      failure = problem;
      if (problem.changed) preview.check();
      if (!dialog.open) toastFailure(`${title.replace(/\?$/, "")}: ${sentence(problem)}`);
    }
    busy = false;
    draw();
    dialog.querySelector(".notice")?.scrollIntoView({ block: "nearest" });
    refresh();
  }

  function draw() {
    const problem = failure ?? preview?.problem;
    form.errors = problem?.errors ?? [];
    const content = [
      h("h2", title),
      body?.(form),
      preview?.changed && changedNotice(),
      preview?.reply &&
        h("div.stack.answer", { "aria-busy": String(!preview.fresh) }, dryRun.show(preview.reply)),
      preview && !preview.fresh && !preview.reply && h("p.muted", { key: "checking" }, "Checking…"),
      problem && problemNotice(problem),
      h(
        "div.pager",
        button(act ? "Back" : "Close", () => dialog.close()),
        preview?.problem && !preview.problem.errors && button("Check again", () => preview.check()),
        act && confirmButton(confirm, { class: danger ? "danger" : "primary", disabled: !isReady() }),
      ),
    ];
    render(dialog, h("form.stack", { onsubmit, novalidate: true }, content));
  }

  Object.assign(dialog, { ariaLabel: title, onclose: () => dialog.remove() });
  draw();
  dialog.showModal();
  preview?.check();
}

/** What must be read, such as a warning or a secret, waits in a dialog of its own. */
function announce(dialog, outcome) {
  const { text, warnings = [], body, go } = outcome.text ? outcome : { text: outcome };
  if (go && dialog.open) location.hash = go;
  dialog.close();
  if (!body && !warnings.length) return toast(text);
  const tell = () => {
    if (openDialog()) openDialog().addEventListener("close", tell, { once: true });
    else ask({ title: text, body: () => [body, warningsNotice(warnings)] });
  };
  return tell();
}

/** A dialog that only confirms. */
export function askToConfirm(title, text, confirm, act) {
  ask({ title, body: () => h("p.muted", text), confirm, danger: true, act });
}
