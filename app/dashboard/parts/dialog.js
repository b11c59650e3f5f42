// Asking before an action, and saying how it went. One dialog is open at a time, and only on its own page.

import { get, newKey, submitting } from "../core/api.js";
import { h, overlay, render } from "../core/dom.js";
import { rememberFocus } from "../core/focus.js";
import { loader, refresh } from "../core/loader.js";
import { Preview } from "../core/preview.js";
import { button, confirmButton } from "./controls.js";
import { Form } from "./form.js";
import { changedNotice, problemNotice, sentence, warningsNotice } from "./refusal.js";
import { toast, toastFailure } from "./toasts.js";

const openDialog = () => document.querySelector("dialog[open]");

/**
 * `body(form)` describes the fields, which change `values`. If the action fails, the dialog stays and says why.
 *
 * An action is either `act(values, idempotencyKey)` or, where the server can try it, a `preview`. That has
 * `submit` and `explain` as a `Preview` takes them, `show(reply, details)` to describe the dry run, and
 * `done(reply)`. `act` and `done` return what to announce: nothing, a text, or `{ text, warnings, body, go }`.
 */
export function ask(question) {
  if (openDialog()) return;
  const { title, values = {}, body, preview: change, confirm, danger, wide, act } = question;
  const dialog = overlay("dialog", wide ? "card wide" : "card");
  const preview = change && new Preview({ ...change, redraw: draw, isShown: () => dialog.open });
  const form = new Form(values, () => {
    preview?.edited();
    [failure, key] = [null, newKey()];
    draw();
  });
  const isReady = () => confirm && !busy && (!preview || (preview.fresh && preview.reply));
  let [busy, failure, key] = [false, null, newKey()];

  async function perform() {
    // In an outage a read fails cleanly, where a change would leave it open whether it was made.
    if (loader.connection === "disconnected") await get("whoami");
    if (!preview) return announce(dialog, await act(values, key));
    const reply = await preview.confirm();
    return reply && announce(dialog, change.done(reply));
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (!isReady()) return;
    [busy, failure, dialog.reopen] = [true, null, null];
    draw();
    try {
      await perform();
    } catch (problem) {
      failure = problem;
      if (!dialog.open) toastFailure(`${title.replace(/\?$/, "")}: ${sentence(problem)}`);
    }
    [busy, dialog.reopen] = [false, reopen];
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
        h(
          "div.stack.answer",
          { "aria-busy": String(!preview.fresh) },
          change.show(preview.reply, preview.details),
        ),
      preview && !preview.fresh && !preview.reply && h("p.muted", { key: "checking" }, "Checking…"),
      problem && problemNotice(problem, form),
      h(
        "div.pager",
        button(confirm ? "Back" : "Close", () => dialog.close()),
        preview?.problem && !preview.problem.errors && button("Check again", () => preview.check()),
        confirm && confirmButton(confirm, { class: danger ? "danger" : "primary", disabled: !isReady() }),
      ),
    ];
    render(dialog, h("form.stack", { onsubmit, novalidate: true }, content));
  }

  const reopen = preview && (() => ask({ ...question, values }));
  const restoreFocus = rememberFocus();
  function onclose() {
    dialog.remove();
    restoreFocus();
  }
  Object.assign(dialog, { ariaLabel: title, onclose, reopen });
  draw();
  dialog.showModal();
  preview?.check();
}

/** What must be read, such as a warning or a secret, waits in a dialog of its own. */
function announce(dialog, outcome) {
  const { text, warnings = [], body, go } = outcome?.text ? outcome : { text: outcome };
  if (go && dialog.open) location.hash = go;
  dialog.close();
  if (!body && !warnings.length) return text && toast(text);
  const tell = () => {
    if (openDialog()) openDialog().addEventListener("close", tell, { once: true });
    else ask({ title: text, body: () => [body, warningsNotice(warnings)] });
  };
  return tell();
}

/** A dialog for the DELETE of a route. `show` and `done` are as in a `preview`. */
export function askToEnd(route, { title, note, confirm, show = () => null, done }) {
  const preview = { submit: submitting("DELETE", route), show, done };
  ask({ title, body: () => h("p.muted", note), preview, confirm, danger: true });
}
