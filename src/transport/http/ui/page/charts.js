// The memory budget as stacked bars, and the speeds of recent answers as columns.

import { element, quiet, seconds } from "./common.js";

const PARTS = [
  ["mapped_bytes", "weights"],
  ["working_bytes", "context and buffers"],
  ["prompt_cache_bytes", "more prompts"],
  ["picture_bytes", "pictures"],
  ["npu_bytes", "NPU"],
];

const mib = (bytes) => `${Math.ceil(bytes / 2 ** 20).toLocaleString("en")} MiB`;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** A block of the given colour, whose width or height is a `share` of its parent's. */
function block(colour, side, share, title) {
  const made = element("div", { className: `part-${colour}`, title });
  made.style[side] = `${(100 * share).toFixed(2)}%`;
  return made;
}

function figure(className, caption, blocks) {
  return [element("h3", {}, caption), element("div", { className, role: "img", ariaLabel: caption }, ...blocks)];
}

export function memoryChart({ budget_bytes, limit, models, anonymous_bytes, file_bytes, request_bytes }) {
  const partsOf = (some) => PARTS.map(([key]) => sum(some.map((model) => model[key])));
  const stack = (caption, parts, whole) =>
    figure("stack", caption, parts.map((bytes, at) => block(at, "width", bytes / whole, `${PARTS[at][1]}: ${mib(bytes)}`)));
  const all = partsOf(models);
  const given = sum(all);
  const largest = Math.max(...models.map((model) => sum(partsOf([model]))));
  const key = (bytes, at) =>
    element("span", { hidden: bytes === 0 }, element("i", { className: `swatch part-${at}` }), `${PARTS[at][1]} ${mib(bytes)}`);
  const budget = budget_bytes === null ? "" : ` of ${mib(budget_bytes)}`;
  const ofModel = (model) => stack(`${model.name}: ${mib(sum(partsOf([model])))}`, partsOf([model]), largest);
  return [
    ...stack(`The models may take ${mib(given)}${budget}`, all, Math.max(budget_bytes, given, 1)),
    element("div", { className: "legend" }, ...all.map(key)),
    ...(models.length > 1 ? models.flatMap(ofModel) : []),
    quiet(`In use now: ${mib(file_bytes)} of mapped files and ${mib(anonymous_bytes)} more, with ${mib(request_bytes)} for requests.`),
    quiet(limit ? `The budget follows from ${limit}.` : ""),
  ];
}

export function speedCharts(recent) {
  const answers = recent.filter(({ tokens_per_second }) => tokens_per_second > 0);
  if (answers.length === 0) return [quiet("No model has answered yet.")];
  const chart = (colour, name, field, format) => {
    const most = Math.max(...answers.map((answer) => answer[field]));
    const column = (answer) =>
      block(colour, "height", answer[field] / (most || 1), `No. ${answer.number}, ${answer.model}: ${format(answer[field])}`);
    return figure("bars", `${name}: ${format(answers.at(-1)[field])} last, ${format(most)} at most`, answers.map(column));
  };
  return [
    ...chart(0, "Tokens a second", "tokens_per_second", (speed) => speed.toFixed(1)),
    ...chart(2, "Time to the first token", "ttft_ms", seconds),
  ];
}
