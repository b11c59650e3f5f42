// Asking before an action, and saying how it went.

import { h, overlay, render } from "../core/dom.js";
import { refresh } from "../core/stage.js";
import { button } from "./controls.js";
import { problemNotice } from "./refusal.js";

const TOAST_MS = 5_000;
const toasts = overlay("div", "toasts");
toasts.role = "status";

/** `act` gets the form's values and returns what to announce. If it fails, the dialog stays and says why. */
export function ask({ title, body, confirm, danger, act }) {
  const dialog = overlay("dialog", "card");
  dialog.ariaLabel = title;
  dialog.onclose = () => dialog.remove();

  async function onsubmit(event) {
    event.preventDefault();
    const values = new FormData(event.target);
    draw({ busy: true });
    try {
      toast(await act(values));
      dialog.close();
      refresh();
    } catch (problem) {
      draw({ problem });
    }
  }

  function draw({ busy, problem }) {
    const buttons = [
      button(act ? "Back" : "Close", () => dialog.close()),
      act && h("button.button", { class: danger ? "danger" : "primary", disabled: busy }, confirm),
    ];
    render(
      dialog,
      h(
        "form.stack",
        { onsubmit },
        h("h2", title),
        body,
        problem && problemNotice(problem),
        h("div.pager", buttons),
      ),
    );
  }

  draw({});
  dialog.showModal();
}

export function toast(text) {
  const line = toasts.appendChild(Object.assign(document.createElement("p"), { textContent: text }));
  setTimeout(() => line.remove(), TOAST_MS);
}
