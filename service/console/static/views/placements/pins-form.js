// Pinned items: their positions and dates, and a search to add another.

import { lookUp } from "../../lib/api.js";
import { el } from "../../lib/dom.js";
import { card } from "../../parts/cards.js";
import { itemFinder } from "../../parts/finders.js";
import { button, controls, input, numberInput } from "../../parts/forms.js";
import { region } from "../../parts/layout.js";

/** A time as a `datetime-local` input holds it. foldin reads a time without a zone as UTC. */
function inUtc(written) {
  const moment = new Date(typeof written === "number" ? written * 1000 : written.replace(/([T ][\d:.]+)$/, "$1Z"));
  return moment.toJSON()?.slice(0, 16);
}

export function pinsForm(initial, changed) {
  const pins = initial.map((pin) => ({ ...pin }));
  const list = region();
  const report = () => changed(pins.map((pin) => ({ ...pin })));

  /** A pin that was saved with a time of day, or in epoch seconds, keeps its time. */
  function dateInput(label, pin, key) {
    const written = pin[key];
    const timed = written != null && !/^\d{4}-\d\d-\d\d$/.test(written);
    const value = timed ? inUtc(written) : written;
    const edited = (text) => edit(pin, { [key]: text ? `${text}${timed ? "Z" : ""}` : undefined });
    return input(label, value, edited, { type: timed ? "datetime-local" : "date" });
  }

  function edit(pin, changes) {
    Object.assign(pin, changes);
    report();
  }

  function show() {
    list.show(async (signal) => {
      const known = await lookUp(pins.map((pin) => pin.item_id), signal);
      const line = (pin) =>
        card(known.get(pin.item_id), {
          below: controls(
            numberInput("Position", pin.position, (position) => edit(pin, { position }), { min: 1 }),
            dateInput("First day", pin, "from"),
            dateInput("Last day", pin, "until"),
            button("Unpin", () => remove(pin), "plain"),
          ),
        });
      return pins.length > 0 && el("ul.cards.pins", {}, pins.map(line));
    });
  }

  function add({ id }) {
    let position = 1;
    while (pins.some((pin) => pin.position === position)) position++;
    if (!pins.some((pin) => pin.item_id === id)) pins.push({ item_id: id, position });
    show();
    report();
  }

  function remove(pin) {
    pins.splice(pins.indexOf(pin), 1);
    show();
    report();
  }

  show();
  const [action, aside] = [(item) => ({ onclick: () => add(item) }), () => el("span.badge", {}, "Pin")];
  return [list, itemFinder({ label: "Find an item to pin", n: 5, onlyMatches: true, action, aside })];
}
