// Requests to foldin. A request is a plain value, so that the one that is sent is also the one shown as curl.

const KEY = "foldin key";

/** Kept for this tab alone. */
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

export const post = (path, body) => ({ ...get(path), body: JSON.stringify(body) });

export class Problem extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export async function send({ url, body }, signal) {
  const headers = {
    ...(body && { "Content-Type": "application/json" }),
    ...(key.get() && { Authorization: `Bearer ${key.get()}` }),
  };
  const response = await fetch(url, { method: body ? "POST" : "GET", headers, body, signal }).catch(() => {
    throw new Problem(0, "foldin cannot be reached. Is it still running?");
  });
  if (response.ok) return response.json();
  const { detail = `The answer was ${response.status}.`, field } = await response.json().catch(() => ({}));
  if (field === "Authorization") dispatchEvent(new CustomEvent("refused", { detail }));
  throw new Problem(response.status, detail);
}

const IDS_PER_LOOKUP = 200;

/** The items of these ids, by id. One that is unknown has no fields. */
export async function lookUp(ids, signal) {
  const wanted = [...new Set(ids)];
  const found = new Map(wanted.map((id) => [id, { id, fields: {} }]));
  if (!wanted.length) return found;
  const { items } = await send(post("console/items", { ids: wanted.slice(0, IDS_PER_LOOKUP) }), signal);
  for (const item of items) found.set(item.id, item);
  return found;
}
