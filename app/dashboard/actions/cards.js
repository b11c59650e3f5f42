// Taking a GPU card out of service, and putting it back.

import { path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { trimmed } from "../core/typed.js";
import { ask } from "../parts/dialog.js";
import { displacedList, loadDisplaced } from "./nodes.js";

export function setCardUsable(node, index, usable) {
  function update({ reason }, dry_run) {
    const gpus = node.gpu_free.map((_, other) =>
      other === index ? { usable, reason: trimmed(reason) } : {},
    );
    return send("PATCH", path`nodes/${node.name}`, { json: { gpus }, query: { dry_run } });
  }
  const which = `GPU ${index} of ${node.name}`;
  ask({
    title: usable ? `Put ${which} back?` : `Take ${which} out of service?`,
    body: (form) =>
      !usable && [
        h("p.muted", "It takes nothing new. What is running on it stays."),
        form.text("reason", "Reason"),
      ],
    preview: {
      async run(values) {
        const changes = await update(values, true);
        return { changes, displaced: await loadDisplaced(changes) };
      },
      show: ({ changes, displaced }) => displacedList(changes, displaced),
      gist: ({ changes }) => [changes.moved, "without room", changes.degraded],
    },
    confirm: usable ? "Put back" : "Take out",
    danger: !usable,
    async act(values) {
      await update(values);
      return `${which} is ${usable ? "in" : "out of"} service.`;
    },
  });
}
