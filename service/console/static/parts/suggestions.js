// Rankings of features.

import { link } from "../lib/address.js";
import { get, send } from "../lib/api.js";
import { curl } from "./commands.js";
import { blank, chip, chips, loaded, panel } from "./layout.js";

const openFeature = (feature) => ({ href: link("tags", { feature }) });

/** The features that a user likes, or that an item could be given. */
export function suggestionsPanel(title, subject) {
  const request = get("features/recommend", { ...subject, n: 10 });
  return panel(
    title,
    loaded(async (signal) => {
      const { items, source } = await send(request, signal);
      const known = source === "model" && items.length > 0;
      const list = chips(items.map(({ id, score }) => chip(openFeature(id), id, score.toFixed(2))));
      return [known ? list : blank("The model has nothing to suggest yet."), curl(request)];
    }),
  );
}
