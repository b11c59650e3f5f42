// What each tenant uses, against its quotas.

import { editQuota } from "../actions/quotas.js";
import { href } from "../core/address.js";
import { amount, number, resourceName, resourcesOf } from "../core/amounts.js";
import { getAll } from "../core/api.js";
import { h } from "../core/dom.js";
import { isAdmin } from "../core/session.js";
import { adjust } from "../core/stage.js";
import { resourceHue } from "../core/theme.js";
import { searchFilter } from "../parts/controls.js";
import { noMatches, onlyDefaultTenant } from "../parts/first-steps.js";
import { card, heading } from "../parts/layout.js";
import { badge, bar, tenantMark } from "../parts/marks.js";
import { paged } from "../parts/paged.js";

export const tenantsPage = () => ({ title: "Tenants", load, view });

async function load() {
  const [tenants, pools] = await Promise.all([getAll("tenants"), getAll("pools")]);
  return { tenants, pools };
}

function view({ tenants, pools }, { search = "" }) {
  const found = tenants.filter(({ name }) => name.toLowerCase().includes(search.trim().toLowerCase()));
  found.sort((a, b) => (a.name === "default") - (b.name === "default"));
  const grid = (some) =>
    h(
      "div.grid",
      some.map((tenant) => tenantCard(tenant, pools)),
    );
  return [
    heading("Tenants", {
      below: "What each is granted now, against its quota.",
      actions: isAdmin() && searchFilter("search", "Tenant", adjust),
    }),
    found.length ? paged(found, grid) : noMatches(),
    isAdmin() && tenants.length === 1 && onlyDefaultTenant(),
  ];
}

function tenantCard(tenant, pools) {
  const terms = [
    `Weight ${number(tenant.weight)}`,
    tenant.max_priority === null ? "any priority" : `priority up to ${tenant.max_priority}`,
    tenant.may_borrow ? "may borrow" : "may not borrow",
  ];
  const aside = h("a", { href: href("reservations", null, { tenant: tenant.name }) }, "Reservations");
  const relevant = pools.filter(({ name, nodes }) => nodes > 0 || Object.hasOwn(tenant.quotas, name));
  return card(
    tenantMark(tenant.name),
    { key: tenant.name, aside },
    h("small", terms.join(" · ")),
    relevant.map((pool) => poolUse(tenant, pool)),
  );
}

function poolUse(tenant, pool) {
  const [limits, used] = [tenant.quotas[pool.name] ?? {}, tenant.in_use[pool.name] ?? {}];
  const resources = resourcesOf({ ...used, ...limits }).filter(
    (resource) => resource in limits || resource !== "gpu_memory",
  );
  const label = `Edit the quota of ${tenant.name} in ${pool.name}`;
  const edit =
    isAdmin() &&
    tenant.name !== "default" &&
    h("button.button.quiet", { "aria-label": label, onclick: () => editQuota(tenant, pool) }, "Edit quota");
  const line = (resource) =>
    quotaLine(resource, used[resource] ?? 0, limits[resource], pool.capacity[resource]);
  return h(
    "div.quota",
    { key: pool.name },
    h("div.spread", h("h3", pool.name), edit),
    resources.length ? resources.map(line) : h("small", "No quota, and nothing in use."),
  );
}

/** Without a limit, the bar is the tenant's share of the pool. */
function quotaLine(resource, used, limit, capacity) {
  const limited = limit !== undefined;
  const share = used && used / (limit ?? capacity ?? used);
  return h(
    "div.meter",
    h("span.name", resourceName(resource), " ", limited && used > limit && badge("over quota", "warn")),
    h(
      "span.figures-of",
      amount(resource, used),
      h("span.muted", limited ? ` of ${amount(resource, limit)}` : " · no limit"),
    ),
    bar(Math.min(share, 1), limited ? (used > limit ? "warn" : resourceHue(resource)) : "idle"),
  );
}
