// "Will it fit?": dry-runs a request or a workflow file as it is typed, and then books exactly that.

import { replaceQuery } from "../core/address.js";
import { getAll } from "../core/api.js";
import { h } from "../core/dom.js";
import { loader, refresh } from "../core/loader.js";
import { Preview } from "../core/preview.js";
import { mayBookFor, session } from "../core/session.js";
import { refused } from "../fit/answers.js";
import { answerTo, book, isSameAnswer, isSamePlace, tryCall } from "../fit/booking.js";
import { DEFAULTS, requestCall, valuesOf, workflowCall } from "../fit/calls.js";
import { requestFields, workflowFields } from "../fit/fields.js";
import { button, confirmButton, segments } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { noNodes } from "../parts/first-steps.js";
import { dropTarget, Form } from "../parts/form.js";
import { empty, heading } from "../parts/layout.js";
import { poolsInUse } from "../parts/pools.js";
import { changedNotice, conflictList, sentence } from "../parts/refusal.js";
import { toast, toastFailure } from "../parts/toasts.js";

const MODES = [
  ["", "A request"],
  ["workflow", "A workflow file"],
];

/** The series, and the other parents, that a tenant may book inside. */
async function openTo(tenant) {
  const load = (route) => getAll(route, { open_to: tenant }).catch(() => []); // the dry run tells of a wrong tenant
  const [series, parents] = await Promise.all(["series", "reservations"].map(load));
  return [...series, ...parents.filter((parent) => !parent.series)];
}

export function fitPage(query) {
  // A link that this form wrote names its pool, and has no duration only if that was emptied.
  const values = {
    mode: "",
    ...DEFAULTS,
    ...((query.pool || query.end) && { duration: "" }),
    tenant: session.tenants.find(mayBookFor),
    ...query,
  };
  const page = { title: "Will it fit?", load, view };
  const form = new Form(values, onchange);
  const preview = new Preview(dryRun, () => loader.redraw());
  let [file, opened, busy] = [null, false, false];

  async function load() {
    const [pools, tenants, parents] = await Promise.all([
      poolsInUse(),
      getAll("tenants"),
      openTo(values.tenant),
    ]);
    values.pool ??= pools[0]?.name;
    if (!opened && pools.length) preview.check();
    opened = pools.length > 0;
    return { pools, tenants, parents };
  }

  function dryRun() {
    const call = values.mode ? workflowCall(values, file) : requestCall(values);
    return call && tryCall(call);
  }

  function onchange({ end, duration, tenant, within }) {
    if (tenant) refresh();
    if (within) values.pool = loader.data.parents.find(({ id }) => id === within)?.pool ?? values.pool;
    if (end) values.duration = "";
    else if (duration) values.end = "";
    replaceQuery(values);
    preview.edited();
    loader.redraw();
  }

  function take(chosen) {
    file = chosen;
    onchange({});
    form.set({ mode: "workflow", ...valuesOf(file) });
  }

  async function commit() {
    // Other nodes are worth asking about once. On a busy pool they would be others at every try.
    const mindsNodes = !preview.changed;
    const isSame = (shown, trial) => isSameAnswer(shown, trial) && (!mindsNodes || isSamePlace(shown, trial));
    busy = true;
    loader.redraw();
    try {
      const booked = await preview.confirm(isSame, book);
      if (booked) toast(booked.text);
      if (booked && loader.page === page) location.hash = booked.address;
    } catch (problem) {
      const isElsewhere = loader.page !== page;
      if (isElsewhere || (!problem.unanswered && problem.status !== 409))
        toastFailure(`Booking: ${sentence(problem)}`);
      else if (!problem.unanswered) await preview.askAgain();
    }
    busy = false;
    loader.redraw();
  }

  function onbook() {
    const { evicts } = preview.reply.reply;
    if (!evicts?.length || preview.unanswered) return commit();
    const body = () => conflictList("These lose their room", evicts);
    return ask({ title: "Book it, and evict others?", body, confirm: "Book it", danger: true, act: commit });
  }

  function answer() {
    const { problem, reply: trial } = preview;
    if (problem) {
      const mayWait =
        problem.earliest_start && !values.mode && !values.repeat && values.when_full !== "later";
      return refused(
        problem,
        mayWait && button("Try the earliest start", () => form.set({ when_full: "later" })),
      );
    }
    if (!trial) {
      return empty(
        values.mode ? "Choose a workflow file" : "Say what each member needs",
        "The answer appears here. Nothing is booked until you say so.",
      );
    }
    const props = { type: "button", class: "primary", disabled: busy || !preview.fresh };
    return answerTo(trial, confirmButton("Book it", props, onbook));
  }

  function onsubmit(event) {
    event.preventDefault();
    preview.check();
  }

  function view(cluster) {
    const top = heading("Will it fit?", {
      below: "A dry run against everything that is booked, by the same rules as a real request.",
    });
    if (!cluster.pools.length) return [top, noNodes()];
    form.errors = preview.problem?.errors ?? [];
    const panel = h(
      "form.card",
      { onsubmit, novalidate: true },
      segments("What to try", MODES, values.mode, (mode) => form.set({ mode })),
      h(
        "div.stack",
        { key: values.mode },
        values.mode ? workflowFields(form, cluster, file, take) : requestFields(form, cluster),
      ),
      h("button.button", { disabled: preview.unanswered }, "Check again"),
    );
    const notices = [
      preview.changed && changedNotice(),
      preview.unanswered &&
        h(
          "p.notice",
          { role: "alert" },
          "No reply came, so it may have been booked. Book it again to find out: that cannot book it twice.",
        ),
    ];
    const [first, ...rest] = [answer()].flat();
    const answers = h("div.stack", h("div.outcome", notices, first), rest);
    return [top, h("div.bench", dropTarget(take), panel, answers)];
  }

  return page;
}
