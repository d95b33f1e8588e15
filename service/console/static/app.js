// Shows the view that the address names.

import { here, open } from "./lib/address.js";
import { get, key, send } from "./lib/api.js";
import { el, put } from "./lib/dom.js";
import { sentence } from "./lib/format.js";
import { followStatus } from "./lib/status.js";
import { sleep } from "./lib/timing.js";
import { alerts } from "./parts/alerts.js";
import { failure } from "./parts/layout.js";
import { itemsView } from "./views/items.js";
import { keyView } from "./views/key.js";
import { newItemView } from "./views/new-item.js";
import { overviewView } from "./views/overview/overview.js";
import { placementsView } from "./views/placements/placements.js";
import { tagsView } from "./views/tags.js";
import { usersView } from "./views/users.js";
import { visitorView } from "./views/visitor.js";

const RETRY_MS = 2000;
const VIEWS = new Map(
  Object.entries({ placements: placementsView, items: itemsView, users: usersView, visitor: visitorView, new: newItemView, tags: tagsView }),
);
const main = document.querySelector("main");
const forget = document.querySelector("#forget");
let shown = new AbortController();
let commands;

/** The read key can fetch rankings, so no view is drawn before a route that needs the API key has answered. */
async function checkKey(signal) {
  while (!commands && !signal.aborted) {
    try {
      commands = await send(get("console/commands"), signal);
    } catch (error) {
      if (signal.aborted) return;
      put(main, failure(sentence(error.message)));
      await sleep(RETRY_MS);
    }
  }
}

async function show() {
  shown.abort();
  const { signal } = (shown = new AbortController());
  const { view, parameters } = here();
  for (const tab of document.querySelectorAll(".top nav a")) {
    const current = tab.hash === `#/${VIEWS.has(view) ? view : ""}`;
    tab.ariaCurrent = current ? "page" : null;
    if (current) document.title = `${tab.textContent} · foldin`;
  }
  if (!commands) {
    put(main, el("div.region", { "aria-busy": "true" }));
    await checkKey(signal);
    if (signal.aborted) return;
  }
  forget.hidden = !key.get();
  const context = { signal, commands, status: followStatus(signal) };
  put(main, alerts(context), (VIEWS.get(view) ?? overviewView)(parameters, context));
}

function forgetKey() {
  key.forget();
  commands = null;
  forget.hidden = true;
}

addEventListener("hashchange", () => {
  show();
  main.focus({ preventScroll: true }); // The element that had the focus may be gone.
  scrollTo(0, 0);
});

// A browser ignores a link to the address that is open, where people expect fresh figures.
addEventListener("click", ({ target }) => {
  if (target.closest("a")?.href === location.href) open(location.hash);
});

addEventListener("refused", ({ detail }) => {
  if (shown.signal.aborted) return; // A view's other requests are refused too.
  shown.abort();
  put(main, keyView(key.get() && detail, show));
  forgetKey();
  main.querySelector("input").focus();
});

forget.addEventListener("click", () => {
  forgetKey();
  show();
});

show();
