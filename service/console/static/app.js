// Shows the view that the address names.

import { here } from "./lib/address.js";
import { key } from "./lib/api.js";
import { put } from "./lib/dom.js";
import { itemsView } from "./views/items.js";
import { keyView } from "./views/key.js";
import { newItemView } from "./views/new-item.js";
import { overviewView } from "./views/overview/overview.js";
import { tagsView } from "./views/tags.js";
import { usersView } from "./views/users.js";
import { visitorView } from "./views/visitor.js";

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
