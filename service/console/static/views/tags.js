// Browse features by their likeness.

import { changing, remember } from "../lib/address.js";
import { get, send } from "../lib/api.js";
import { el } from "../lib/dom.js";
import { meter } from "../parts/charts.js";
import { curl } from "../parts/commands.js";
import { featureFinder } from "../parts/finders.js";
import { blank, columns, heading, notice, panel, region } from "../parts/layout.js";

const open = (feature) => changing({ feature });

function neighbours(feature, anyField) {
  const list = region();
  const [own] = feature.split(":");
  const line = ({ id, score }) =>
    el("li", {}, el("a.card", open(id), el("span.words.title", {}, id), meter(score), el("span.score", {}, score.toFixed(2))));

  function show(any) {
    remember({ any: any ? "1" : null });
    list.show(async (signal) => {
      const request = get("features/similar", { feature, field: any ? null : own, n: 15 });
      const { items, source } = await send(request, signal);
      if (source !== "model") return [notice("The model has not learned this feature yet."), curl(request)];
      return [items.length ? el("ol.cards", {}, items.map(line)) : blank("Its field has no other value."), curl(request)];
    });
  }

  show(anyField);
  const box = el("input", { type: "checkbox", checked: anyField, onchange: () => show(box.checked) });
  return [el("h3", {}, feature), el("label.choice", {}, box, "Include other fields"), list];
}

export function tagsView(parameters) {
  const feature = parameters.get("feature");
  const finder = featureFinder({ action: open });
  const similar = feature ? neighbours(feature, parameters.has("any")) : blank("Pick a feature to see those like it.");
  return [
    heading("Tags", "Features that the same users like end up close together."),
    columns(panel("Find a feature", finder), panel("Similar features", similar)),
  ];
}
