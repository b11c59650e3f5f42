// Who is signed in, what they may do, and the ledger's time.

import { forgetToken, get, TOKEN_KEY } from "./api.js";

const REASON_KEY = "berth.signed-out";
const tabs = new BroadcastChannel("berth.sign-out");

export const session = { role: null, tenant: null, tenants: [], roles: {}, user: null, authenticated: false };
let clockOffsetMs = 0;

/** What a person saw in one role must not stay on the screen in another. */
export async function identify() {
  const { now: ledgerTime, ...identity } = await get("whoami");
  const rights = ({ role, roles, user, pools }) => JSON.stringify([role, roles, user, pools]);
  if (session.role && rights(session) !== rights(identity)) location.reload();
  Object.assign(session, identity);
  clockOffsetMs = Date.parse(ledgerTime) - Date.now();
}

/** The ledger's time, which the browser's clock may differ from. */
export const now = () => Date.now() + clockOffsetMs;
export const isAdmin = () => session.role === "admin";
export const seesAllPools = () => !session.pools;
export const managesTenants = () => isAdmin() && seesAllPools();
export const mayBook = () => isAdmin() || Object.values(session.roles).includes("scheduler");
export const mayBookFor = (tenant) => isAdmin() || session.roles[tenant] === "scheduler";
export const mayChange = ({ tenant, user }) =>
  mayBookFor(tenant) && (!session.own_only || user === session.user);
export const mayChangeBank = (bank) => mayBookFor(bank.tenant) && !session.own_only;
export const seesSeveralTenants = () => isAdmin() || session.tenants.length > 1;

/** Signs out in every tab. */
export function signOut() {
  tabs.postMessage(null);
  localStorage.removeItem(TOKEN_KEY);
  leave("You have signed out.");
}

/** Leave the page, with all that it shows, as soon as its sign-in no longer holds. */
export function watchSignIn() {
  tabs.onmessage = () => leave("You signed out in another tab.");
  const reconsider = () => identify().catch(() => {}); // a denial comes back here, and an outage is shown anyway
  addEventListener("denied", ({ detail: { route, refusal } }) => {
    if (route === "whoami") leave(refusal?.detail ?? "Your sign-in has ended.");
    else reconsider();
  });
  addEventListener("storage", ({ key, newValue }) => key === TOKEN_KEY && newValue && reconsider());
}

/** Why the last sign-in ended. It is told once. */
export function takeSignOutReason() {
  const reason = sessionStorage.getItem(REASON_KEY);
  sessionStorage.removeItem(REASON_KEY);
  return reason;
}

function leave(reason) {
  if (sessionStorage.getItem(REASON_KEY)) return;
  sessionStorage.setItem(REASON_KEY, reason);
  forgetToken();
  location.reload();
}
