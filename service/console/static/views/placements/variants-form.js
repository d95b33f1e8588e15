// Chooses between the control and the variants of an experiment, and adds or removes one.

import { percent } from "../../lib/format.js";
import { button, controls, percentInput } from "../../parts/forms.js";
import { chip, chips, field, following, hint, panel } from "../../parts/layout.js";
import { CONTROL, VARIABLE } from "./definition.js";

export const NAME = { pattern: "[A-Za-z0-9][A-Za-z0-9_\\-]{0,63}", title: "Letters, digits, - and _, starting with a letter or a digit", required: true };

const controlShare = (variants) => 1 - Number(Object.values(variants).reduce((sum, { share }) => sum + share, 0).toFixed(9));

function differences(own) {
  const words = Object.keys(VARIABLE).filter((key) => key in own).map((key) => VARIABLE[key]);
  return words.length ? `It has its own ${words.join(", ")}, and follows the control in the rest.` : "It is still the same as the control. Change it below.";
}

/**
 * A panel whose `follow(variants)` keeps it current.
 * `choose(name, variants)` moves the editor to a variant, and `changeShare` edits the chosen one's share.
 */
export function variantsPanel(current, chosen, { choose, changeShare }) {
  function drawChoices(variants) {
    const shares = [[CONTROL, controlShare(variants)], ...Object.entries(variants).map(([name, { share }]) => [name, share])];
    if (shares.length === 1) return hint("To test a change on some of your users, add a variant.");
    const choice = ([name, share]) => chip({ onclick: () => choose(name, current()), "aria-pressed": String(name === chosen) }, name, percent(share, 0));
    return [chips(shares.map(choice)), hint(chosen === CONTROL ? "You are editing the control." : `You are editing ${chosen}. ${differences(variants[chosen])}`)];
  }

  function add(name) {
    const variants = current();
    const exists = name === CONTROL || Object.hasOwn(variants, name);
    choose(name, exists ? variants : { ...variants, [name]: { share: Math.floor(controlShare(variants) * 50) / 100 } });
  }

  const remove = () => choose(CONTROL, Object.fromEntries(Object.entries(current()).filter(([name]) => name !== chosen)));
  const choices = following(drawChoices);
  const element = panel(
    "Experiment",
    choices,
    chosen === CONTROL
      ? field("Name of a new variant", { ...NAME, placeholder: "best-sellers", button: "Add variant", entered: add })
      : controls(percentInput("Share of users", current()[chosen].share, changeShare), button("Remove variant", remove, "plain")),
  );
  element.follow = choices.follow;
  return element;
}
