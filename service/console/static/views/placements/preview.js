// What a placement would answer with its unsaved edits. Nothing is logged, and nothing counts as shown.

import { here, remember } from "../../lib/address.js";
import { lookUp, post, send } from "../../lib/api.js";
import { el, put } from "../../lib/dom.js";
import { afterPause } from "../../lib/timing.js";
import { card, titleOf } from "../../parts/cards.js";
import { itemFinder } from "../../parts/finders.js";
import { button, controls, input } from "../../parts/forms.js";
import { blank, hint, notice, panel, region } from "../../parts/layout.js";
import { RANKINGS, path, settingsOf } from "./definition.js";

const ORIGINS = { pin: "pinned", explore: "exploring", fallback: "fallback" };

/** A panel whose `show(definition, variant)` ranks. `sample` has an `item` and a `user` for rankings that need one. */
export function previewPanel(name, sample) {
  const list = region();
  const [subject, search] = [el("p.hint"), el("details")];
  let latest;

  async function build(signal) {
    const { definition, variant } = latest;
    const { parameters } = here();
    const { ranking, fallback, pins } = settingsOf(definition, variant);
    const aboutItem = RANKINGS[ranking].needsItem || RANKINGS[fallback]?.needsItem || JSON.stringify(definition).includes('"$item"');
    const item = aboutItem ? parameters.get("item") ?? sample.item : undefined;
    const user = parameters.get("user") ?? undefined;
    const lacksUser = RANKINGS[ranking].needsUser && !user;
    const query = { placement: definition, variant, user_id: user, item_ids: item && [item], at: parameters.get("at") ?? undefined };
    search.hidden = !aboutItem;
    if (lacksUser && !fallback) return blank("This ranking needs a user. Name one above, and add a fallback for strangers.");
    const answer = await send(post(path(name, "preview"), query), signal);
    const known = await lookUp([item, ...answer.items.map(({ id }) => id), ...pins.map((pin) => pin.item_id)].filter(Boolean), signal);
    subject.textContent = item ? `Beside ${titleOf(known.get(item))}` : "";
    const absent = pins.filter((pin) => !answer.items.some(({ id, via }) => id === pin.item_id && via === "pin"));
    const line = ({ id, via }) => card(known.get(id), { aside: via && el(`span.badge.${via}`, {}, ORIGINS[via]) });
    return [
      answer.warnings?.map((warning) => notice(warning)),
      absent.map((pin) =>
        notice(`${titleOf(known.get(pin.item_id))} is not pinned here. Check its dates, its position, the filter, and that it is available.`),
      ),
      lacksUser && notice("This ranking needs a user, so a stranger gets the fallback."),
      answer.items.length ? el("ol.cards", {}, answer.items.map(line)) : blank("The list is empty. A fallback would fill it."),
    ];
  }

  const refresh = afterPause(() => list.isConnected && list.show(build));

  function choose(changes) {
    remember(changes);
    refresh();
  }

  function sampleUser() {
    user.querySelector("input").value = sample.user;
    choose({ user: sample.user });
  }

  function itemChosen({ id }) {
    search.open = false;
    choose({ item: id });
  }

  const { parameters } = here();
  const user = input("As the user", parameters.get("user"), (id) => choose({ user: id }), { placeholder: "a stranger" });
  const finder = itemFinder({ label: "Find an item to preview", parameter: "about", n: 4, onlyMatches: true, action: (item) => ({ onclick: () => itemChosen(item) }) });
  const element = panel(
    "Preview",
    controls(user, input("On the day", parameters.get("at"), (at) => choose({ at }), { type: "date" })),
    hint("Previews are not counted in the report. ", sample.user && button("Try a real user", sampleUser, "plain")),
    subject,
    put(search, el("summary", {}, "Choose another item"), finder),
    list,
  );
  element.classList.add("preview");
  element.show = (definition, variant) => {
    const first = !latest;
    latest = { definition, variant };
    if (first) return list.show(build);
    list.setAttribute("aria-busy", "true");
    refresh();
  };
  return element;
}
