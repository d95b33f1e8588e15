// When things run.

const PAUSE_MS = 180;

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** A function that runs `action` once calls to it pause, as in typing. Its `cancel()` drops a waiting run. */
export function afterPause(action) {
  let timer;
  const cancel = () => clearTimeout(timer);
  function later() {
    cancel();
    timer = setTimeout(action, PAUSE_MS);
  }
  return Object.assign(later, { cancel });
}

/** Runs `action` now, and again `pauseMs` after each run ends, until `signal` aborts. A hidden tab waits. */
export async function repeat(action, pauseMs, signal) {
  while (!signal.aborted) {
    await action();
    await sleep(pauseMs);
    if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true, signal }));
  }
}
