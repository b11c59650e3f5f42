// Calls to Berth's public API. Addresses are relative, so the dashboard also works under a proxy's prefix.

import { forgetSignOn, signOnToken } from "./sign-on.js";

export const TOKEN_KEY = "berth.token";
const READ_TIMEOUT_MS = 60_000;
const NO_REPLY = "No reply came, so this may or may not have been done.";

/** A problem document. `unanswered` means that a change may have been made all the same. */
export class Problem extends Error {
  constructor(document) {
    super(document.detail);
    Object.assign(this, document);
  }
}

/** What the server would say of one field. */
export const fieldProblem = (loc, message) => new Problem({ detail: message, errors: [{ loc, message }] });

export function storedToken() {
  return sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY);
}

export function storeToken(token, remember) {
  forgetSignOn();
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(TOKEN_KEY);
  if (token) (remember ? localStorage : sessionStorage).setItem(TOKEN_KEY, token);
}

/** A template tag that escapes each name in a path. */
export function path(parts, ...names) {
  return String.raw({ raw: parts }, ...names.map(encodeURIComponent));
}

/** A list repeats its name. */
export function queryText(query = {}) {
  const given = Object.entries(query)
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value]))
    .filter(([, value]) => ![null, undefined, "", false].includes(value));
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** Resolves to what `read` makes of the response. */
export async function request(method, route, { query, json, body, headers, signal }, read) {
  const token = storedToken() ?? (await signOnToken());
  const changes = method !== "GET" && !query?.dry_run;
  const options = {
    method,
    signal: signal ?? (method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : null),
    cache: "no-store",
    body: json ? JSON.stringify(json) : body,
    headers: {
      ...(token && { Authorization: `Bearer ${token}` }),
      ...(json && { "Content-Type": "application/json" }),
      ...headers,
    },
  };
  const lost = () => {
    throw new Problem({ unanswered: changes, detail: changes ? NO_REPLY : "Berth cannot be reached." });
  };
  const response = await fetch(`v1/${route}${queryText(query)}`, options).catch(lost);
  if (response.ok) return Promise.resolve(read(response)).catch(lost);
  const { status } = response;
  const refusal = await response.json().catch(() => null);
  if (status === 401) dispatchEvent(new Event("unauthenticated"));
  if (refusal?.code) throw new Problem({ ...refusal, unanswered: changes && status >= 500 });
  if (status >= 500) lost();
  const why = status === 413 ? "refused this as too large" : `answered with status ${status}`;
  throw new Problem({ status, detail: `A proxy in front of Berth ${why}.` });
}

export function send(method, route, options = {}) {
  return request(method, route, options, (response) => response.json());
}

export function get(route, query) {
  return send("GET", route, { query });
}

/** Every item of a list that is known to be short enough to hold. */
export async function getAll(route, query) {
  const items = [];
  let cursor = null;
  do {
    const page = await get(route, { ...query, limit: 1000, cursor });
    items.push(...page.items);
    cursor = page.next;
  } while (cursor);
  return items;
}
