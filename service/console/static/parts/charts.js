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

/** The least round number from `value` up. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= value);
}

/** `bars` are `{ value, label, title }`. */
export function barChart(description, bars) {
  const top = ceiling(2 * Math.ceil(Math.max(1, ...bars.map(({ value }) => value)) / 2)); // The middle level is whole too.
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

const COLOURS = 5;
const MOST_DOTS = 45;
const colour = (at) => `series-${at % COLOURS}`;

/** The colour of the series at this position, for a legend or a table. */
export const swatch = (at) => el(`span.swatch.${colour(at)}`, { "aria-hidden": "true" });

/** One line for each of `series`, which are `{ name, values }` with a value or null for each label. */
export function seriesChart(title, labels, series, format) {
  const all = series.flatMap(({ values }) => values).filter((value) => value != null);
  const top = ceiling(Math.max(...all) > 0 ? Math.max(...all) : 1);
  const bottom = Math.min(...all) < 0 ? -ceiling(-Math.min(...all)) : 0; // Returns can outweigh a day's sales.
  const slot = 100 / labels.length;
  const place = (value, at) => `${slot * (at + 0.5)},${(100 * (top - value)) / (top - bottom)}`;

  function line({ values }, position) {
    const path = (step) => values.map((value, at) => (value == null ? "" : step(place(value, at), values[at - 1] != null))).join("");
    return [
      svg("path", { class: `line ${colour(position)}`, d: path((point, joined) => `${joined ? "L" : "M"}${point}h0`) }),
      labels.length <= MOST_DOTS && svg("path", { class: `line dots ${colour(position)}`, d: path((point) => `M${point}h0`) }),
    ];
  }

  function tooltip(label, at) {
    const lines = series.map(({ name, values }) => `${name}: ${values[at] == null ? "–" : format.value(values[at])}`);
    return svg("rect", { class: "column", x: slot * at, y: 0, width: slot, height: 100 }, svg("title", {}, [label, ...lines].join("\n")));
  }

  const ends = [...new Set([labels[0], labels.at(-1)])];
  const levels = [top, (top + bottom) / 2, bottom].map(format.level);
  return [
    frame(`${title}, ${ends.join(" to ")}`, levels, ends, [series.map(line), labels.map(tooltip)]),
    series.length > 1 && el("p.legend", {}, series.map(({ name }, at) => el("span", {}, swatch(at), name))),
  ];
}

/** An interval around zero, on a scale from `-reach` to `reach`. A missing end lies beyond the scale. */
export function intervalBar({ estimate, low, high }, reach) {
  const place = (value) => (Math.min(Math.max(value / reach, -1), 1) + 1) / 2;
  const kind = low > 0 ? "above" : high != null && high < 0 ? "below" : "around";
  const range = styled(styled(el("span.range"), "--low", place(low ?? -reach)), "--high", place(high ?? reach));
  return el(`div.interval-bar.${kind}`, { "aria-hidden": "true" }, range, estimate != null && styled(el("span.estimate"), "--at", place(estimate)));
}
