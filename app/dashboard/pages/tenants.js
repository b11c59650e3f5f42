// The tree of tenants, and what each uses against its quotas and budgets.

import { addTenant, deleteTenant, editLimits, editTenant } from "../actions/tenants.js";
import { href } from "../core/address.js";
import { amount, amounts, byName, hours, number, resourceName, resourcesOf } from "../core/amounts.js";
import { getAll } from "../core/api.js";
import { h } from "../core/dom.js";
import { adjust } from "../core/loader.js";
import { isAdmin } from "../core/session.js";
import { resourceHue } from "../core/theme.js";
import { button, matches, searchFilter } from "../parts/controls.js";
import { noMatches } from "../parts/first-steps.js";
import { card, heading } from "../parts/layout.js";
import { onPage, pager } from "../parts/lists.js";
import { badge, bar, tenantMark } from "../parts/marks.js";
import { warningsNotice } from "../parts/refusal.js";

const KINDS_OF_LIMIT = ["quotas", "user_quotas", "budgets", "budget_left"];
const inPool = (byPool, { name }) => (Object.hasOwn(byPool, name) ? byPool[name] : {});

export const tenantsPage = () => ({ title: "Tenants", load, view });

async function load() {
  const [tenants, pools] = await Promise.all([getAll("tenants"), getAll("pools")]);
  return { tenants, pools };
}

/** Each tenant with its `depth`, followed by all beneath it. One whose parent is not to be seen is at the top. */
function inTreeOrder(tenants) {
  const known = new Set(tenants.map(({ name }) => name));
  const sorted = tenants.toSorted(
    (a, b) => (a.name === "default") - (b.name === "default") || byName(a.name, b.name),
  );
  const children = Map.groupBy(sorted, ({ parent }) => (known.has(parent) ? parent : null));
  const beneath = (parent, depth) =>
    (children.get(parent) ?? []).flatMap((tenant) => [
      { tenant, depth, isParent: children.has(tenant.name) },
      ...beneath(tenant.name, depth + 1),
    ]);
  return beneath(null, 0);
}

function view(cluster, { search }) {
  const found = inTreeOrder(cluster.tenants).filter(({ tenant }) =>
    matches(search, tenant.name, tenant.parent),
  );
  const actions = isAdmin() && [
    searchFilter("search", "Tenant", adjust),
    button("Add a tenant", () => addTenant(cluster.tenants)),
  ];
  const branch = (entry) =>
    h(
      "div.branch",
      { key: entry.tenant.name, class: entry.depth > 0 && "beneath", style: { "--depth": entry.depth } },
      tenantCard(entry, cluster),
    );
  return [
    heading("Tenants", {
      below: "What each is granted now, with all beneath it, against its limits.",
      actions,
    }),
    found.length ? [onPage(found).map(branch), pager(found.length, "tenant")] : noMatches(),
  ];
}

function tenantCard({ tenant, isParent }, { tenants, pools }) {
  const { name } = tenant;
  const terms = [
    tenant.parent && `Under ${tenant.parent}`,
    `Weight ${number(tenant.weight)}`,
    tenant.max_priority === null ? "any priority" : `priority up to ${tenant.max_priority}`,
    tenant.may_borrow ? "may borrow" : "may not borrow",
    ...Object.entries(tenant.oidc_groups).map(([group, role]) => `group ${group} signs on as ${role}`),
  ];
  const to = (section, text) => h("a", { href: href(section, null, { tenant: name }) }, text);
  const aside = [
    to("reservations", "Reservations"),
    to("usage", "Usage"),
    isAdmin() && [
      to("tokens", "Tokens"),
      button("Settings", () => editTenant(tenant, tenants), "quiet", `Settings of ${name}`),
      name !== "default" &&
        !isParent &&
        button("Delete", () => deleteTenant(tenant), "quiet", `Delete ${name}`),
    ],
  ];
  const matters = (pool) =>
    pool.nodes > 0 || KINDS_OF_LIMIT.some((kind) => Object.hasOwn(tenant[kind], pool.name));
  const relevant = pools.some(matters) ? pools.filter(matters) : pools;
  return card(
    tenantMark(name),
    { aside },
    h("small", terms.filter(Boolean).join(" · ")),
    warningsNotice(tenant.warnings),
    h(
      "div.limits",
      relevant.map((pool) => poolUse(tenant, pool)),
    ),
  );
}

function poolUse(tenant, pool) {
  const [limits, perUser, budgets, left, used, borrowed] = [...KINDS_OF_LIMIT, "in_use", "borrowed"].map(
    (kind) => inPool(tenant[kind], pool),
  );
  const limited = resourcesOf(limits);
  const unlimited = Object.entries(used).filter(
    ([resource]) => !limited.includes(resource) && resource !== "gpu_memory",
  );
  const edit =
    isAdmin() &&
    tenant.name !== "default" &&
    button(
      "Edit limits",
      () => editLimits(tenant, pool),
      "quiet",
      `Edit the quota of ${tenant.name} in ${pool.name}`,
    );
  const lines = [
    ...limited.map((resource) =>
      quotaLine(resource, used[resource] ?? 0, borrowed[resource] ?? 0, limits[resource]),
    ),
    ...resourcesOf(left).map((resource) =>
      budgetLine(resource, left[resource], budgets[resource], tenant.budget_period),
    ),
    unlimited.length > 0 && h("small", `With no quota of its own: ${amounts(Object.fromEntries(unlimited))}`),
    resourcesOf(perUser).length > 0 && h("small", `Each user: at most ${amounts(perUser)}`),
  ].filter(Boolean);
  return h(
    "div.quota",
    { key: pool.name },
    h("div.spread", h("h3", pool.name), edit),
    lines.length ? lines : h("small", "No limit, and nothing in use."),
  );
}

/** What is borrowed counts against no quota. */
function quotaLine(resource, used, borrowed, limit) {
  const counted = Math.round((used - borrowed) * 1e6) / 1e6;
  return h(
    "div.meter",
    h("span.name", resourceName(resource), " ", counted > limit && badge("over quota", "warn")),
    borrowed > 0 && badge(`${amount(resource, borrowed)} borrowed`, "info"),
    h("span.figures-of", amount(resource, counted), h("span.muted", ` of ${amount(resource, limit)}`)),
    bar(Math.min(counted && counted / limit, 1), counted > limit ? "warn" : resourceHue(resource)),
  );
}

/** With no `budget` of its own, what is left is an ancestor's. */
function budgetLine(resource, left, budget, period) {
  const whole =
    budget === undefined ? " left above it" : ` left of ${hours(resource, budget)} this ${period}`;
  return h(
    "div.meter",
    h("span.name", `${resourceName(resource)} budget`, " ", left <= 0 && badge("spent", "warn")),
    h("span.figures-of", hours(resource, left), h("span.muted", whole)),
    budget !== undefined && bar(budget ? 1 - left / budget : 1, "other"),
  );
}
