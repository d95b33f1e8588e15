// A ranking of items: its filter, its results with their reasons, and its curl.

import { changing, here, remember } from "../lib/address.js";
import { lookUp, post, send } from "../lib/api.js";
import { el } from "../lib/dom.js";
import { clipped, precise, signed } from "../lib/format.js";
import { parseJson } from "../lib/json.js";
import { card, titleOf } from "./cards.js";
import { curl } from "./commands.js";
import { blank, failure, field, notice, panel, region } from "./layout.js";

const LENGTH = 10;
const REASONS = 3;
const strongest = (contributions = []) => contributions.filter(({ score }) => score >= 0.005).slice(0, REASONS - 1);
// "id" and "vector" are not features: they have no colon.
const features = (explanation) => strongest(explanation.features.filter(({ id }) => id.includes(":")));

function reasons({ id: own, explanation }, known) {
  const reason = (kind, name, score) =>
    el(`span.reason.${kind}`, { title: name }, el("span", {}, clipped(name, 60)), el("small", {}, signed(score)));
  function pastItem({ id, score }) {
    const item = known.get(id);
    const words = id === own ? ["had it before", item.reaction] : [item.reaction, titleOf(item)];
    return reason(item.reaction ? "negative" : "past", words.filter(Boolean).join(id === own ? ", " : ": "), score);
  }
  const { popularity, user_features: metadata } = explanation.terms;
  const all = [
    ...strongest(explanation.items).map(pastItem),
    ...features(explanation).map(({ id, score }) => reason("feature", id, score)),
    metadata > 0 && reason("feature", "the user's metadata", metadata),
  ].filter(Boolean);
  if (!all.length && popularity > 0) all.push(reason("feature", "popularity", popularity));
  return all.length > 0 && el("p.reasons", {}, el("span.because", {}, "because"), all.slice(0, REASONS));
}

function parsedFilter() {
  const text = here().parameters.get("filter")?.trim();
  try {
    return text ? parseJson(text) : undefined;
  } catch {
    throw new Error('The filter is not JSON yet. Write it like {"price": {"$lt": 50}}.');
  }
}

async function results(request, { action, user, empty = "No item is eligible." }, signal) {
  const ranking = await send(request, signal);
  const personal = ranking.source === "model";
  const past = ranking.items.flatMap(({ explanation }) => strongest(explanation?.items));
  const known = await lookUp(past.map(({ id }) => id), signal, { user_id: user });
  const line = (item) =>
    card(
      { fields: {}, ...item },
      {
        action,
        aside: el("span.score", { title: "Score" }, personal ? item.score.toFixed(2) : precise(item.score)),
        below: personal && item.explanation && reasons(item, known),
      },
    );
  return [
    !personal && ranking.items.length > 0 && notice("The model has nothing to go by, so this is what is popular lately."),
    ranking.skipped?.length > 0 && notice(`Unknown, and skipped: ${ranking.skipped.join(", ")}`),
    ranking.warnings?.map((warning) => notice(warning)),
    ranking.items.length ? el("ol.cards", {}, ranking.items.map(line)) : blank(empty),
  ];
}

/** Links between rankings. `choices` maps each one's path to its title. Returns the links and the chosen path. */
export function rankingTabs(choices) {
  const [usual] = Object.keys(choices);
  const asked = here().parameters.get("ranking");
  const chosen = Object.hasOwn(choices, asked) ? asked : usual;
  const tab = ([path, title]) => el("a", { ...changing({ ranking: path !== usual && path }), "aria-current": path === chosen && "page" }, title);
  return [el("nav.tabs", { "aria-label": "Rankings" }, Object.entries(choices).map(tab)), chosen];
}

/** A panel whose `rank(query)` asks `path`. With no query, it shows the words `waiting`. */
export function rankingPanel(title, path, { action, waiting, empty } = {}) {
  const list = region();
  let query;

  async function build(signal) {
    if (!query) return blank(waiting);
    const request = post(path, { ...query, filter: parsedFilter(), n: LENGTH, fields: ["*"], explain: true });
    return [await results(request, { action, empty, user: query.user_id }, signal).catch((error) => failure(error.message)), curl(request)];
  }

  function changed(filter) {
    remember({ filter });
    list.show(build);
  }

  const value = here().parameters.get("filter");
  const element = panel(title, field("Filter", { value, placeholder: '{"price": {"$lt": 50}}', class: "code", changed }), list);
  element.classList.add("ranking");
  element.rank = (next) => {
    query = next;
    list.show(build);
    return element;
  };
  return element;
}
