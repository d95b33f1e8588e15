// The pieces that every view is laid out from.

import { el, put } from "../lib/dom.js";
import { afterPause } from "../lib/timing.js";

export const heading = (title, about) => el("header.intro", {}, el("h1", {}, title), el("p", {}, about));
export const hint = (...children) => el("p.hint", {}, children);
export const blank = (...children) => el("p.blank", {}, children);
export const notice = (...children) => el("div.notice", {}, children);
export const failure = (text) => el("p.notice.bad", { role: "alert" }, text);
export const columns = (...sides) => el("div.columns", {}, sides.map((side) => el("div.stack", {}, side)));

export const panel = (title, ...children) =>
  el("section.panel", { "aria-label": title }, el("h2", {}, title), children);

export const facts = (pairs) =>
  el("dl.facts", {}, pairs.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))));

/** A row of large figures. Each is a name, a value and perhaps a note. */
export function tiles(...figures) {
  const tile = ([name, value, note]) => el("div.tile", {}, el("dt", {}, name), el("dd", {}, value, note && el("small", {}, note)));
  return el("dl.tiles", {}, figures.map(tile));
}

/** A part of the page that waits for foldin. Of overlapping calls to `show`, only the last is drawn. */
export function region() {
  const element = el("div.region");
  let running;
  element.show = async (build) => {
    running?.abort();
    const { signal } = (running = new AbortController());
    element.setAttribute("aria-busy", "true");
    const content = await build(signal).catch((error) => failure(error.message));
    if (signal.aborted) return;
    const hadFocus = element.contains(document.activeElement);
    put(element, content).removeAttribute("aria-busy");
    if (hadFocus) element.querySelector("a, button")?.focus({ preventScroll: true });
  };
  return element;
}

export function loaded(build) {
  const element = region();
  element.show(build);
  return element;
}

/** A region that is drawn again only when its value changes, so that polling disturbs no selection. */
export function following(draw) {
  const element = region();
  let shown;
  element.follow = (value) => {
    if (shown !== (shown = JSON.stringify([value]))) element.show(async (signal) => draw(value, signal));
  };
  return element;
}

/** Buttons that call `turn` with an offset. Each of `pages` is a label and its offset, or false if there is none. */
export function pager(turn, ...pages) {
  const buttons = pages.map(([label, offset]) => offset !== false && el("button", { type: "button", onclick: () => turn(offset) }, label));
  return el("p.buttons", {}, buttons);
}

/** A labelled input. `changed` gets its value when typing pauses; `entered`, on Enter or the button. */
export function field(label, { changed, entered = changed, button, ...attributes }) {
  const oninput = afterPause(() => input.isConnected && changed?.(input.value));
  function onsubmit(event) {
    event.preventDefault();
    oninput.cancel();
    entered(input.value, input);
  }
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  const input = el("input", { type: "text", ...plain, ...attributes, oninput });
  return el("form.field", { onsubmit }, el("label", {}, el("span", {}, label), input), button && el("button", {}, button));
}

/** A link if `action` has an `href`, and otherwise a button. */
export function control(classes, action, ...children) {
  return action.href ? el(`a.${classes}`, action, children) : el(`button.${classes}`, { type: "button", ...action }, children);
}

export const chip = (action, text, note) =>
  el("li", {}, control("chip", action, el("span", {}, text), note != null && el("small", {}, note)));

export const chips = (children) => el("ul.chips", {}, children);

/** A chip that removes itself from a list. `remark` marks one that has no effect. */
export const removable = (text, onclick, remark) =>
  chip({ onclick, "aria-label": `Remove ${text}`, ...(remark && { class: "chip ignored" }) }, text, remark ? `${remark} ✕` : "✕");
