// Charts. Shapes stretch with the page and labels are ordinary text, so both stay sharp on a phone.

import { el, styled, svg } from "../lib/dom.js";
import { short } from "../lib/format.js";

const PLOT = { viewBox: "0 0 100 100", preserveAspectRatio: "none" };

/** A bar that is `share` of its track. */
export const meter = (share, kind = "main") =>
  styled(el(`span.meter.${kind}`, { "aria-hidden": "true" }), "--share", Math.min(Math.max(share, 0), 1));

function frame(description, levels, ends, shapes) {
  const labels = (kind, texts) => el(`div.${kind}`, { "aria-hidden": "true" }, texts.map((text) => el("span", {}, text)));
  const grid = [0, 50, 100].map((y) => svg("line", { class: "grid", x1: 0, x2: 100, y1: y, y2: y }));
  const plot = svg("svg", { ...PLOT, role: "img", "aria-label": description }, grid, shapes);
  return el("div.chart", {}, labels("levels", levels), plot, labels("ends", ends));
}

/** The least round number from `value` up whose half is round too. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 2)));
  return [2, 3, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= value && top % 2 === 0);
}

/** `bars` are `{ value, label, title }`. */
export function barChart(description, bars) {
  const top = ceiling(Math.max(...bars.map(({ value }) => value)));
  const slot = 100 / bars.length;
  const width = Math.min(slot * 0.78, 6);
  const shapes = bars.map(({ value, title }, at) => {
    const height = value && Math.max((100 * value) / top, 0.6);
    return svg("rect", { x: slot * (at + 0.5) - width / 2, y: 100 - height, width, height }, svg("title", {}, title));
  });
  const ends = new Set([bars[0].label, bars.at(-1).label]);
  return frame(description, [top, top / 2, 0].map(short), [...ends], shapes);
}

/** `points` are `[x, y]`, in order of x. */
export function lineChart(description, points, xName) {
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  const margin = (Math.max(...ys) - Math.min(...ys)) * 0.06 || Math.abs(ys[0]) * 0.1 || 1;
  const [low, high] = [Math.min(...ys) - margin, Math.max(...ys) + margin];
  const place = ([x, y]) => `${(100 * (x - xs[0])) / (xs.at(-1) - xs[0] || 1)},${(100 * (high - y)) / (high - low)}`;
  const line = svg("path", { class: "line", d: `M${points.map(place).join("L")}h0` });
  const ends = [...new Set([xs[0], xs.at(-1)])].map((x) => `${xName} ${x}`);
  const decimals = Math.max(1 - Math.floor(Math.log10(high - low)), 0);
  return frame(description, [high, (high + low) / 2, low].map((y) => y.toFixed(decimals)), ends, line);
}
