// Search for an item, and see its neighbours.

import { changing, link } from "../lib/address.js";
import { lookUp } from "../lib/api.js";
import { el } from "../lib/dom.js";
import { clipped, counted } from "../lib/format.js";
import { thumbnail, titleOf, valueText } from "../parts/cards.js";
import { itemFinder } from "../parts/finders.js";
import { blank, columns, facts, heading, hint, loaded, panel } from "../parts/layout.js";
import { rankingPanel, rankingTabs } from "../parts/ranking.js";
import { suggestionsPanel } from "../parts/suggestions.js";

const RANKINGS = { similar: "Similar items", together: "Bought together" };

async function describe(id, signal) {
  const item = (await lookUp([id], signal)).get(id);
  if (item.users == null) return blank(`No item has the id ${id}.`);
  const standing = [id, counted(item.users, "user"), !item.eligible && "not eligible"].filter(Boolean).join(" · ");
  return [
    el("div.subject", {}, thumbnail(item), el("div", {}, el("h3", {}, titleOf(item)), hint(standing))),
    facts(Object.entries(item.fields).map(([name, value]) => [name, clipped(valueText(value), 400)])),
    el("p", {}, el("a", { href: link("visitor", { item: id }) }, "Start a visit with this item")),
  ];
}

export function itemsView(parameters) {
  const id = parameters.get("id");
  const action = (item) => changing({ id: item.id });
  const finder = itemFinder({ n: id ? 5 : 10, action });
  const [tabs, path] = rankingTabs(RANKINGS);
  const neighbours = rankingPanel(RANKINGS[path], path, { action, waiting: "Pick an item to see its neighbours." });
  const query = path === "similar" ? { item_id: id } : { item_ids: [id] };
  return [
    heading("Items", "What foldin would show on a product page."),
    columns(
      [id && panel("Item", loaded((signal) => describe(id, signal))), panel("Find an item", finder)],
      [tabs, neighbours.rank(id && query), id && suggestionsPanel("Tags it could be given", { item_id: id })],
    ),
  ];
}
