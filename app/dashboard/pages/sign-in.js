// Offers single sign-on and asks for a token, or says why the dashboard cannot start.

import { get, storedToken, storeToken } from "../core/api.js";
import { h } from "../core/dom.js";
import { beginSignOn, isSignedOn } from "../core/sign-on.js";
import { checkbox, field } from "../parts/controls.js";
import { brand } from "../parts/shell.js";

const REFUSALS = {
  401: "Berth does not know this token. It may have been revoked, or have expired.",
  403: "This token cannot read the cluster. Use one with the role admin, scheduler or viewer.",
};

export async function signIn(failure, retry) {
  const signedOn = isSignedOn();
  const tried = storedToken() || signedOn;
  const needsToken = failure.status === 401 || (failure.status === 403 && tried);
  if (needsToken) storeToken(null);
  // Berth tells only a caller with no token where to sign on.
  const signOn = (needsToken && tried ? await get("whoami").catch((refusal) => refusal) : failure).sign_on;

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
    signOn?.authorization_endpoint &&
      h(
        "button.button.primary",
        { type: "button", onclick: () => beginSignOn(signOn) },
        "Use single sign-on",
      ),
    h("p.muted", "Use the server's BERTH_ADMIN_TOKEN, or a token that an admin has issued to you."),
    field("Token", h("input", { ...token, autocomplete: "current-password" })),
    checkbox("Stay signed in on this browser", { name: "remember" }),
    tried && h("p.notice", { role: "alert" }, signedOn ? failure.message : REFUSALS[failure.status]),
    h(signOn ? "button.button" : "button.button.primary", "Sign in"),
  ];
  const failing = [h("p.notice", { role: "alert" }, failure.message), h("button.button", "Try again")];
  return h("main.gate", h("form.card.stack", { onsubmit }, brand(), needsToken ? asking : failing));
}
