// Searching for an item or a feature.

import { get, send } from "../lib/api.js";
import { el } from "../lib/dom.js";
import { counted, short } from "../lib/format.js";
import { card } from "./cards.js";
import { blank, chip, chips, field, hint, region } from "./layout.js";

/** A search field and its results. `searched` hears of each query. */
function finder(label, find, { value, searched, ...attributes }) {
  const found = region();
  const search = (q) => found.show((signal) => find(q.trim(), signal));
  function changed(q) {
    searched?.(q);
    search(q);
  }
  search(value ?? "");
  return [field(label, { type: "search", maxlength: 1000, value, changed, ...attributes }), found];
}

export function itemFinder({ action, n = 10, ...options }) {
  async function find(q, signal) {
    const { items } = await send(get("console/items", { q, n }), signal);
    if (!items.length) return blank(q ? "No item has that id or those words." : "There are no items yet.");
    const line = (item) => card(item, { action, aside: counted(item.users, "user") });
    return [!q && hint("The items with the most users"), el("ul.cards", {}, items.map(line))];
  }
  return finder("Search items", find, { placeholder: "An id, or some words", ...options });
}

export function featureFinder({ action, label = "Search features", n = 24, ...options }) {
  async function find(q, signal) {
    const { features } = await send(get("console/features", { q, n }), signal);
    if (!features.length) return blank(q ? "No item has such a feature." : "No item has features or text yet.");
    return [
      hint(q ? "Matches, and how many items have each" : "The commonest, and how many items have each"),
      chips(features.map(({ id, items }) => chip(action(id), id, short(items)))),
    ];
  }
  return finder(label, find, { placeholder: "A field, a value or a word", ...options });
}
