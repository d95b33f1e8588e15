// Unsaved edits, kept for this tab so that a reload or a look at the report loses none.

import { parseJson } from "../../lib/json.js";

const slot = (name) => `foldin draft ${name}`;

/** A draft is a `definition` and the `version` that it was begun from. */
export const drafts = {
  get: (name) => parseJson(sessionStorage.getItem(slot(name)) ?? "null"),
  set: (name, draft) => sessionStorage.setItem(slot(name), JSON.stringify(draft)),
  forget: (name) => sessionStorage.removeItem(slot(name)),
};
