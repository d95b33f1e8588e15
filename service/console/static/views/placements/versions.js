// A placement's earlier versions.

import { here, link, open, remember } from "../../lib/address.js";
import { get, send } from "../../lib/api.js";
import { el, put } from "../../lib/dom.js";
import { date, sentence } from "../../lib/format.js";
import { button } from "../../parts/forms.js";
import { failure, hint, pager, panel, region } from "../../parts/layout.js";
import { VARIABLE, definitionOf, path, placementRequest, same } from "./definition.js";
import { drafts } from "./drafts.js";
import { summary } from "./list.js";

const PAGE = 10;
const PARTS = { ...VARIABLE, public: "public access", variants: "experiment" };

function changes(version, before) {
  if (!before) return "Created.";
  const words = Object.keys(PARTS).filter((key) => !same(version[key], before[key])).map((key) => PARTS[key]);
  return `Changed the ${words.join(", ")}.`;
}

function deletion(name) {
  const outcome = el("div");
  async function remove() {
    try {
      await send(placementRequest(name, "DELETE"));
      drafts.forget(name);
      open(link("placements"));
    } catch (error) {
      put(outcome, failure(sentence(error.message)));
    }
  }
  const warning = hint("Pages that ask for it will get an error.");
  return el("details.panel", {}, el("summary", {}, "Delete this placement"), warning, el("p", {}, button(`Delete ${name}`, remove, "danger")), outcome);
}

export function versions(name, stored) {
  const list = region();

  function restore(version) {
    drafts.set(name, { definition: definitionOf(version), version: stored.version });
    open(link("placements", { name }));
  }

  function line(version, before) {
    const live = version.version === stored.version;
    const title = el("h3", {}, `Version ${version.version} `, live && el("span.badge", {}, "live"));
    const words = el("div.words", {}, title, hint(`${date(version.saved_at, "minute")} UTC. ${changes(version, before)}`), hint(summary(version)));
    return el("li.version", {}, words, !live && button("Open in the editor", () => restore(version)));
  }

  function show(offset) {
    list.show(async (signal) => {
      // The one after the page tells what the page's last version changed.
      const { versions: found } = await send(get(path(name, "versions"), { n: PAGE + 1, offset }), signal);
      return [
        el("ol.cards", {}, found.slice(0, PAGE).map((version, at) => line(version, found[at + 1]))),
        pager(turn, ["Newer", offset > 0 && Math.max(offset - PAGE, 0)], ["Older", found.length > PAGE && offset + PAGE]),
      ];
    });
  }

  function turn(offset) {
    remember({ offset }, { step: true });
    show(offset);
  }

  show(Number(here().parameters.get("offset")) || 0);
  return [panel("Versions", hint("To go back to one, open it in the editor and save it."), list), deletion(name)];
}
