// Counts, interactions over time, and the state and quality of the model.

import { get, send } from "../../lib/api.js";
import { el, put } from "../../lib/dom.js";
import { counted, date, duration, phrase, precise, whole } from "../../lib/format.js";
import { barChart, lineChart, meter } from "../../parts/charts.js";
import { curl } from "../../parts/curl.js";
import { blank, facts, failure, heading, hint, notice, panel, region } from "../../parts/layout.js";
import { evaluation } from "./evaluation.js";
import { firstSteps } from "./welcome.js";

const POLL_MS = 2000;
const POLLS_PER_OVERVIEW = 15;
const STATES = { idle: "Up to date", training: "Training", stalled: "Stalled", failed: "Failed" };

function tiles(model) {
  const tile = (name, value, note) => el("div.tile", {}, el("dt", {}, name), el("dd", {}, value, note && el("small", {}, note)));
  const state = model.state === "idle" && model.error ? "failed" : model.state;
  const lag = model.pending ? `${whole(model.pending)} to learn, ${duration(model.lag_seconds)} behind` : "no lag";
  return el(
    "dl.tiles",
    {},
    ["items", "users", "interactions"].map((name) => tile(phrase(name), whole(model[name]))),
    tile("Model", el(`span.state.${state}`, {}, STATES[state]), lag),
  );
}

function alerts({ state, error, activity }) {
  const progress = activity?.total > 0 && meter(activity.done / activity.total);
  return [
    state === "stalled" && notice("There is work to do and no trainer. Start one with ", el("code", {}, "foldin train"), "."),
    error && failure(error),
    activity && el("p.notice.progress", {}, phrase(activity.stage), progress),
  ];
}

function modelFacts({ version, generation, trained_at: trained, trainer_alive: alive, report }) {
  const chosen = Object.entries(report ?? {}).filter(([, value]) => typeof value !== "object");
  return facts([
    ["Version", version],
    ["Generation", generation ? `${generation}, trained ${date(trained, "minute")} UTC` : "none trained yet"],
    ["Trainer", alive ? "running" : "not running"],
    ...chosen.map(([name, value]) => [phrase(name), typeof value === "number" && value % 1 ? precise(value) : String(value)]),
  ]);
}

function learningCurves(curve) {
  if (!curve?.length) return blank("A curve appears once there are enough interactions to validate a model on.");
  const names = [...new Set(curve.flatMap(Object.keys))].filter((name) => name !== "epoch");
  return names.map((name) => {
    const points = curve.filter((point) => Number.isFinite(point[name])).map((point) => [point.epoch, point[name]]);
    if (!points.length) return null;
    const description = `${phrase(name)}: from ${precise(points[0][1])} to ${precise(points.at(-1)[1])}`;
    return [hint(description), lineChart(description, points, "epoch")];
  });
}

function timeline({ unit, starts, counts, earlier, later, estimated }) {
  if (!counts.length) return blank("No interactions yet.");
  const bars = counts.map((value, at) => {
    const label = date(starts[at], unit);
    return { value, label, title: `${label}: ${estimated ? "about " : ""}${counted(value, "interaction")}` };
  });
  const notes = [
    `Per ${unit}, in UTC${estimated ? ", estimated from a sample" : ""}.`,
    earlier > 0 && `${whole(earlier)} from long before are not drawn.`,
    later > 0 && `${whole(later)} from long after are not drawn.`,
  ];
  const description = `Interactions per ${unit}, ${bars[0].label} to ${bars.at(-1).label}, at most ${whole(Math.max(...counts))}`;
  return [hint(notes.filter(Boolean).join(" ")), barChart(description, bars)];
}

/** A region that is drawn again only when its value changes, so that polling disturbs no selection. */
function following(draw) {
  const element = region();
  let shown;
  element.follow = (value) => {
    if (shown !== (shown = JSON.stringify([value]))) element.show(async () => draw(value));
  };
  return element;
}

export function overviewView(_parameters, signal) {
  const [status, overview] = [get("model"), get("console/overview")];
  const trouble = following((message) => message && failure(message));
  const counts = following((model) => [tiles(model), alerts(model)]);
  const steps = following((stored) => !stored.interactions && firstSteps(stored));
  const [activity, model, curves, quality] = [timeline, modelFacts, learningCurves, evaluation].map(following);
  const panels = [
    panel("Interactions over time", activity, curl(overview)),
    el("div.columns.even", {}, panel("Model", model, curl(status)), panel("Learning curve", curves)),
    panel("Latest evaluation", quality),
  ];
  const details = el("div.stack");
  let polls = 0;
  let more;

  async function refresh() {
    const found = await send(status, signal);
    counts.follow(found);
    steps.follow({ items: found.items > 0, interactions: found.interactions > 0 });
    model.follow(found);
    curves.follow(found.report?.curve);
    if (!found.interactions) return put(details);
    if (!details.children.length || ++polls % POLLS_PER_OVERVIEW === 0) more = await send(overview, signal);
    activity.follow(more.timeline);
    quality.follow({ report: more.evaluation, validation: found.report?.validation });
    if (!details.children.length) put(details, panels);
  }

  async function poll() {
    if (!document.hidden) await refresh().then(() => trouble.follow(null), (error) => trouble.follow(error.message));
    if (!signal.aborted) setTimeout(poll, POLL_MS);
  }

  poll();
  return [heading("Overview", "What foldin has stored, and how its model is doing."), trouble, counts, steps, details];
}
