// An experiment's verdict and intervals, and the buttons that end it.

import { link, open } from "../../lib/address.js";
import { post, send } from "../../lib/api.js";
import { el, put } from "../../lib/dom.js";
import { date, sentence, signedPercent } from "../../lib/format.js";
import { intervalBar } from "../../parts/charts.js";
import { button } from "../../parts/forms.js";
import { failure, hint, panel } from "../../parts/layout.js";
import { CONTROL, path } from "./definition.js";
import { drafts } from "./drafts.js";

const METRICS = { click_rate: "Click rate", orders_per_user: "Orders per user", revenue_per_user: "Revenue per user" };

function lifts(name, lift) {
  const intervals = Object.keys(METRICS).map((metric) => lift[metric] ?? {});
  // The rows share a scale. It stops at ±100%, or one wide interval would shrink the others to dots.
  const reach = Math.min(Math.max(0.05, ...intervals.flatMap(({ low, high }) => [-(low ?? -1), high ?? 1])) * 1.1, 1);
  const row = (label, at) => {
    const { estimate, low, high } = intervals[at];
    const range = high == null ? "too early to say" : `${signedPercent(low)} to ${signedPercent(high)}`;
    const figures = el("td", {}, el("strong", {}, estimate == null ? "–" : signedPercent(estimate)), el("small", {}, range));
    return el("tr", {}, el("th", { scope: "row" }, label), el("td", {}, intervalBar(intervals[at], reach)), figures);
  };
  return el("table.lifts", {}, el("caption", {}, `${name} against the control`), el("tbody", {}, Object.values(METRICS).map(row)));
}

function endings(stored, { experiment, verdict }) {
  const outcome = el("div");
  async function end(variant) {
    try {
      await send(post(path(stored.name, "promote"), { variant, if_version: stored.version }));
      drafts.forget(stored.name);
      open(link("placements", { name: stored.name, tab: "report", period: experiment.id }));
    } catch (error) {
      put(outcome, failure(sentence(error.message)));
    }
  }
  const ending = (variant) =>
    button(variant === CONTROL ? "End and keep the control" : `Make ${variant} the control`, () => end(variant), variant === verdict?.winner && "primary");
  const caution = !verdict?.winner && hint("Either ends the experiment before there is a winner.");
  return [el("p.buttons", {}, [...Object.keys(stored.variants), CONTROL].map(ending)), caution, outcome];
}

export function experimentPanel(stored, report) {
  const { experiment, verdict, variants } = report;
  const { started_at: start, ended_at: end } = experiment;
  const compared = Object.entries(variants).filter(([, { lift }]) => lift);
  return panel(
    "Experiment",
    hint(end ? `It ran from ${date(start, "minute")} and ended on ${date(end, "minute")} UTC.` : `Running since ${date(start, "minute")} UTC.`),
    verdict && el(verdict.winner ? "p.verdict.decided" : "p.verdict", {}, verdict.text),
    compared.map(([name, { lift }]) => lifts(name, lift)),
    hint("Each bar is the range that the true lift lies in. It holds however often you look. A bar that is clear of the line is a real difference."),
    experiment.id === stored.experiment && endings(stored, report),
  );
}
