// Starts the dashboard: signs in, opens the page in the address, and follows the event stream.

import { currentAddress } from "./core/address.js";
import { getAll, storeToken } from "./core/api.js";
import { overlay, render } from "./core/dom.js";
import { follow } from "./core/live.js";
import { identify } from "./core/session.js";
import { completeSignOn } from "./core/sign-on.js";
import { open, refreshSoon, stage } from "./core/stage.js";
import { tenantHue } from "./core/theme.js";
import { pageAt } from "./pages/sections.js";
import { signIn } from "./pages/sign-in.js";
import { listenForShortcuts } from "./parts/shortcuts.js";
import { shell } from "./parts/shell.js";

const TICK_MS = 30_000; // times such as "in 5m" go stale, and renewals are no events
const root = overlay("div", "app");
let connection = "connecting";

function navigate() {
  open(pageAt(currentAddress()));
  scrollTo(0, 0);
}

function onConnection(outcome) {
  if (outcome.status === 401) {
    storeToken(null);
    location.reload();
  }
  connection = outcome === true ? "live" : "disconnected";
  stage.redraw();
  if (outcome === true) refreshSoon(); // for what changed while the stream was not open
}

async function start() {
  const tenants = await completeSignOn()
    .then(identify)
    .then(() => getAll("tenants"))
    .catch(async (failure) => {
      render(root, await signIn(failure, start));
    });
  if (!tenants) return;
  for (const tenant of tenants) tenantHue(tenant.name);
  stage.redraw = () => render(root, shell(connection));
  addEventListener("hashchange", () => {
    navigate();
    document.querySelector("main").focus({ preventScroll: true });
  });
  addEventListener("themechange", stage.redraw);
  setInterval(() => document.hidden || identify().then(refreshSoon, refreshSoon), TICK_MS);
  listenForShortcuts();
  navigate();
  follow({ onChange: refreshSoon, onConnection });
}

start();
