// What a placement has earned: totals, each variant's figures, and charts by day.

import { amended, here, open } from "../../lib/address.js";
import { get, send } from "../../lib/api.js";
import { el } from "../../lib/dom.js";
import { counted, date, money, percent, precise, sentence, short, whole } from "../../lib/format.js";
import { repeat, sleep } from "../../lib/timing.js";
import { seriesChart, swatch } from "../../parts/charts.js";
import { curl } from "../../parts/commands.js";
import { select } from "../../parts/forms.js";
import { blank, failure, following, hint, notice, panel, tiles } from "../../parts/layout.js";
import { path } from "./definition.js";
import { experimentPanel } from "./experiment.js";

const REFRESH_MS = 4000;
const REPORT_SECONDS = 300;
const COLUMNS = [
  ["Users", "users", whole],
  ["Lists shown", "rankings", whole],
  ["Clicks", "clicks", whole],
  ["Click rate", "click_rate", percent],
  ["Orders", "orders", whole],
  ["Revenue", "revenue", money],
];

function periods(experiments, chosen) {
  const label = ({ started_at: start, ended_at: end }) => `Experiment from ${date(start, "minute")}${end ? ` to ${date(end, "minute")}` : ", running"}`;
  const running = experiments.find(({ ended_at: end }) => !end);
  const options = [
    ["", running ? label(running) : "Since the last experiment"],
    ...experiments.filter((experiment) => experiment !== running).map((experiment) => [String(experiment.id), label(experiment)]),
    ["all", "All time"],
  ];
  return experiments.length > 0 && el("div.period", {}, select("Period", chosen ?? "", options, (period) => open(amended({ period }))));
}

function totals(variants) {
  const [rankings, clicks, orders, revenue] = ["rankings", "clicks", "orders", "revenue"].map((name) =>
    Object.values(variants).reduce((sum, figures) => sum + figures[name], 0),
  );
  return tiles(
    ["Lists shown", whole(rankings)],
    ["Click rate", rankings ? percent(clicks / rankings) : "–", counted(clicks, "click")],
    ["Orders", whole(orders), "within 7 days of a click"],
    ["Revenue", money(revenue), "less returns"],
  );
}

function table(variants) {
  const head = el("tr", {}, ["Variant", ...COLUMNS.map(([label]) => label)].map((label) => el("th", { scope: "col" }, label)));
  const row = ([name, figures], at) =>
    el("tr", {}, el("th", { scope: "row" }, swatch(at), name), COLUMNS.map(([, key, format]) => el("td", {}, format(figures[key] ?? 0))));
  return el("div.scrolling", {}, el("table.figures", {}, el("thead", {}, head), el("tbody", {}, Object.entries(variants).map(row))));
}

function charts({ variants, daily }) {
  const days = daily.map(({ day }) => date(day));
  // A day with no list has no click rate, rather than one of zero.
  const valueOn = (figures, key) => (figures?.rankings ? figures[key] : null);
  const chart = (title, key, formats) => {
    const series = Object.keys(variants).map((name) => ({ name, values: daily.map((day) => valueOn(day.variants[name], key)) }));
    return panel(title, seriesChart(title, days, series, formats));
  };
  return el(
    "div.columns.even",
    {},
    chart("Click rate by day", "click_rate", { level: (rate) => `${precise(rate * 100)}%`, value: percent }),
    chart("Revenue by day", "revenue", { level: short, value: money }),
  );
}

export function report(name, stored, signal) {
  const period = here().parameters.get("period");
  const request = get(path(name, "report"), { experiment: period });
  const trouble = following((message) => message && failure(`${sentence(message)} The figures below may be out of date.`));
  const choice = following((experiments) => periods(experiments, period));
  const body = following((found) => {
    const served = Object.values(found.variants).some(({ rankings }) => rankings > 0);
    return [
      found.warnings?.map((warning) => notice(warning)),
      totals(found.variants),
      found.experiment && experimentPanel(stored, found),
      served ? charts(found) : blank("Nothing was shown in this period. Figures appear here within seconds of a request."),
      panel("By variant", table(found.variants), hint("A click is an interaction that carries the list's ranking_id. Days are in UTC."), curl(request)),
    ];
  });

  async function refresh() {
    const started = performance.now();
    try {
      const found = await send({ ...request, timeoutSeconds: REPORT_SECONDS }, signal);
      choice.follow(found.experiments);
      body.follow({ ...found, from: null, until: null }); // These move with the clock, and are not drawn.
      trouble.follow(null);
    } catch (error) {
      trouble.follow(error.message);
      body.removeAttribute("aria-busy");
    }
    // A busy shop's report takes long to compute, and an open tab must not keep the database at it.
    await sleep(2 * (performance.now() - started));
  }

  body.setAttribute("aria-busy", "true");
  repeat(refresh, REFRESH_MS, signal);
  return [trouble, choice, body];
}
