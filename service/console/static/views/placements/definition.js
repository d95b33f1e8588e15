// A placement's definition, as the editor reads and changes it.

import { get } from "../../lib/api.js";

export const CONTROL = "control";

/** Each ranking's label, the parameters that only some rankings take, and whom or what it is about. */
export const RANKINGS = {
  recommend: { label: "Recommended for the user", takes: [] },
  similar: { label: "Similar to an item", takes: [], needsItem: true },
  together: { label: "Bought together with an item", takes: [], needsItem: true },
  again: { label: "Buy it again", takes: ["types"], needsUser: true },
  popular: { label: "Popular", takes: ["days", "types"] },
  trending: { label: "Trending", takes: ["days", "types"] },
};
const SPECIFIC = new Set(Object.values(RANKINGS).flatMap(({ takes }) => takes));

/** What a variant can change, with the words for it. */
export const VARIABLE = { ranking: "ranking", params: "rules", fallback: "fallback", pins: "pins", rotate: "rotation", explore: "exploration" };
export const BLANK = { ranking: "recommend", params: {}, fallback: null, pins: [], rotate: false, explore: 0, public: false, variants: {} };

export const path = (name, ...more) => ["placements", encodeURIComponent(name), ...more].join("/");
export const placementRequest = (name, method, body) => ({ ...get(path(name)), method, body: body && JSON.stringify(body) });

/** A stored placement without its name, version and times. */
export const definitionOf = (stored) => Object.fromEntries(Object.keys(BLANK).map((key) => [key, stored[key] ?? BLANK[key]]));

const sortKeys = (_name, value) =>
  value?.constructor === Object ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;
export const same = (a, b) => JSON.stringify(a, sortKeys) === JSON.stringify(b, sortKeys);

export const takes = ({ ranking, fallback }, name) => [ranking, fallback].some((one) => RANKINGS[one]?.takes.includes(name));

/** The settings, without the parameters that neither their ranking nor their fallback takes. */
function pruned(settings) {
  const usable = Object.entries(settings.params).filter(([name]) => !SPECIFIC.has(name) || takes(settings, name));
  return { ...settings, params: Object.fromEntries(usable) };
}

/** The settings that the control or a variant runs with. */
export const settingsOf = (definition, variant) => pruned({ ...definition, ...(variant !== CONTROL && definition.variants[variant]) });

/** A copy of the definition, with changes to the control or a variant. */
export function changed(definition, variant, changes) {
  if (variant === CONTROL) return pruned({ ...definition, ...changes });
  // A variant keeps only what differs from the control, so that it follows the control in all else.
  const settings = pruned({ ...definition, ...definition.variants[variant], ...changes });
  const inherited = { ...definition, params: pruned({ ...settings, params: definition.params }).params };
  const own = ["share", ...Object.keys(VARIABLE)].filter((key) => !same(settings[key], inherited[key]));
  return { ...definition, variants: { ...definition.variants, [variant]: Object.fromEntries(own.map((key) => [key, settings[key]])) } };
}
