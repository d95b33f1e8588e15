// Requests to foldin. A request is a plain value, so that the one that is sent is also the one shown as curl.

import { parseJson } from "./json.js";

const KEY = "foldin key";
const TIMEOUT_SECONDS = 30;
const IDS_PER_LOOKUP = 200;

/** The API key, which is kept for this tab alone. */
export const key = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

/** Paths are relative, so the console also works under a proxy's prefix. */
export function get(path, parameters = {}) {
  const url = new URL(path, document.baseURI);
  url.search = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null));
  return { url: url.href };
}

export const post = (path, body) => ({ ...get(path), method: "POST", body: JSON.stringify(body) });

async function exchange({ url, method, body, timeoutSeconds = TIMEOUT_SECONDS }, signal) {
  const headers = {
    ...(body && { "Content-Type": "application/json" }),
    ...(key.get() && { Authorization: `Bearer ${key.get()}` }),
  };
  const timeout = AbortSignal.timeout(timeoutSeconds * 1000);
  try {
    const response = await fetch(url, { method, headers, body, signal: AbortSignal.any(signal ? [signal, timeout] : [timeout]) });
    return [response, await response.text()];
  } catch {
    throw new Error(timeout.aborted ? `foldin gave no answer in ${timeoutSeconds} seconds.` : "foldin cannot be reached. Is it still running?");
  }
}

/** Returns the answer's JSON. A refusal throws an error with foldin's own words and the `status`. */
export async function send(request, signal) {
  const [response, text] = await exchange(request, signal);
  // A proxy in front of foldin answers its own errors in HTML.
  const content = response.headers.get("Content-Type")?.includes("json") ? parseJson(text) : {};
  if (response.ok) return content;
  const { detail = `foldin cannot be reached: the answer was ${response.status}.`, field } = content;
  if (field === "Authorization") dispatchEvent(new CustomEvent("refused", { detail }));
  throw Object.assign(new Error(detail), { status: response.status });
}

/** The items of these ids, by id. One that is unknown has no fields. */
export async function lookUp(ids, signal, more = {}) {
  const wanted = [...new Set(ids)];
  const found = new Map(wanted.map((id) => [id, { id, fields: {} }]));
  for (let start = 0; start < wanted.length; start += IDS_PER_LOOKUP) {
    const { items } = await send(post("console/items", { ids: wanted.slice(start, start + IDS_PER_LOOKUP), ...more }), signal);
    for (const item of items) found.set(item.id, item);
  }
  return found;
}
