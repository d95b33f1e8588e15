// A user's history beside their recommendations.

import { link } from "../lib/address.js";
import { get, lookUp, send } from "../lib/api.js";
import { el } from "../lib/dom.js";
import { counted, date } from "../lib/format.js";
import { card } from "../parts/cards.js";
import { curl } from "../parts/curl.js";
import { blank, chip, chips, columns, field, heading, hint, panel, region } from "../parts/layout.js";
import { rankingPanel } from "../parts/ranking.js";
import { suggestionsPanel } from "../parts/suggestions.js";

const PAGE = 12;

function picker(id) {
  const sample = region();
  const draw = () =>
    sample.show(async (signal) => {
      const { users } = await send(get("console/users", { n: id ? 5 : 16 }), signal);
      if (!users.length) return blank("No user has done anything yet.");
      return chips(users.map((user) => chip({ href: link("users", { id: user.id }) }, user.id, counted(user.items, "item"))));
    });
  draw();
  const entered = (typed) => (location.hash = link("users", { id: typed }));
  return panel(
    "Pick a user",
    field("User id", { value: id, entered, button: "Show" }),
    hint("Or one at random. ", el("button.plain", { type: "button", onclick: draw }, "Draw others")),
    sample,
  );
}

function summary({ type, rating, weight, timestamp }) {
  const what = [type, rating != null && `rated ${rating}`, weight != null && `weight ${weight}`].filter(Boolean);
  return [el("span", {}, what.join(", ")), el("time", { datetime: timestamp, title: timestamp }, date(timestamp))];
}

function history(id) {
  const list = region();
  const turn = (offset) =>
    list.show(async (signal) => {
      const request = get(`users/${encodeURIComponent(id)}/interactions`, { n: PAGE, offset: offset || null });
      const { interactions, next_offset: next } = await send(request, signal);
      const known = await lookUp(interactions.map((one) => one.item_id), signal);
      const lines = interactions.map((one) => card(known.get(one.item_id), { aside: summary(one) }));
      const button = (text, to) => el("button", { type: "button", onclick: () => turn(to) }, text);
      return [
        lines.length ? el("ol.cards", {}, lines) : blank("This user has no interactions."),
        el("p.pages", {}, offset > 0 && button("Newer", offset - PAGE), next != null && button("Older", next)),
        curl(request),
      ];
    });
  turn(0);
  return panel("History", list);
}

export function usersView(parameters) {
  const id = parameters.get("id");
  const ranking = rankingPanel("Recommendations", "recommend", { waiting: "Pick a user to see what they would get." });
  return [
    heading("Users", "What a user did, what foldin would show them next, and why."),
    columns(
      [picker(id), id && history(id)],
      [ranking.rank(id && { user_id: id }), id && suggestionsPanel("Tags they like", { user_id: id })],
    ),
  ];
}
