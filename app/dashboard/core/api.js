// Calls to Berth's public API. Addresses are relative, so the dashboard also works under a proxy's prefix.

import { forgetSignOn, signOnToken } from "./sign-on.js";

const TOKEN_KEY = "berth.token";

export class Problem extends Error {
  constructor(document) {
    super(document.detail);
    Object.assign(this, document);
  }
}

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

export function queryText(query = {}) {
  const given = Object.entries(query).filter(([, value]) => ![null, undefined, "", false].includes(value));
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export async function request(method, route, { query, json, body, headers, signal } = {}) {
  const token = storedToken() ?? (await signOnToken());
  const options = {
    method,
    signal,
    cache: "no-store",
    body: json ? JSON.stringify(json) : body,
    headers: {
      ...(token && { Authorization: `Bearer ${token}` }),
      ...(json && { "Content-Type": "application/json" }),
      ...headers,
    },
  };
  const response = await fetch(`v1/${route}${queryText(query)}`, options).catch(() => {
    throw new Problem({ code: "unreachable", detail: "Berth cannot be reached." });
  });
  if (response.ok) return response;
  const fallback = { status: response.status, detail: `The server answered with status ${response.status}.` };
  throw new Problem(await response.json().catch(() => fallback));
}

export async function send(method, route, options) {
  return (await request(method, route, options)).json();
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
