// Shows the view that the address names.

import { here } from "./address.js";
import { key } from "./api.js";
import { put } from "./dom.js";
import { itemsView } from "./view-items.js";
import { keyView } from "./view-key.js";
import { newItemView } from "./view-new.js";
import { overviewView } from "./view-overview.js";
import { tagsView } from "./view-tags.js";
import { usersView } from "./view-users.js";
import { visitorView } from "./view-visitor.js";

const VIEWS = new Map(
  Object.entries({ items: itemsView, users: usersView, visitor: visitorView, new: newItemView, tags: tagsView }),
);
const main = document.querySelector("main");
const forget = document.querySelector("#forget");
let shown = new AbortController();

function show() {
  shown.abort();
  shown = new AbortController();
  const { view, parameters } = here();
  for (const tab of document.querySelectorAll("nav a")) {
    const current = tab.hash === `#/${VIEWS.has(view) ? view : ""}`;
    tab.ariaCurrent = current ? "page" : null;
    if (current) document.title = `${tab.textContent} · foldin`;
  }
  forget.hidden = !key.get();
  put(main, (VIEWS.get(view) ?? overviewView)(parameters, shown.signal));
}

addEventListener("hashchange", () => {
  show();
  main.focus({ preventScroll: true }); // what had the focus may be gone
  scrollTo(0, 0);
});

addEventListener("refused", ({ detail }) => {
  if (shown.signal.aborted) return; // a view's other requests are refused too
  shown.abort();
  put(main, keyView(key.get() && detail, show));
  key.forget();
  forget.hidden = true;
  main.querySelector("input").focus();
});

forget.addEventListener("click", () => {
  key.forget();
  show();
});

show();
