// Describe an item that does not exist, and see where it lands.

import { remember } from "../lib/address.js";
import { post, send } from "../lib/api.js";
import { el, put } from "../lib/dom.js";
import { featureFinder } from "../parts/finders.js";
import { chips, columns, failure, field, heading, notice, panel, region, removable } from "../parts/layout.js";
import { rankingPanel } from "../parts/ranking.js";

const TYPED = /^([^:]*[^:\s])\s*:\s*(.*\S)$/s;
const NUMBER = /^([^:=]*[^:=\s])\s*=\s*(-?\d+(?:\.\d+)?)$/;

/** `brand:Acme` is one value of a field, `text:linen` a word, and `price=59` a number to be bucketed. */
function record(text, names) {
  const features = new Map();
  const words = [text.trim()];
  for (const name of names) {
    const number = name.match(NUMBER);
    const [key, ...rest] = name.split(":");
    if (number) features.set(number[1], Number(number[2]));
    else if (key === "text") words.push(rest.join(":"));
    else features.set(key, [features.get(key) ?? [], rest.join(":")].flat());
  }
  return { text: words.join(" ").trim() || undefined, features: features.size ? Object.fromEntries(features) : undefined };
}

/** Whether the typed `name` became one of the `unknown` features. A number becomes the range that it falls in. */
function isIgnored(name, unknown) {
  const number = name.match(NUMBER);
  return unknown.some(({ id }) => (number ? id.startsWith(`${number[1]}:`) : id === name));
}

function ignoredNotices(unknown, replace) {
  const isWord = ({ id }) => id.startsWith("text:");
  const words = unknown.filter(isWord).map(({ id }) => id.slice("text:".length));
  const offer = ({ id, similar }) =>
    similar && [" Did you mean ", el("button.plain", { type: "button", onclick: () => replace(id, similar) }, similar), "?"];
  return [
    unknown.filter((feature) => !isWord(feature)).map((feature) => notice(`No item has ${feature.id}, so it is ignored.`, offer(feature))),
    words.length > 0 && notice(`No item's text has these words, so they are ignored: ${words.join(", ")}.`),
  ];
}

export function newItemView(parameters) {
  let text = parameters.get("text") ?? "";
  let names = parameters.getAll("feature");
  const [chosen, mistake] = [region(), el("div")];
  const ranking = rankingPanel("Where it lands", "similar", { waiting: "Give it some words or a feature." });

  function show() {
    remember({ text, feature: names });
    const item = record(text, names);
    ranking.rank((item.text || item.features) && { item });
    put(mistake);
    chosen.show(async (signal) => {
      const { unknown } = await send(post("console/features", { item }), signal);
      const chip = (name) => removable(name, () => remove(name), isIgnored(name, unknown) && "ignored");
      return [names.length > 0 && chips(names.map(chip)), ignoredNotices(unknown, replace)];
    });
  }

  function replace(ignored, name) {
    names = names.filter((other) => !isIgnored(other, [{ id: ignored }]));
    add(name);
  }

  function add(name) {
    names = [...new Set([...names, name])];
    show();
  }

  function remove(name) {
    names = names.filter((other) => other !== name);
    show();
    if (!names.length) finder[0].querySelector("input").focus({ preventScroll: true });
  }

  function entered(typed, input) {
    const value = typed.trim().match(TYPED);
    if (!value && !NUMBER.test(typed.trim())) return put(mistake, failure("Write field:value, or pick a feature below."));
    add(value ? `${value[1]}:${value[2]}` : typed.trim());
    input.value = "";
    input.dispatchEvent(new Event("input"));
  }

  function described(typed) {
    text = typed;
    show();
  }

  const action = (name) => ({ onclick: () => add(name) });
  const finder = featureFinder({ action, entered, label: "Add a feature", button: "Add", placeholder: "brand:Acme, or price=59" });
  show();
  return [
    heading("New item", "An item is the sum of its features, so foldin can place one that nobody has seen. Nothing is stored."),
    columns(
      panel(
        "Describe it",
        field("Text", { value: text, placeholder: "Its name or description", changed: described }),
        finder[0],
        mistake,
        chosen,
        finder[1],
      ),
      ranking,
    ),
  ];
}
