// The settings of the control or of one variant.

import { el, put } from "../../lib/dom.js";
import { parseJson } from "../../lib/json.js";
import { checkbox, controls, input, numberInput, percentInput, select } from "../../parts/forms.js";
import { hint, panel } from "../../parts/layout.js";
import { RANKINGS, takes } from "./definition.js";
import { filterForm } from "./filter-form.js";
import { pinsForm } from "./pins-form.js";

const RANKING_OPTIONS = Object.entries(RANKINGS).map(([name, { label }]) => [name, label]);
const WITH_CONTROLS = ["n", "filter", "days", "exclude_seen", "diversity", "fields"];

const picked = (params, wanted) => Object.fromEntries(Object.entries(params).filter(([name, value]) => value !== undefined && wanted(name)));

/** `current()` gives the settings as they are now, and `change` takes the keys that were edited. */
export function settingsForm(current, change, examples) {
  const { ranking, params, fallback, pins, rotate, explore } = current();
  const changeParams = (changes) => change({ params: picked({ ...current().params, ...changes }, () => true) });
  const specific = el("div.rows");

  function showSpecific() {
    const settings = current();
    const usual = settings.ranking === "recommend";
    const { days, exclude_seen: excluded = usual } = settings.params;
    const seen = Array.isArray(excluded) ? `Leave out what the user met with: ${excluded.join(", ")}` : "Leave out what the user has seen or bought";
    put(
      specific,
      takes(settings, "days") && controls(numberInput("Days to count over", days, (value) => changeParams({ days: value }), { min: 0, step: "any", placeholder: "30 for popular, 7 for trending" })),
      settings.ranking !== "again" && checkbox(seen, Boolean(excluded), (on) => changeParams({ exclude_seen: on === usual ? undefined : on })),
    );
  }

  /** Another ranking or fallback takes other parameters. */
  function rankingChosen(changes) {
    change(changes);
    if (changes.ranking === "again") changeParams({ exclude_seen: undefined }); // It would leave nothing.
    showSpecific();
    others.querySelector("input").value = othersText();
  }

  function fieldsTyped(text) {
    const fields = text.split(",").map((name) => name.trim()).filter(Boolean);
    changeParams({ fields: fields.length ? fields : undefined });
  }

  const othersText = () => JSON.stringify(picked(current().params, (name) => !WITH_CONTROLS.includes(name)));

  function othersTyped(text, box) {
    try {
      change({ params: { ...picked(current().params, (name) => WITH_CONTROLS.includes(name)), ...parseJson(text.trim() || "{}") } });
      box.setCustomValidity("");
    } catch {
      box.setCustomValidity('Write JSON, such as {"max_per": {"brand": 2}}.');
    }
  }

  const others = input("Other parameters, as JSON", othersText(), othersTyped, { class: "code" });
  showSpecific();
  return [
    panel(
      "Ranking",
      controls(
        select("Show", ranking, RANKING_OPTIONS, (name) => rankingChosen({ ranking: name })),
        numberInput("Number of items", params.n, (n) => changeParams({ n }), { min: 1, placeholder: 10 }),
      ),
      controls(select("Fill empty slots with", fallback ?? "", [["", "Nothing"], ...RANKING_OPTIONS], (name) => rankingChosen({ fallback: name || null }))),
      specific,
    ),
    panel("Filter", hint("Only items that meet every condition are shown."), filterForm(params.filter, examples, (filter) => changeParams({ filter }))),
    panel("Pins", hint("A pinned item takes its position between its dates, in UTC."), pinsForm(pins, (edited) => change({ pins: edited }))),
    panel(
      "Freshness",
      checkbox("Rotate: lower what a user has been shown here and ignored", rotate, (on) => change({ rotate: on })),
      controls(
        percentInput("Slots for little-seen items", explore, (share) => change({ explore: share })),
        percentInput("Diversity", params.diversity ?? 0, (share) => changeParams({ diversity: share || undefined })),
      ),
    ),
    panel(
      "For your page",
      controls(input("Fields to return", params.fields?.join(", "), fieldsTyped, { placeholder: "title, price" })),
      controls(others),
    ),
  ];
}
