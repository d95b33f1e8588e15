// Click items as a visitor. The clicks go with each request as `item_ids`, so nothing is stored.

import { remember } from "../lib/address.js";
import { lookUp } from "../lib/api.js";
import { el } from "../lib/dom.js";
import { titleOf } from "../parts/cards.js";
import { itemFinder } from "../parts/finders.js";
import { blank, chips, columns, heading, panel, region, removable } from "../parts/layout.js";
import { rankingPanel } from "../parts/ranking.js";

export function visitorView(parameters) {
  const visit = region();
  let clicked;
  const without = (id) => clicked.filter((other) => other !== id);
  const action = ({ id }) => ({ onclick: () => show([...without(id), id]) });
  const ranking = rankingPanel("Recommendations", "recommend", { action });

  function show(ids) {
    clicked = ids;
    remember({ item: ids });
    ranking.rank(ids.length ? { item_ids: ids } : {});
    visit.show(async (signal) => {
      if (!ids.length) return blank("No clicks yet. Click any item on this page.");
      const known = await lookUp(ids, signal);
      return [
        chips(ids.map((id) => removable(titleOf(known.get(id)), () => show(without(id))))),
        el("p", {}, el("button", { type: "button", onclick: () => show([]) }, "Start again")),
      ];
    });
  }

  show(parameters.getAll("item"));
  return [
    heading("Visitor", "Click items as a stranger would, and watch the list follow. Nothing is stored."),
    columns([panel("This visit", visit), panel("Find an item", itemFinder({ action, n: 6 }))], ranking),
  ];
}
