// All placements, and the start of a new one.

import { link, open } from "../../lib/address.js";
import { get, send } from "../../lib/api.js";
import { el } from "../../lib/dom.js";
import { counted, date, percent } from "../../lib/format.js";
import { curl } from "../../parts/commands.js";
import { blank, field, heading, hint, loaded, panel } from "../../parts/layout.js";
import { RANKINGS } from "./definition.js";
import { NAME } from "./variants-form.js";

/** A placement in one line. */
export function summary({ ranking, params, fallback, pins, rotate, explore, variants }) {
  const parts = [
    RANKINGS[ranking].label,
    params.n && counted(params.n, "item"),
    params.filter && "filtered",
    fallback && `then ${RANKINGS[fallback].label.toLowerCase()}`,
    pins.length > 0 && counted(pins.length, "pin"),
    rotate && "rotates",
    explore > 0 && `explores ${percent(explore, 0)}`,
    Object.keys(variants).length > 0 && `testing ${Object.keys(variants).join(", ")}`,
  ];
  return parts.filter(Boolean).join(" · ");
}

export const badges = (stored) => [
  stored.experiment != null && el("span.badge", {}, "experiment running"),
  stored.public && el("span.badge.fallback", {}, "public"),
];

function line(stored) {
  const title = el("span.title", {}, stored.name, badges(stored));
  const words = el("span.words", {}, title, el("span.hint", {}, summary(stored)));
  const href = link("placements", { name: stored.name, tab: stored.experiment != null && "report" });
  return el("li", {}, el("a.card", { href }, words, el("span.end", {}, `saved ${date(stored.saved_at)}`)));
}

export function placementList() {
  const request = get("placements");
  const list = loaded(async (signal) => {
    const { placements } = await send(request, signal);
    return placements.length ? el("ul.cards", {}, placements.map(line)) : blank("There are no placements yet.");
  });
  const entered = (name) => open(link("placements", { name }));
  return [
    heading("Placements", "The lists on your pages. Change them here without a deploy, and see what each one earns."),
    el(
      "div.columns.wide-first",
      {},
      panel("All placements", list, curl(request)),
      panel(
        "New placement",
        field("Name", { ...NAME, placeholder: "home-page", button: "Create", entered }),
        hint("Your page asks for the list by this name. Use letters, digits, - and _."),
      ),
    ),
  ];
}
