// The daemon's report, as lists and tables.

import { memoryChart, speedCharts } from "./charts.js";
import { byId, element, quiet, seconds, show } from "./common.js";

const MOST_OPEN = 100;
const MOST_ENDED = 5;
const GOOD = ["ready", "connected", "stop", "tool_calls"];
const DOUBTFUL = ["loading", "degraded", "connecting", "length", "repetition", "cancelled"];

const tone = (word) => (GOOD.includes(word) ? "good" : DOUBTFUL.includes(word) ? "warn" : "bad");
const speed = ({ tokens_per_second }) => (tokens_per_second ? tokens_per_second.toFixed(1) : "");

// A column is its head, its classes and its cell. A phone has no room for a `detail`.
const LABEL = [
  ["No.", "number", ({ number }) => number],
  ["From", "detail word", ({ transport }) => transport],
  ["Model", "", ({ model }) => model],
];
const OPEN = [
  ...LABEL,
  ["Priority", "detail number", ({ priority }) => priority],
  ["Age", "detail number", ({ age_ms }) => seconds(age_ms)],
  ["Stage", "word", ({ stage }) => stage],
  ["Tokens", "word", progress],
  ["Tokens/s", "number", speed],
];
const ENDED = [
  ...LABEL,
  ["Outcome", "", ({ outcome }) => element("span", { className: tone(outcome) }, outcome)],
  ["Took", "number", ({ duration_ms }) => seconds(duration_ms)],
  ["Tokens/s", "number", speed],
];

function progress({ done, total }) {
  if (!total) return done || "";
  return element("span", {}, element("progress", { max: total, value: done }), `${done} of ${total}`);
}

function table(columns, rows, ifEmpty) {
  if (rows.length === 0) return quiet(ifEmpty);
  const head = element("tr", {}, ...columns.map(([name, className]) => element("th", { className }, name)));
  const line = (row) => element("tr", {}, ...columns.map(([, className, cell]) => element("td", { className }, cell(row))));
  return element("table", {}, element("thead", {}, head), element("tbody", {}, ...rows.map(line)));
}

function item(name, facts, state, reason) {
  const badge = element("span", { className: `badge ${tone(state)}` }, state);
  const details = element("span", { className: "quiet" }, facts.filter(Boolean).join(" · "));
  return element("li", {}, badge, element("b", {}, name), " ", details, quiet(reason));
}

export function showState(text, className) {
  show("state", text);
  byId("state").className = `badge ${className}`;
}

export function showReport({ node, version, ready, board, cpus, thermal, models, transports, requests, recent, memory }) {
  document.title = `${node} · promptd`;
  show("node", node);
  const state = ready ? "ready" : "not ready";
  showState(thermal === "normal" ? state : `${state}, ${thermal}`, ready && thermal === "normal" ? "good" : "warn");
  show("machine", `promptd ${version} · ${board} · CPUs ${cpus.join(", ")}`);

  const model = ({ name, kind, device, context, state, reason }) =>
    item(name, [kind, device, context && `context ${context}`], state, reason);
  show("models", ...(models.length > 0 ? models.map(model) : [element("li", {}, quiet("No model is configured."))]));
  show("transports", ...transports.map(({ name, address, state, reason }) => item(name, [address], state, reason)));

  const more = requests.length > MOST_OPEN ? `And ${requests.length - MOST_OPEN} more.` : "";
  show("requests", table(OPEN, requests.slice(0, MOST_OPEN), "No request is running or waiting."), quiet(more));
  show("recent", table(ENDED, recent.slice(-MOST_ENDED).reverse(), ""));
  show("memory", ...memoryChart(memory));
  show("speeds", ...speedCharts(recent));
}

export function showFindings(findings) {
  const finding = ({ subject, problem, fix }) =>
    element("li", {}, element("b", { className: "warn" }, subject), ` ${problem}`, quiet(`Fix: ${fix}`));
  show("findings", ...(findings.length > 0 ? findings.map(finding) : [element("li", {}, "No problems found.")]));
}
