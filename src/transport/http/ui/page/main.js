// Polls the daemon while the page is in view, and asks for the key if it wants one.

import { offerModels } from "./ask.js";
import { byId, call, element, hasKey, keepKey, quiet, show } from "./common.js";
import { showFindings, showReport, showState } from "./report.js";

const INTERVAL_MS = 1000;
const PATIENCE_MS = 10_000;

let timer;
/** The models as they were at the doctor's last visit. */
let examined;

async function examine() {
  try {
    showFindings(await (await call("findings")).json());
  } catch (error) {
    show("findings", element("li", {}, quiet(error.message)));
  }
}

function showTrouble(message, wantsKey = false) {
  show("notice", message);
  byId("notice").hidden = !message;
  byId("login").hidden = !wantsKey;
  byId("main").classList.toggle("stale", Boolean(message));
}

async function poll() {
  try {
    const report = await (await call("status", { signal: AbortSignal.timeout(PATIENCE_MS) })).json();
    showTrouble("");
    showReport(report);
    offerModels(report.models);
    byId("main").hidden = false;
    const models = JSON.stringify(report.models.map(({ name, state }) => [name, state]));
    if (models !== examined) examine();
    examined = models;
  } catch (error) {
    if (error.status === 401) {
      byId("main").hidden = true;
      showState("locked", "warn");
      showTrouble(hasKey() ? error.message : "", true);
      return byId("key").focus();
    }
    showState("no answer", "bad");
    showTrouble(error.status ? error.message : "The daemon does not answer. This page keeps trying.");
  }
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(poll, INTERVAL_MS);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  const key = byId("key").value.trim();
  // No other could be sent in a header.
  if (!/^[!-~]+$/.test(key)) return showTrouble("A key is in ASCII, without spaces.", true);
  keepKey(key);
  poll();
});
byId("examine").addEventListener("click", examine);
document.addEventListener("visibilitychange", () => document.hidden || poll());
poll();
