// Offers single sign-on and asks for a token, or says why the dashboard cannot start.

import { get, storedToken, storeToken } from "../core/api.js";
import { h, render } from "../core/dom.js";
import { identify, takeSignOutReason } from "../core/session.js";
import { beginSignOn, completeSignOn, isSignedOn } from "../core/sign-on.js";
import { button } from "../parts/controls.js";
import { Form } from "../parts/form.js";
import { brand } from "../parts/shell.js";

const REFUSALS = {
  401: "Berth does not know this token. It may have been revoked, or have expired.",
  403: "This token cannot read the cluster. Use one with the role admin, scheduler or viewer.",
};

/** Resolves once the session is known. One attempt runs at a time, however often the form is sent. */
export async function signIn(root) {
  const reason = takeSignOutReason();
  for (;;) {
    try {
      await completeSignOn();
      return await identify();
    } catch (failure) {
      const gate = await describeGate(failure, reason);
      await new Promise((resolve) => render(root, h("main.gate", gate(resolve))));
    }
  }
}

async function describeGate(failure, reason) {
  const signedOn = isSignedOn();
  const tried = storedToken() || signedOn;
  if (failure.status !== 401 && !(failure.status === 403 && tried)) {
    const notice = h("p.notice", { role: "alert" }, failure.message);
    return (retry) => h("div.card.stack", brand(), notice, button("Try again", retry));
  }
  storeToken(null);
  // Berth tells only a caller with no token where to sign on.
  const signOn = (tried ? await get("whoami").catch((refusal) => refusal) : failure).sign_on;
  const refusal = signedOn ? failure.message : REFUSALS[failure.status];
  return (retry) => tokenForm(signOn, tried ? refusal : reason, retry);
}

function tokenForm(signOn, notice, retry) {
  function onsubmit(event) {
    event.preventDefault();
    const { token, remember } = event.target.elements;
    storeToken(token.value.trim(), remember.checked);
    retry();
  }
  const form = new Form({}, () => {});
  return h(
    "form.card.stack",
    { onsubmit },
    brand(),
    h("h1", "Sign in"),
    notice && h("p.notice", { role: "alert" }, notice),
    signOn?.authorization_endpoint && button("Use single sign-on", () => beginSignOn(signOn), "primary"),
    h("p.muted", "Use the server's BERTH_ADMIN_TOKEN, or a token that an admin has issued to you."),
    form.text("token", "Token", {
      type: "password",
      required: true,
      autofocus: true,
      pattern: "\\s*[ -~]+\\s*",
      autocomplete: "current-password",
    }),
    form.check("remember", "Stay signed in on this browser"),
    h(signOn ? "button.button" : "button.button.primary", "Sign in"),
  );
}
