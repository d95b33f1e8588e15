// Labelled controls that report each change at once.

import { el } from "../lib/dom.js";

const labelled = (label, control) => el("label.control", {}, el("span", {}, label), control);

export const button = (text, onclick, kind) => el(kind ? `button.${kind}` : "button", { type: "button", onclick }, text);

/** Controls side by side, which wrap on a narrow screen. */
export const controls = (...children) => el("div.controls", {}, children);

export function input(label, value, changed, attributes = {}) {
  const oninput = ({ target }) => changed(target.value, target);
  return labelled(label, el("input", { type: "text", autocomplete: "off", spellcheck: "false", value, oninput, ...attributes }));
}

/** `changed` gets undefined for an empty field. */
export const numberInput = (label, value, changed, attributes) =>
  input(label, value, (text) => changed(text === "" ? undefined : Number(text)), { type: "number", ...attributes });

/** Edits a share between 0 and 1 as a percentage. */
export const percentInput = (label, share, changed, attributes) =>
  numberInput(`${label}, %`, Number((share * 100).toPrecision(12)), (percent = 0) => changed(Number((percent / 100).toPrecision(12))), {
    min: 0,
    max: 100,
    step: "any",
    ...attributes,
  });

/** `options` are pairs of a value and its label. */
export function select(label, value, options, changed) {
  const choices = options.map(([option, text]) => el("option", { value: option, selected: option === value }, text));
  return labelled(label, el("select", { "aria-label": label, onchange: ({ target }) => changed(target.value) }, choices));
}

export const checkbox = (label, checked, changed) =>
  el("label.choice", {}, el("input", { type: "checkbox", checked, onchange: ({ target }) => changed(target.checked) }), label);
