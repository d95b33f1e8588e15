// Describe an item that does not exist, and see where it lands.

import { remember } from "../lib/address.js";
import { el, put } from "../lib/dom.js";
import { featureFinder } from "../parts/finders.js";
import { chips, columns, failure, field, heading, panel, removable } from "../parts/layout.js";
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

export function newItemView(parameters) {
  let text = parameters.get("text") ?? "";
  let names = parameters.getAll("feature");
  const [chosen, mistake] = [el("div"), el("div")];
  const ranking = rankingPanel("Where it lands", "similar", { waiting: "Give it some words or a feature." });

  function show() {
    remember({ text, feature: names });
    const item = record(text, names);
    ranking.rank((item.text || item.features) && { item });
    put(mistake);
    put(chosen, names.length > 0 && chips(names.map((name) => removable(name, () => remove(name)))));
  }

  function add(name) {
    names = [...new Set([...names, name])];
    show();
  }

  function remove(name) {
    names = names.filter((other) => other !== name);
    show();
    (chosen.querySelector("button") ?? finder[0].querySelector("input")).focus({ preventScroll: true });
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
