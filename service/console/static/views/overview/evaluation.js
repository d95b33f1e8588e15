// The latest evaluation, beside popularity.

import { el } from "../../lib/dom.js";
import { date, phrase } from "../../lib/format.js";
import { meter } from "../../parts/charts.js";
import { snippet } from "../../parts/curl.js";
import { hint } from "../../parts/layout.js";

function comparison(name, { model, popularity }) {
  const row = (metric) => {
    const top = Math.max(model[metric], popularity[metric]) || 1;
    const cell = (value, kind) => el("td", {}, el("div.measure", {}, meter(value / top, kind), value?.toFixed(3) ?? "–"));
    return el("tr", {}, el("th", { scope: "row" }, phrase(metric)), cell(model[metric]), cell(popularity[metric], "muted"));
  };
  const head = el("tr", {}, [phrase(name), "foldin", "Popularity"].map((text) => el("th", { scope: "col" }, text)));
  return el("table", {}, el("thead", {}, head), el("tbody", {}, Object.keys(model).map(row)));
}

const tables = (results) => el("div.tables", {}, Object.entries(results).map(([name, found]) => comparison(name, found)));

/** Until `foldin evaluate` has made a `report`, the training's own `validation` stands in. */
export function evaluation({ report, validation = {} }) {
  if (report) {
    const when = date(report.evaluated_at, "minute");
    return [hint(`Lists of ${report.n}, against held-out interactions, ${when} UTC. Higher is better.`), tables(report.results)];
  }
  const validated = Object.keys(validation).length > 0;
  return [
    validated && hint("From the last training, on a small sample of the interactions that also tuned it. Higher is better."),
    validated && tables(validation),
    hint(validated ? "For an independent test on your latest data:" : "None yet. To test foldin on your latest data:"),
    snippet("foldin evaluate"),
  ];
}
