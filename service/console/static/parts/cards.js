// How an item is shown: its title, its picture and a few of its values.

import { link } from "../lib/address.js";
import { el, styled } from "../lib/dom.js";
import { clipped } from "../lib/format.js";
import { isNumber } from "../lib/json.js";
import { control } from "./layout.js";

const TITLES = [/^title$/i, /^name$/i, /^(product|item|display).?(title|name)$/i, /^text$/];
const PICTURE_FIELD = /image|img|picture|photo|thumb|poster|cover/i;
const PICTURE_FILE = /\.(avif|gif|jpe?g|png|svg|webp)([?#]|$)/i;
const WEB_ADDRESS = /^https?:\/\//i;
const DETAILS = 3;

export function titleOf({ id, fields }) {
  const texts = Object.entries(fields).filter(([, value]) => typeof value === "string" && value.trim());
  const found = TITLES.map((pattern) => texts.find(([name]) => pattern.test(name))).find(Boolean);
  return clipped(found ? found[1].trim() : id, 160);
}

function pictureOf(fields) {
  const addresses = Object.entries(fields)
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value?.url ?? value]))
    .filter(([name, value]) => name !== "text" && typeof value === "string" && WEB_ADDRESS.test(value));
  const found = addresses.find(([name]) => PICTURE_FIELD.test(name)) ?? addresses.find(([, url]) => PICTURE_FILE.test(url));
  return found?.[1];
}

/** The picture; or, if there is none or it fails to load, initials on a colour of the item's own. */
export function thumbnail(item) {
  const initials = (titleOf(item).match(/[\p{L}\p{N}]+/gu) ?? []).slice(0, 2).map((word) => [...word][0]);
  const hue = [...item.id].reduce((sum, letter) => (sum * 131 + letter.codePointAt(0) * 47) % 360, 0);
  const tile = styled(el("span.thumbnail", { "aria-hidden": "true", "data-initials": initials.join("") }), "--hue", hue);
  const src = pictureOf(item.fields);
  if (!src) return tile;
  const onerror = ({ target }) => target.replaceWith(tile);
  return el("img.thumbnail", { alt: "", loading: "lazy", referrerpolicy: "no-referrer", onerror, src });
}

export function valueText(value) {
  if (Array.isArray(value)) return value.map(valueText).join(", ");
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

function details(item) {
  const title = titleOf(item);
  const values = Object.entries(item.fields)
    .filter(([, value]) => value != null && value !== false)
    .map(([name, value]) => (value === true ? name : isNumber(value) ? `${name} ${valueText(value)}` : valueText(value).trim()))
    .filter((text) => text && text.length <= 60 && !title.includes(text) && !text.includes("://"));
  const all = [title !== item.id && item.id, item.eligible === false && "not eligible", ...values.slice(0, DETAILS)];
  return all.filter(Boolean).join(" · ");
}

const openItem = (item) => ({ href: link("items", { id: item.id }) });

/** One line of a list. `aside` stands at its end, and `below` under it. */
export function card(item, { action = openItem, aside, below }) {
  const words = el("span.words", {}, el("span.title", {}, titleOf(item)), el("span.details", {}, details(item)));
  const line = control("card", action(item), thumbnail(item), words, el("span.end", {}, aside));
  return el("li", { "data-id": item.id }, line, below);
}
