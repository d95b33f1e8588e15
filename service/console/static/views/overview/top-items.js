// What is popular and what is trending.

import { get, send } from "../../lib/api.js";
import { el } from "../../lib/dom.js";
import { card } from "../../parts/cards.js";
import { curl } from "../../parts/commands.js";
import { blank, hint, panel, region } from "../../parts/layout.js";

function topList(title, path, days, about, empty) {
  const request = get(path, { days, n: 5, fields: "*" });
  const list = region();
  const refresh = () =>
    list.show(async (signal) => {
      const { items } = await send(request, signal);
      return items.length ? el("ol.cards", {}, items.map((item) => card({ fields: {}, ...item }, {}))) : blank(empty);
    });
  return Object.assign(panel(title, hint(about), list, curl(request)), { refresh });
}

/** Two panels, whose `refresh()` loads them. */
export function topItems() {
  const lists = [
    topList("Popular", "popular", 30, "The most users in the 30 days up to the newest interaction.", "No item has users in these days."),
    topList("Trending", "trending", 7, "The greatest rise in the last 7 of those days.", "Nothing is rising."),
  ];
  return Object.assign(el("div.columns.even", {}, lists), { refresh: () => lists.forEach((list) => list.refresh()) });
}
