// The pools that have something to show.

import { getAll } from "../core/api.js";

/** Pools with GPUs come first, as those are what people wait for. */
export async function poolsInUse() {
  const pools = (await getAll("pools")).filter(({ nodes }) => nodes > 0);
  return pools.sort((a, b) => (b.capacity.gpu ?? 0) - (a.capacity.gpu ?? 0) || b.nodes - a.nodes);
}
