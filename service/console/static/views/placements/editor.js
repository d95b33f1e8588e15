// Edits a placement beside a live preview.

import { here, open, remember } from "../../lib/address.js";
import { get, send } from "../../lib/api.js";
import { el, put } from "../../lib/dom.js";
import { sentence } from "../../lib/format.js";
import { curl } from "../../parts/commands.js";
import { button, checkbox } from "../../parts/forms.js";
import { failure, notice } from "../../parts/layout.js";
import { BLANK, CONTROL, RANKINGS, changed, definitionOf, path, placementRequest, same, settingsOf } from "./definition.js";
import { drafts } from "./drafts.js";
import { previewPanel } from "./preview.js";
import { settingsForm } from "./settings-form.js";
import { variantsPanel } from "./variants-form.js";

const SAMPLED_ITEMS = 200;
const CONFLICT = 409;

/** Each field of these items, with the values that it has. */
function examplesOf(items) {
  const examples = new Map([["id", items.map(({ id }) => id)]]);
  for (const [name, value] of items.flatMap(({ fields }) => Object.entries(fields))) {
    const values = value?.constructor === Object ? Object.keys(value) : [value ?? []].flat();
    if (name !== "text") examples.set(name, [...(examples.get(name) ?? []), ...values]);
  }
  return examples;
}

/** The label of the button says what saving does to the experiment. */
function saveLabel(saved, definition) {
  if (same(saved.variants, definition.variants)) return "Save";
  if (!Object.keys(definition.variants).length) return "Save and end the experiment";
  return Object.keys(saved.variants).length ? "Save and restart the experiment" : "Save and start the experiment";
}

/** `stored` is null for a placement that is not saved yet. `onSaved` gets each new version. */
export async function editor(name, stored, onSaved, signal) {
  const [{ items }, { users }] = await Promise.all([
    send(get("console/items", { n: SAMPLED_ITEMS }), signal),
    send(get("console/users", { n: 1 }), signal),
  ]);
  const [examples, sample] = [examplesOf(items), { item: items[0]?.id, user: users[0]?.id }];
  let saved = stored ? definitionOf(stored) : BLANK;
  let { definition, version } = drafts.get(name) ?? { definition: saved, version: stored?.version ?? 0 };
  let variant, variants;
  const [form, outcome, state] = [el("div.stack"), el("div.stack"), el("span.hint", { role: "status" })];
  const [saveButton, discardButton] = [button("Save", save, "primary"), button("Discard changes", discard, "plain")];
  const preview = previewPanel(name, sample);

  function update(edited) {
    definition = edited;
    const unsaved = version === 0 || !same(definition, saved);
    if (unsaved) drafts.set(name, { definition, version });
    else drafts.forget(name);
    state.textContent = unsaved ? "Not saved yet" : `Version ${version} is live`;
    saveButton.textContent = saveLabel(saved, definition);
    saveButton.disabled = discardButton.hidden = !unsaved;
    variants.follow(definition.variants);
    preview.show(definition, variant);
    put(outcome);
  }

  const change = (changes) => update(changed(definition, variant, changes));

  function choose(chosen, allVariants) {
    definition = { ...definition, variants: allVariants };
    variant = Object.hasOwn(allVariants, chosen) ? chosen : CONTROL;
    remember({ variant: variant !== CONTROL && variant });
    variants = variantsPanel(() => definition.variants, variant, { choose, changeShare: (share) => change({ share }) });
    const settings = settingsForm(() => settingsOf(definition, variant), change, examples);
    const { needsItem } = RANKINGS[definition.ranking];
    settings.at(-1).append(
      checkbox("Public: browsers may ask for it with the public key", definition.public, (on) => update({ ...definition, public: on })),
      curl(get(path(name, "ranking"), { user_id: sample.user, item_ids: needsItem ? sample.item : null })),
    );
    // During an experiment its panel comes first, because it says whose settings are below.
    put(form, Object.keys(allVariants).length ? [variants, settings] : [settings, variants]);
    update(definition);
    if (form.isConnected) variants.scrollIntoView({ block: "nearest" });
  }

  async function save() {
    const invalid = [...form.querySelectorAll(".control input")].find((input) => !input.checkValidity());
    if (invalid) return invalid.reportValidity();
    saveButton.disabled = true;
    const sent = definition;
    try {
      const answer = await send(placementRequest(name, "PUT", { ...sent, if_version: version }));
      [saved, version] = [definitionOf(answer), answer.version];
      update(definition === sent ? saved : definition); // Editing may have gone on meanwhile.
      put(outcome, answer.warnings?.map((warning) => notice(sentence(warning))));
      onSaved(answer);
    } catch (error) {
      saveButton.disabled = false;
      const conflict = "Someone else has saved this placement since you opened it. Discard your changes to see theirs.";
      put(outcome, failure(error.status === CONFLICT ? conflict : sentence(error.message)));
    }
  }

  function discard() {
    drafts.forget(name);
    open(location.hash);
  }

  choose(here().parameters.get("variant"), definition.variants);
  return [el("div.columns.even.editor", {}, form, preview), el("div.savebar", {}, outcome, el("p.buttons", {}, saveButton, discardButton, state))];
}
