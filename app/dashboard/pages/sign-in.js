// Asks for a token, or says why the dashboard cannot start.

import { storedToken, storeToken } from "../core/api.js";
import { h } from "../core/dom.js";
import { checkbox, field } from "../parts/controls.js";
import { brand } from "../parts/shell.js";

const REFUSALS = {
  401: "Berth does not know this token. It may have been revoked.",
  403: "This token cannot read the cluster. Use one with the role admin, scheduler or viewer.",
};

export function signIn(failure, retry) {
  const tried = storedToken();
  const needsToken = failure.status === 401 || (failure.status === 403 && tried);
  if (needsToken) storeToken(null);

  function onsubmit(event) {
    event.preventDefault();
    const { token, remember } = event.target.elements;
    if (needsToken) storeToken(token.value.trim(), remember.checked);
    retry();
  }

  const token = {
    name: "token",
    type: "password",
    required: true,
    autofocus: true,
    pattern: "\\s*[ -~]+\\s*",
  };
  const asking = [
    h("h1", "Sign in"),
    h("p.muted", "Use the server's BERTH_ADMIN_TOKEN, or a token that an admin has issued to you."),
    field("Token", h("input", { ...token, autocomplete: "current-password" })),
    checkbox("Stay signed in on this browser", { name: "remember" }),
    tried && h("p.notice", { role: "alert" }, REFUSALS[failure.status]),
    h("button.button.primary", "Sign in"),
  ];
  const failing = [h("p.notice", { role: "alert" }, failure.message), h("button.button", "Try again")];
  return h("main.gate", h("form.card.stack", { onsubmit }, brand(), needsToken ? asking : failing));
}
