// Importing nodes from a file, after a preview of what it changes.

import { count } from "../core/amounts.js";
import { path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { names } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { dropTarget, filePicker, row } from "../parts/form.js";
import { facts } from "../parts/layout.js";
import { warningsNotice } from "../parts/refusal.js";
import { displacedList, loadDisplaced } from "./nodes.js";

const NODES_NAMED = 8;
const FORMATS = [
  ["csv", "CSV"],
  ["slurm", "Slurm"],
  ["kubernetes", "Kubernetes"],
];
const TELLTALES = [
  ["kubernetes", /\bkind"?: *"?(Node)?(List)?\b/],
  ["slurm", /^\s*NodeName\s*=|"real_memory"/im],
];
const MISSING = [
  ["keep", "Keep them"],
  ["drain", "Drain them"],
];
const withFile = (file) => ({
  file,
  format: TELLTALES.find(([, sign]) => sign.test(file.text))?.[0] ?? "csv",
});

function submit({ file, format, pool, prefix, missing }, dry_run) {
  return send("POST", path`nodes/from/${format}`, {
    query: { pool, prefix, missing, dry_run },
    body: file.content,
  });
}

function listed(nodes) {
  const more = nodes.length > NODES_NAMED ? ", …" : "";
  return (
    nodes.length > 0 && `${count(nodes.length, "node")}: ${nodes.slice(0, NODES_NAMED).join(", ")}${more}`
  );
}

export function importNodes(pools, pool, file) {
  function body(form) {
    const take = (chosen) => form.set(withFile(chosen));
    return [
      h(
        "div",
        dropTarget(take),
        filePicker("Drop a CSV, slurm.conf or kubectl's node list here", form.values.file, take),
      ),
      row(form.choice("format", "Format", FORMATS), form.choice("pool", "Pool", names(pools))),
      row(
        form.text("prefix", "Prefix", { hint: "Put before every name" }),
        form.choice("missing", "Nodes that the file lacks", MISSING),
      ),
    ];
  }
  ask({
    title: "Import an inventory",
    values: { format: "csv", pool: pool || "default", missing: "keep", ...(file && withFile(file)) },
    body,
    preview: {
      async run(values) {
        const changes = values.file && (await submit(values, true));
        return changes && { changes, displaced: await loadDisplaced(changes) };
      },
      show: ({ changes, displaced }) => [
        facts([
          ["New", listed(changes.created)],
          ["Changed", listed(changes.updated)],
          ["Unchanged", listed(changes.unchanged)],
          ["Not in the file", listed(changes.missing)],
        ]),
        displacedList(changes, displaced),
        warningsNotice(changes.warnings),
      ],
      gist: ({ changes }) => JSON.stringify(changes),
    },
    confirm: "Import",
    wide: true,
    async act(values) {
      const { created, updated } = await submit(values);
      return `Imported: ${count(created.length, "new node")}, ${count(updated.length, "changed node")}.`;
    },
  });
}
