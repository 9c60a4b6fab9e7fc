// Calls to the daemon, and building elements. Every string becomes a text node, and never markup.

const KEY = "promptd-key";

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const quiet = (text) => element("p", { className: "quiet" }, text);
export const seconds = (ms) => `${(ms / 1000).toFixed(ms < 1000 ? 2 : 1)} s`;

/** Leaves a part alone unless it has changed, so that a selection in it lasts. */
export function show(id, ...children) {
  const part = byId(id);
  const next = part.cloneNode();
  next.append(...children);
  if (!next.isEqualNode(part)) part.replaceChildren(...next.childNodes);
}

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const keepKey = (key) => sessionStorage.setItem(KEY, key);

/** Throws the daemon's own message, with the `status`, unless the call succeeds. */
export async function call(route, options = {}) {
  const headers = hasKey() ? { Authorization: `Bearer ${sessionStorage.getItem(KEY)}` } : {};
  const response = await fetch(`ui/${route}`, { ...options, headers, cache: "no-store" });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error ?? `The server answered ${response.status}.`), { status: response.status });
}
