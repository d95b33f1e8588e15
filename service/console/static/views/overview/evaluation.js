// The latest evaluation: foldin beside a simple rule, with how much each result rests on.

import { el } from "../../lib/dom.js";
import { counted, date, phrase } from "../../lib/format.js";
import { meter } from "../../parts/charts.js";
import { foldinCommand } from "../../parts/commands.js";
import { hint } from "../../parts/layout.js";

const FEW_CASES = 100;
const VERDICTS = { better: "foldin is better than", worse: "foldin is worse than", unclear: "The test cannot tell foldin from" };

function comparison(name, scores, { intervals, gain, size }) {
  const rankers = Object.keys(scores);
  const rule = rankers.find((ranker) => ranker !== "model");
  function row(metric) {
    const top = Math.max(...rankers.map((ranker) => scores[ranker][metric])) || 1;
    function cell(ranker) {
      const [value, interval] = [scores[ranker][metric], intervals?.[ranker]?.[metric]];
      const measure = el("div.measure", {}, meter(value / top, ranker === "model" ? "main" : "muted"), value?.toFixed(3) ?? "–");
      return el("td", {}, measure, interval && el("small.interval", {}, interval.map((end) => end.toFixed(3)).join(" to ")));
    }
    return el("tr", {}, el("th", { scope: "row" }, phrase(metric)), cell("model"), cell(rule));
  }
  const head = el("tr", {}, [phrase(name), "foldin", phrase(rule)].map((text) => el("th", { scope: "col" }, text)));
  const few = size < FEW_CASES;
  const remarks = [
    size != null && `${few ? "Only " : ""}${counted(size, "test case")}${few ? ", so these figures are rough" : ""}.`,
    gain && `${VERDICTS[gain.verdict]} “${rule}”.`,
  ];
  const caption = el(few ? "caption.rough" : "caption", {}, remarks.filter(Boolean).join(" "));
  return el("table.scores", {}, caption, el("thead", {}, head), el("tbody", {}, Object.keys(scores.model).map(row)));
}

function tables({ results, intervals, gains, questions }) {
  const table = ([name, scores]) => comparison(name, scores, { intervals: intervals?.[name], gain: gains?.[name], size: questions?.[name] });
  return el("div.tables", {}, Object.entries(results).map(table));
}

/** Until `foldin evaluate` has made a `report`, the training's own `validation` stands in. */
export function evaluation(commands, { report, validation = {} }) {
  if (report) {
    const about = `Lists of ${report.n}, against held-out interactions, ${date(report.evaluated_at, "minute")} UTC. Higher is better.`;
    return [hint(about, report.intervals && " Under each figure is its 95% interval."), tables(report)];
  }
  const validated = Object.keys(validation).length > 0;
  return [
    validated && hint("From the last training, on a small sample of the interactions that also tuned it. Take it as a rough guide. Higher is better."),
    validated && tables({ results: validation }),
    hint(validated ? "For an independent test on your latest data, with intervals:" : "None yet. To test foldin on your latest data:"),
    foldinCommand(commands, "evaluate"),
  ];
}
