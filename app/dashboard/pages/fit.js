// "Will it fit?": dry-runs a request or a workflow file as it is typed, and then books exactly that.

import { currentAddress, href, replaceQuery } from "../core/address.js";
import { getAll, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { mayBookFor, session } from "../core/session.js";
import { stage } from "../core/stage.js";
import { button, segments } from "../parts/controls.js";
import { ask, toast } from "../parts/dialog.js";
import { noNodes } from "../parts/first-steps.js";
import { dagAnswer, refused, reservationAnswer } from "../parts/fit-answer.js";
import {
  DEFAULTS,
  guessFormat,
  reservationCall,
  requestFields,
  valueOf,
  workflowCall,
  workflowFields,
} from "../parts/fit-forms.js";
import { empty, heading } from "../parts/layout.js";
import { poolsInUse } from "../parts/pools.js";

const TYPING_PAUSE_MS = 350;
const MODES = [
  ["", "A request"],
  ["workflow", "A workflow file"],
];

export function fitPage() {
  const { query } = currentAddress();
  // A link that this form wrote names its pool, and has no duration only if that was emptied.
  const values = {
    mode: "",
    ...DEFAULTS,
    ...(query.pool && { duration: "" }),
    tenant: session.tenants.find(mayBookFor),
    ...query,
  };
  let file = null;
  let trial = null; // the latest dry run: its `call`, and its `reply` or `problem`
  let opened = false;
  let edits = 0;
  let booking = false;
  let typing = null;

  async function load() {
    const [pools, tenants] = await Promise.all([poolsInUse(), getAll("tenants")]);
    values.pool ??= pools[0]?.name;
    if (!opened && pools.length) check();
    opened = pools.length > 0;
    return { pools, tenants };
  }

  async function check() {
    clearTimeout(typing);
    const tried = { edits, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    try {
      tried.call = values.mode ? workflowCall(values, file) : reservationCall(values);
      tried.reply = tried.call && (await post(tried.call, { dry_run: true }));
    } catch (problem) {
      tried.problem = problem;
    }
    if (tried.edits !== edits) return;
    trial = tried;
    stage.redraw();
  }

  function change(changes) {
    Object.assign(values, changes);
    replaceQuery(values);
    edits += 1;
    clearTimeout(typing);
    typing = setTimeout(check, TYPING_PAUSE_MS);
    stage.redraw();
  }

  async function take(chosen) {
    if (!chosen) return;
    const content = await chosen.arrayBuffer();
    file = { name: chosen.name, content, text: new TextDecoder().decode(content) };
    change({ mode: "workflow", format: guessFormat(file.text) });
  }

  /** The key makes a second click, after a lost answer, return the same booking. */
  async function commit({ call, key }) {
    const booked = await post(call, {}, { "Idempotency-Key": key });
    location.hash = href(booked.tasks ? "dags" : "reservations", booked.id);
    return booked.state === "queued" ? "Queued." : "Booked.";
  }

  async function book() {
    const tried = trial;
    if (tried.call.json?.when_full === "preempt") {
      const body = h(
        "p.muted",
        "If there is no other room, preemptible reservations are evicted to make it.",
      );
      ask({
        title: "Book it, and evict if need be?",
        body,
        confirm: "Book it",
        danger: true,
        act: () => commit(tried),
      });
      return;
    }
    booking = true;
    stage.redraw();
    await commit(tried).then(toast, (problem) =>
      problem.status < 500 ? (tried.problem = problem) : toast(problem.message),
    );
    booking = false;
    stage.redraw();
  }

  function answer() {
    if (trial?.problem) {
      const later = trial.problem.earliest_start && !values.mode && values.when_full !== "later";
      return refused(
        trial.problem,
        later && button("Try the earliest start", () => change({ when_full: "later" })),
      );
    }
    if (!trial?.reply) {
      return empty(
        values.mode ? "Choose a workflow file" : "Say what each member needs",
        "The answer appears here. Nothing is booked until you say so.",
      );
    }
    const action = h(
      "button.button.primary",
      { onclick: book, disabled: booking || trial.edits !== edits },
      "Book it",
    );
    return (trial.reply.tasks ? dagAnswer : reservationAnswer)(trial.reply, action);
  }

  const form = {
    oninput: ({ target }) =>
      target.type === "file" ? take(target.files[0]) : change({ [target.name]: valueOf(target) }),
    onsubmit(event) {
      event.preventDefault();
      check();
    },
  };
  const dropping = {
    ondragover: (event) => event.preventDefault(),
    ondrop(event) {
      event.preventDefault();
      take(event.dataTransfer.files[0]);
    },
  };

  function view(cluster) {
    const top = heading("Will it fit?", {
      below: "A dry run against everything that is booked, by the same rules as a real request.",
    });
    if (!cluster.pools.length) return [top, noNodes()];
    const fields = values.mode ? workflowFields(values, cluster, file) : requestFields(values, cluster);
    const modes = segments("What to try", MODES, values.mode, (mode) => change({ mode }));
    const panel = h(
      "form.card",
      form,
      modes,
      h("div.stack", { key: values.mode }, fields),
      h("button.button", "Check again"),
    );
    return [top, h("div.bench", dropping, panel, h("div.stack", answer()))];
  }

  return { title: "Will it fit?", load, view };
}

const post = ({ route, query, json, body }, more, headers) =>
  send("POST", route, { query: { ...query, ...more }, json, body, headers });
