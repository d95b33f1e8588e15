// What is wrong with foldin, above every view.

import { el } from "../lib/dom.js";
import { date, sentence } from "../lib/format.js";
import { foldinCommand } from "./commands.js";
import { failure, following, notice } from "./layout.js";

export function alerts({ status, commands }) {
  function draw({ trouble, readAt, trainerMissing, waiting, error }) {
    if (trouble) return failure(`${sentence(trouble)}${readAt ? ` This page may be out of date: the last answer came on ${date(readAt, "second")} UTC.` : ""}`);
    const cause = waiting ? "There is work to do and no trainer is running." : "No trainer is running.";
    const start = el("details", {}, el("summary", {}, "Start one"), foldinCommand(commands, "train"));
    return [error && failure(sentence(error)), trainerMissing && notice(`${cause} Nothing new is learned until one starts.`, start)];
  }

  const element = following(draw);
  status.subscribe(({ model, readAt, trouble }) =>
    element.follow(
      trouble ? { trouble, readAt } : { trainerMissing: !model.trainer_alive, waiting: model.state === "stalled", error: model.error },
    ),
  );
  return element;
}
