// Issuing and revoking tokens.

import { path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { durationIn, filled, trimmed } from "../core/typed.js";
import { button, names } from "../parts/controls.js";
import { ask, askToEnd } from "../parts/dialog.js";
import { row } from "../parts/form.js";
import { toast } from "../parts/toasts.js";

const ROLES = [
  ["scheduler", "Scheduler: books for its tenant"],
  ["viewer", "Viewer: only looks"],
  ["admin", "Admin: does everything"],
  ["agent", "Agent: registers nodes"],
  ["extender", "Extender: for Kubernetes"],
];
export const tokenName = (token) => token.name ?? token.user ?? token.id;

export function issueToken(tenants, tenant) {
  ask({
    title: "Issue a token",
    values: { tenant: tenant || "default", role: "scheduler", own_only: "yes" },
    body: (form) => [
      form.choice("role", "Role", ROLES),
      row(
        form.choice("tenant", "Tenant", names(tenants)),
        form.text("user", "User", { placeholder: "None, for a service" }),
      ),
      row(
        form.text("name", "Note", { placeholder: "What it is for" }),
        form.text("expires_in", "Expires in", { placeholder: "Never", hint: "Such as 90d" }),
      ),
      form.values.role === "admin" &&
        form.text("pools", "Only in pools", { placeholder: "All", hint: "Names, with commas between" }),
      trimmed(form.values.user) &&
        form.values.role === "scheduler" &&
        form.check("own_only", "May change only this user's bookings"),
    ],
    confirm: "Issue",
    async act(values, key) {
      const user = trimmed(values.user);
      const json = filled({
        tenant: values.tenant,
        role: values.role,
        user,
        own_only: user && values.role === "scheduler" && Boolean(values.own_only),
        pools: (values.role === "admin" && values.pools?.match(/[^,\s]+/g)) || undefined,
        name: trimmed(values.name),
        expires_in: durationIn(values, "expires_in"),
      });
      const { token } = await send("POST", "tokens", { json, headers: { "Idempotency-Key": key } });
      return { text: "Copy the token now", body: secret(token) };
    },
  });
}

function secret(token) {
  const copy = () => navigator.clipboard.writeText(token).then(() => toast("Copied."));
  return [
    h("p.muted", "Berth keeps only its hash, so it is not shown again."),
    h("div.spread", h("code.secret", token), navigator.clipboard && button("Copy", copy)),
  ];
}

export function revokeToken(token) {
  askToEnd(path`tokens/${token.id}`, {
    title: `Revoke ${tokenName(token)}?`,
    note: "It stops working at once. What it booked stays.",
    confirm: "Revoke",
    done: () => `Revoked ${tokenName(token)}.`,
  });
}
