// Counts, interactions over time, and the state and quality of the model.

import { get, send } from "../../lib/api.js";
import { el } from "../../lib/dom.js";
import { counted, date, duration, phrase, precise, whole } from "../../lib/format.js";
import { barChart, lineChart, meter } from "../../parts/charts.js";
import { curl } from "../../parts/commands.js";
import { blank, facts, failure, following, heading, hint, panel, tiles } from "../../parts/layout.js";
import { evaluation } from "./evaluation.js";
import { topItems } from "./top-items.js";
import { firstSteps } from "./welcome.js";

const OVERVIEW_MS = 30_000;
const STATES = { idle: "Up to date", training: "Training", stalled: "No trainer", failed: "Failed", unknown: "Unknown" };

function stateOf({ state, error, trainer_alive: alive }) {
  if (!alive) return "stalled";
  return error ? "failed" : state;
}

function summary({ model, stale }) {
  const state = stale ? "unknown" : stateOf(model);
  const lag = model.pending ? `${whole(model.pending)} to learn, ${duration(model.lag_seconds)} behind` : "no lag";
  const { activity } = model;
  return [
    tiles(
      ...["items", "users", "interactions"].map((name) => [phrase(name), whole(model[name]), stale && "last known"]),
      ["Model", el(`span.state.${state}`, {}, STATES[state]), !stale && lag],
    ),
    // A trainer that was killed leaves its last progress behind.
    activity && !stale && model.trainer_alive &&
      el("p.notice.progress", {}, phrase(activity.stage), activity.total > 0 && meter(activity.done / activity.total)),
  ];
}

function modelFacts({ model, stale }) {
  const { version, generation, trained_at: trained, trainer_alive: alive, report } = model;
  const chosen = Object.entries(report ?? {}).filter(([, value]) => typeof value !== "object");
  return facts([
    ["Version", version],
    ["Generation", generation ? `${generation}, trained ${date(trained, "minute")} UTC` : "none trained yet"],
    ["Trainer", stale ? "unknown" : alive ? "running" : "not running"],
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

export function overviewView(_parameters, { signal, status, commands }) {
  const request = get("console/overview");
  const steps = following((done) => !(done.interactions && done.asked) && firstSteps(commands, done));
  const quality = following((reports) => evaluation(commands, reports));
  const trouble = following((message) => message && failure(message));
  const [counts, activity, modelPanel, curves] = [summary, timeline, modelFacts, learningCurves].map(following);
  const top = topItems();
  const details = el(
    "div.stack",
    { hidden: true },
    panel("Interactions over time", activity, curl(request)),
    top,
    el("div.columns.even", {}, panel("Model", modelPanel, curl(get("model"))), panel("Learning curve", curves)),
    panel("Latest evaluation", quality),
  );
  let [progress, overview, overviewDue] = [{}, null, 0];

  async function refresh(model) {
    if (!progress.asked) {
      progress = { ...progress, ...(await send(get("console/steps"), signal)) };
      if (model.interactions && !progress.asked) progress.user ??= (await send(get("console/users", { n: 1 }), signal)).users[0]?.id;
    }
    steps.follow({ ...progress, interactions: model.interactions > 0 });
    if (!model.interactions) return;
    if (Date.now() >= overviewDue) {
      overviewDue = Date.now() + OVERVIEW_MS;
      overview = send(request, signal);
      top.refresh();
    }
    const found = await overview;
    activity.follow(found.timeline);
    quality.follow({ report: found.evaluation, validation: model.report?.validation });
  }

  async function update({ model, trouble: cause }) {
    if (!model) return;
    const stale = Boolean(cause);
    for (const part of [counts, details]) part.classList.toggle("stale", stale);
    details.hidden = !model.interactions;
    counts.follow({ model, stale });
    modelPanel.follow({ model, stale });
    curves.follow(model.report?.curve);
    try {
      if (!stale) await refresh(model);
      trouble.follow(null);
    } catch (error) {
      overviewDue = 0;
      trouble.follow(error.message);
    }
  }

  status.subscribe(update);
  return [heading("Overview", "What foldin has stored, and how its model is doing."), trouble, counts, steps, details];
}
