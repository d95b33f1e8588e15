// The latest evaluation, beside popularity.

import { meter } from "./charts.js";
import { snippet } from "./curl.js";
import { el } from "./dom.js";
import { date, phrase } from "./format.js";
import { blank, hint } from "./parts.js";

function comparison(name, { model, popularity }) {
  const row = (metric) => {
    const top = Math.max(model[metric], popularity[metric]) || 1;
    const cell = (value, kind) => el("td", {}, el("div.measure", {}, meter(value / top, kind), value?.toFixed(3) ?? "–"));
    return el("tr", {}, el("th", { scope: "row" }, phrase(metric)), cell(model[metric]), cell(popularity[metric], "muted"));
  };
  const head = el("tr", {}, [phrase(name), "foldin", "Popularity"].map((text) => el("th", { scope: "col" }, text)));
  return el("table", {}, el("thead", {}, head), el("tbody", {}, Object.keys(model).map(row)));
}

export function evaluation(report) {
  if (!report) {
    return [blank("None yet. This command tests foldin on your own latest data:"), snippet("foldin evaluate")];
  }
  const cases = Object.entries(report.results).filter(([, found]) => found?.model && found.popularity);
  return [
    hint(`On held-out interactions, ${date(report.evaluated_at, "minute")} UTC. Higher is better.`),
    el("div.tables", {}, cases.map(([name, found]) => comparison(name, found))),
  ];
}
