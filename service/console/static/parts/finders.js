// Searching for an item or a feature.

import { here, remember } from "../lib/address.js";
import { get, send } from "../lib/api.js";
import { el } from "../lib/dom.js";
import { counted, short, whole } from "../lib/format.js";
import { card } from "./cards.js";
import { blank, chip, chips, field, hint, pager, region } from "./layout.js";

/**
 * A search field and its pages of results. The address keeps the query under `parameter`, and the page beside it.
 * With `onlyMatches`, nothing is listed until something is typed.
 */
function finder(label, path, draw, { n, parameter = "q", onlyMatches, ...attributes }) {
  const found = region();
  const page = `${parameter}_offset`;

  function search() {
    const { parameters } = here();
    const [q, offset] = [parameters.get(parameter)?.trim() ?? "", Number(parameters.get(page)) || 0];
    found.show(async (signal) => {
      if (onlyMatches && !q) return null;
      const answer = await send(get(path, { q, n, offset }), signal);
      const { total, capped } = answer;
      const range = total > n ? `${whole(offset + 1)} to ${whole(Math.min(offset + n, total))} of ` : "";
      const count = `${range}${capped ? "over " : ""}${whole(total)} ${total === 1 ? "match" : "matches"}`;
      const pages = pager(turn, ["Previous", offset > 0 && Math.max(offset - n, 0)], ["More", offset + n < total && offset + n]);
      return [draw(answer, q, count), pages];
    });
  }

  function turn(offset) {
    remember({ [page]: offset }, { step: true });
    search();
  }

  function changed(q) {
    remember({ [parameter]: q, [page]: null });
    search();
  }

  search();
  return [field(label, { type: "search", maxlength: 1000, value: here().parameters.get(parameter), changed, ...attributes }), found];
}

export function itemFinder({ action, label = "Search items", aside = (item) => counted(item.users, "user"), ...options }) {
  function draw({ items }, q, count) {
    if (!items.length) return blank(q ? "No item has that id or those words." : "There are no items yet.");
    const line = (item) => card(item, { action, aside: aside(item) });
    return [hint(q ? count : "The items with the most users"), el("ul.cards", {}, items.map(line))];
  }
  return finder(label, "console/items", draw, { n: 10, placeholder: "An id, or some words", ...options });
}

export function featureFinder({ action, label = "Search features", ...attributes }) {
  function draw({ features }, q, count) {
    if (!features.length) return blank(q ? "No item has such a feature." : "No item has features or text yet.");
    return [
      hint(`${q ? count : "The commonest"}, and how many items have each`),
      chips(features.map(({ id, items }) => chip(action(id), id, short(items)))),
    ];
  }
  return finder(label, "console/features", draw, { n: 24, placeholder: "A field, a value or a word", ...attributes });
}
