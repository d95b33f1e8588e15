// Follows `GET /model` for as long as a view is shown.

import { get, send } from "./api.js";
import { repeat } from "./timing.js";

const POLL_MS = 2000;
const PATIENCE_MS = 4000;

/**
 * Returns an object whose `subscribe(listener)` reports `{ model, readAt, trouble }` after each poll.
 * While there is `trouble`, `model` is the last one that was read, if any.
 */
export function followStatus(signal) {
  const listeners = [];
  let status = {};

  function report(changes) {
    status = { ...status, ...changes };
    if (!signal.aborted) for (const listener of listeners) listener(status);
  }

  async function poll() {
    // A frozen server keeps the connection open, so its silence must be reported before the request ends.
    const silence = setTimeout(() => report({ trouble: "foldin is not answering." }), PATIENCE_MS);
    const changes = await send(get("model"), signal).then(
      (model) => ({ model, readAt: new Date().toISOString(), trouble: null }),
      (error) => ({ trouble: error.status ? `foldin cannot tell its state: ${error.message}` : error.message }),
    );
    clearTimeout(silence);
    report(changes);
  }

  repeat(poll, POLL_MS, signal);
  return { subscribe: (listener) => listeners.push(listener) };
}
