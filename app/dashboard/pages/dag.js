// One DAG: its graph, its schedule, and each task as it now stands.

import { cancelButton } from "../actions/bookings.js";
import { CRITICAL_HUE } from "../charts/tasks.js";
import { amounts, count, number } from "../core/amounts.js";
import { get, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { adjust } from "../core/stage.js";
import { duration, instant, relative, SECOND } from "../core/times.js";
import { button, choiceFilter, searchFilter } from "../parts/controls.js";
import { noMatches } from "../parts/first-steps.js";
import { card, facts, figures, heading, table } from "../parts/layout.js";
import {
  badge,
  link,
  nameOf,
  nodeLinks,
  stateBadges,
  tenantMark,
  waitingFor,
  when,
  whenInCell,
} from "../parts/marks.js";
import { paged } from "../parts/paged.js";
import { byStart, ganttCard, graphCard, planFigures, progress, tally, TASK_STATES } from "../parts/plan.js";

const NEEDS_SHOWN = 8;
const select = (task) => adjust({ task });
const taskButton = (id) => h("button.plain", { onclick: () => select(id) }, id);

export function dagPage(id) {
  async function load() {
    const dag = await get(path`dags/${id}`);
    return { title: nameOf(dag), dag };
  }
  return { title: "DAG", load, view };
}

function view({ title, dag }, query) {
  const selection = { selected: query.task, onselect: select };
  const selected = dag.tasks.find(({ id }) => id === query.task);
  const { done, total } = tally(dag.counts);
  return [
    heading(title, {
      above: link("dags", null, "DAGs"),
      beside: stateBadges(dag),
      below: [tenantMark(dag.tenant), ` · ${[dag.user, dag.pool, dag.reason].filter(Boolean).join(" · ")}`],
      actions: cancelButton(dag),
    }),
    figures([
      ["Tasks done", `${number(done)} of ${number(total)}`, progress(dag.counts)],
      ...planFigures(dag),
      dag.deadline && ["Deadline", relative(dag.deadline), instant(dag.deadline)],
    ]),
    graphCard(dag, selection),
    ganttCard(dag, selection),
    taskList(dag, query),
    selected && h("aside.drawer", taskCard(selected, dag.critical_path.includes(selected.id))),
  ];
}

function taskList({ tasks }, { search = "", state }) {
  const found = byStart(tasks).filter(
    (task) => (!state || task.state === state) && task.id.toLowerCase().includes(search.toLowerCase()),
  );
  const rows = (some) =>
    table(some, ({ id }) => id, {
      Task: ({ id }) => taskButton(id),
      State: stateBadges,
      Asks: (task) => (task.count > 1 ? `${number(task.count)} × ` : "") + amounts(task.resources),
      Where: ({ placements }) => nodeLinks(placements),
      Start: ({ start }) => whenInCell(start),
      Duration: (task) => duration(task.duration * SECOND),
    });
  const filters = [
    choiceFilter("state", "State", [["", "Any state"], ...TASK_STATES], { apply: adjust }),
    searchFilter("search", "Task", adjust),
  ];
  return h(
    "section.card.flush",
    { key: "tasks" },
    h("header", h("h2", count(found.length, "task")), h("div.row", filters)),
    found.length ? paged(found, rows) : noMatches(),
  );
}

function taskCard(task, critical) {
  const more =
    task.needs.length > NEEDS_SHOWN && h("span.muted", `+${number(task.needs.length - NEEDS_SHOWN)}`);
  return card(
    task.id,
    { aside: button("Close", () => select(null), "quiet") },
    h("div.badges", stateBadges(task), critical && badge("critical path", CRITICAL_HUE)),
    facts([
      ["Asks", amounts(task.resources)],
      ["Where", task.placements.length > 0 && nodeLinks(task.placements, NEEDS_SHOWN)],
      ["Waits for", waitingFor(task.waiting_for)],
      ["Start", when(task.start)],
      ["End", when(task.end)],
      ["Attempt", `${number(task.attempt + 1)} of at most ${number(task.max_retries + 1)}`],
      [
        "Needs",
        task.needs.length > 0 && h("span.chips", task.needs.slice(0, NEEDS_SHOWN).map(taskButton), more),
      ],
      ["Reason", task.reason],
    ]),
  );
}
