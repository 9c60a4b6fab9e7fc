// The box to try a prompt, a picture or a recording.

import { Player, canRecord, record, toWav } from "./audio.js";
import { byId, call, element, seconds, show } from "./common.js";

/** By "picture" and "audio": its name, and its file once that is ready. */
const attached = new Map();
let stopRecording;
let running;
let player;

export function offerModels(models) {
  const named = models.filter(({ kind }) => kind === "chat" || kind === "transcription");
  const has = (wanted) => models.some(({ kind }) => kind === wanted);
  const select = byId("model");
  const options = [...(has("chat") ? [new Option("The default model", "")] : []), ...named.map(({ name }) => new Option(name, name))];
  const chosen = Math.max(0, options.findIndex(({ value }) => value === select.value));
  show("model", ...options);
  if (select.selectedIndex !== chosen) select.selectedIndex = chosen;
  byId("choose-audio").hidden = !has("transcription");
  byId("record").hidden = !has("transcription") || !canRecord;
  byId("speak-label").hidden = !has("voice");
}

function showOutcome(text, isError = false) {
  show("outcome", text);
  byId("outcome").className = isError ? "bad" : "quiet";
}

function showAttached() {
  const chip = ([kind, { name }]) => {
    const onclick = () => attached.delete(kind) && showAttached();
    return element("button", { type: "button", ariaLabel: `Remove ${name}`, onclick }, `${name} ×`);
  };
  byId("attached").replaceChildren(...[...attached].map(chip));
}

function attach(kind, name, file) {
  attached.set(kind, { name, file });
  showAttached();
}

async function toggleRecording() {
  const stop = stopRecording;
  stopRecording = undefined;
  if (stop) attach("audio", "Recording", stop());
  else stopRecording = await record().catch((error) => showOutcome(`No microphone: ${error.message}`, true));
  show("record", stopRecording ? "Stop recording" : "Record");
}

function toBase64(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.lastIndexOf(",") + 1));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

async function request() {
  const [picture, audio] = ["picture", "audio"].map((kind) => attached.get(kind));
  const prompt = byId("prompt").value;
  const unreadable = () => Promise.reject(new Error(`This browser cannot read ${audio.name} as audio.`));
  return {
    model: byId("model").value || null,
    prompt: prompt.trim() || !(picture || audio) ? prompt : null,
    images: picture && [await toBase64(picture.file)],
    audio: audio && (await toBase64(await toWav(await audio.file).catch(unreadable))),
    speak: Boolean(player) || null,
  };
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    yield* lines.filter(Boolean).map((line) => JSON.parse(line));
  }
}

function showEnd({ error, message, text, transcript, model, device, finish_reason, ttft_ms, tokens_per_second, speech_error }) {
  if (error) return showOutcome(message, true);
  show("answer", text);
  show("heard", transcript ? `Heard: ${transcript}` : "");
  const speed = tokens_per_second && `${tokens_per_second.toFixed(1)} tokens a second`;
  const facts = [`${model} on ${device}`, finish_reason, `first token after ${seconds(ttft_ms)}`, speed, speech_error];
  showOutcome(facts.filter(Boolean).join(" · "));
}

async function converse(signal) {
  if (stopRecording) await toggleRecording();
  const response = await call("ask", { method: "POST", body: JSON.stringify(await request()), signal });
  for await (const event of events(response)) {
    if (event.done) return showEnd(event);
    showOutcome("");
    if (event.audio) await player.add(event.audio);
    else byId("answer").append(event.text);
  }
  throw new Error("The connection broke before the answer was complete.");
}

byId("ask").addEventListener("submit", async (event) => {
  event.preventDefault();
  player?.stop();
  player = undefined;
  if (running) return running.abort();
  if (byId("speak").checked && !byId("speak-label").hidden) player = new Player();
  running = new AbortController();
  show("heard");
  show("answer");
  show("send", "Stop");
  showOutcome("Waiting for the model…");
  await converse(running.signal).catch((error) =>
    running.signal.aborted ? showOutcome("Stopped.") : showOutcome(error.message, true),
  );
  running = undefined;
  show("send", "Send");
});

byId("prompt").addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey)) byId("ask").requestSubmit();
});
byId("record").addEventListener("click", toggleRecording);
for (const kind of ["picture", "audio"]) {
  byId(`choose-${kind}`).addEventListener("click", () => byId(kind).click());
  byId(kind).addEventListener("change", ({ target }) => {
    const [file] = target.files;
    if (file) attach(kind, file.name, file);
    target.value = "";
  });
}
