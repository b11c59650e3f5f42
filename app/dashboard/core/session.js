// Who is signed in, what they may do, and the ledger's time.

import { get } from "./api.js";

export const session = { role: null, tenant: null, tenants: [], roles: {}, user: null, authenticated: false };
let clockOffsetMs = 0;

export async function identify() {
  const { now: ledgerTime, ...identity } = await get("whoami");
  Object.assign(session, identity);
  clockOffsetMs = Date.parse(ledgerTime) - Date.now();
}

/** The ledger's time, which the browser's clock may differ from. */
export const now = () => Date.now() + clockOffsetMs;
export const isAdmin = () => session.role === "admin";
export const mayBook = () => isAdmin() || Object.values(session.roles).includes("scheduler");
export const mayBookFor = (tenant) => isAdmin() || session.roles[tenant] === "scheduler";
export const mayChange = ({ tenant, user }) =>
  mayBookFor(tenant) && (!session.own_only || user === session.user);
