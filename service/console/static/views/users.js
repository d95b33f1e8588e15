// A user's history beside their recommendations.

import { amended, changing, open, remember } from "../lib/address.js";
import { get, lookUp, send } from "../lib/api.js";
import { el } from "../lib/dom.js";
import { counted, date, money, whole } from "../lib/format.js";
import { card } from "../parts/cards.js";
import { curl } from "../parts/commands.js";
import { blank, chip, chips, columns, field, heading, hint, pager, panel, region } from "../parts/layout.js";
import { rankingPanel, rankingTabs } from "../parts/ranking.js";
import { suggestionsPanel } from "../parts/suggestions.js";

const PAGE = 12;
const RANKINGS = { recommend: "Recommendations", again: "Buy again" };

function picker(id) {
  const sample = region();
  const draw = () =>
    sample.show(async (signal) => {
      const { users } = await send(get("console/users", { n: id ? 5 : 16 }), signal);
      if (!users.length) return blank("No user has done anything yet.");
      return chips(users.map((user) => chip(changing({ id: user.id, offset: null }), user.id, counted(user.items, "item"))));
    });
  draw();
  const entered = (typed) => open(amended({ id: typed, offset: null }));
  return panel(
    "Pick a user",
    field("User id", { value: id, entered, button: "Show" }),
    hint("Or one at random. ", el("button.plain", { type: "button", onclick: draw }, "Draw others")),
    sample,
  );
}

function summary({ type, rating, weight, quantity, price, timestamp }) {
  const what = [
    quantity < 0 ? `returned ${whole(-quantity)}` : type,
    quantity > 0 && `× ${whole(quantity)}`,
    price != null && `at ${money(price)}`,
    rating != null && `rated ${rating}`,
    weight != null && `weight ${weight}`,
  ];
  return [el("span", {}, what.filter(Boolean).join(" ")), el("time", { datetime: timestamp, title: timestamp }, date(timestamp))];
}

function history(id, firstOffset) {
  const list = region();

  function show(offset) {
    list.show(async (signal) => {
      const request = get(`users/${encodeURIComponent(id)}/interactions`, { n: PAGE, offset: offset || null });
      const { interactions, next_offset: next } = await send(request, signal);
      const known = await lookUp(interactions.map((one) => one.item_id), signal);
      const lines = interactions.map((one) => card(known.get(one.item_id), { aside: summary(one) }));
      return [
        lines.length ? el("ol.cards", {}, lines) : blank(offset ? "There are no older interactions." : "This user has no interactions."),
        pager(turn, ["Newer", offset > 0 && Math.max(offset - PAGE, 0)], ["Older", next ?? false]),
        curl(request),
      ];
    });
  }

  function turn(offset) {
    remember({ offset }, { step: true });
    show(offset);
  }

  show(firstOffset);
  return panel("History", list);
}

export function usersView(parameters) {
  const id = parameters.get("id");
  const [tabs, path] = rankingTabs(RANKINGS);
  const empty = path === "again" ? "This user has had nothing that is eligible." : undefined;
  const ranking = rankingPanel(RANKINGS[path], path, { empty, waiting: "Pick a user to see what they would get." });
  return [
    heading("Users", "What a user did, what foldin would show them next, and why."),
    columns(
      [picker(id), id && history(id, Number(parameters.get("offset")) || 0)],
      [tabs, ranking.rank(id && { user_id: id }), id && suggestionsPanel("Tags they like", { user_id: id })],
    ),
  ];
}
