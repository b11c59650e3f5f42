// Book two cores, read a refusal, and release. After `make clients`: node build/clients/typescript/reserve.js

import { randomUUID } from "node:crypto";
import createClient from "openapi-fetch";
import type { paths } from "./berth.js";

const { BERTH_URL = "http://127.0.0.1:8000", BERTH_TOKEN } = process.env;
const berth = createClient<paths>({
  baseUrl: BERTH_URL,
  headers: BERTH_TOKEN ? { Authorization: `Bearer ${BERTH_TOKEN}` } : {},
});

const { data: booked, error } = await berth.POST("/v1/reservations", {
  params: { header: { "Idempotency-Key": randomUUID() } },
  body: { resources: { cpu: 2, memory: "4Gi" }, duration: "10m" },
});
if (!booked?.id) throw new Error(error?.detail);
console.log(`booked on ${booked.placements[0].node}`);

const { error: refusal } = await berth.POST("/v1/reservations", {
  params: { query: { dry_run: true } },
  body: { resources: { cpu: 100_000 } },
});
console.log(`100,000 cores: ${refusal?.code}`);

const { data: released } = await berth.DELETE("/v1/reservations/{id}", { params: { path: { id: booked.id } } });
console.log(released?.state);
