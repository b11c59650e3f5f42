// Editing a tenant's quota in one pool.

import { amount, quantity, resourceName, resourcesOf } from "../core/amounts.js";
import { get, path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { field } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";

export function editQuota(tenant, pool) {
  const limits = tenant.quotas[pool.name] ?? {};
  const input = (resource) =>
    field(
      resourceName(resource),
      h("input", {
        name: resource,
        placeholder: "No limit",
        value: resource in limits ? quantity(resource, limits[resource]) : "",
      }),
      `The pool has ${amount(resource, pool.capacity[resource] ?? 0)}`,
    );
  ask({
    title: `Quota of ${tenant.name} in ${pool.name}`,
    body: [
      h(
        "p.muted",
        "The most that it may be granted at any instant. Zero forbids. What it already holds stays.",
      ),
      h("div.fields", resourcesOf({ cpu: 0, memory: 0, ...pool.capacity, ...limits }).map(input)),
    ],
    confirm: "Save",
    async act(values) {
      const route = path`tenants/${tenant.name}`;
      const json = await get(route); // a PUT replaces it all, so start from what it is now
      const given = [...values]
        .filter(([, text]) => text.trim())
        .map(([resource, text]) => [resource, text.trim()]);
      if (given.length) json.quotas[pool.name] = Object.fromEntries(given);
      else delete json.quotas[pool.name];
      await send("PUT", route, { json });
      return `Saved the quota of ${tenant.name} in ${pool.name}.`;
    },
  });
}
