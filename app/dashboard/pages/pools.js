// Each pool's policy.

import { addPool, deletePool, editPool, ORDERS, STRATEGIES } from "../actions/pools.js";
import { href } from "../core/address.js";
import { amounts, byName, count } from "../core/amounts.js";
import { getAll } from "../core/api.js";
import { h } from "../core/dom.js";
import { isAdmin, seesAllPools } from "../core/session.js";
import { inSeconds } from "../core/times.js";
import { mappingText } from "../core/typed.js";
import { button } from "../parts/controls.js";
import { card, facts, heading } from "../parts/layout.js";
import { onPage, pager } from "../parts/lists.js";

export const poolsPage = () => ({ title: "Pools", load: () => getAll("pools"), view });

function view(pools) {
  pools.sort((a, b) => byName(a.name, b.name));
  return [
    heading("Pools", {
      below: "A pool is a set of nodes with one policy.",
      actions: isAdmin() && seesAllPools() && button("Add a pool", addPool),
    }),
    h("div.grid", onPage(pools).map(poolCard)),
    pager(pools.length, "pool"),
  ];
}

function poolCard(pool) {
  const { name, queue } = pool;
  const aside = isAdmin() && [
    button("Edit policy", () => editPool(pool), "quiet", `Edit policy of ${name}`),
    name !== "default" && !pool.nodes && button("Delete", () => deletePool(pool), "quiet", `Delete ${name}`),
  ];
  return card(
    name,
    { key: name, aside },
    facts([
      ["Nodes", h("a", { href: href("nodes", null, { pool: name }) }, count(pool.nodes, "node"))],
      ["Capacity", amounts(pool.capacity)],
      ["Placement", new Map(STRATEGIES).get(pool.strategy)],
      [
        "Queue",
        [
          new Map(ORDERS).get(queue.order),
          queue.patience && `, with ${inSeconds(queue.patience)} of patience`,
        ],
      ],
      [
        "Fair share",
        queue.half_life ? `Past use halves in ${inSeconds(queue.half_life)}` : "By what is held now",
      ],
      ["Charged by", mappingText(queue.weights) || "The dominant resource"],
      ["Default duration", inSeconds(pool.default_duration)],
      ["Longest duration", inSeconds(pool.max_duration) ?? "No limit"],
      [
        "Eviction",
        pool.auto_preempt ? "Whenever firm work needs the room" : "When asked for, and of borrowed room",
      ],
      ["Longest grace", inSeconds(pool.max_grace)],
      ["Rounds up to", amounts(pool.quantum)],
      ["Shared", amounts(pool.shared)],
    ]),
  );
}
