// The list of placements, or one of them: its editor, its report or its versions.

import { link } from "../../lib/address.js";
import { get, send } from "../../lib/api.js";
import { el, put } from "../../lib/dom.js";
import { loaded } from "../../parts/layout.js";
import { path } from "./definition.js";
import { editor } from "./editor.js";
import { badges, placementList, summary } from "./list.js";
import { report } from "./report.js";
import { versions } from "./versions.js";

const TABS = [["", "Edit"], ["report", "Report"], ["versions", "Versions"]];
const NOT_FOUND = 404;

function header(name, stored, shown) {
  const tab = ([key, label]) => el("a", { href: link("placements", { name, tab: key }), "aria-current": key === shown && "page" }, label);
  return [
    el("h1", {}, el("a", { href: link("placements") }, "Placements"), " / ", name, stored && badges(stored)),
    el("p", {}, stored ? summary(stored) : "A new placement. It goes live when you save it."),
    stored && el("nav.tabs", { "aria-label": "Pages of this placement" }, TABS.map(tab)),
  ];
}

export function placementsView(parameters, { signal }) {
  const name = parameters.get("name");
  if (!name) return placementList();
  const top = el("header.intro", {}, el("h1", {}, "Placements"));

  async function build() {
    const stored = await send(get(path(name)), signal).catch((error) => (error.status === NOT_FOUND ? null : Promise.reject(error)));
    const tab = (stored && parameters.get("tab")) || "";
    const showHeader = (latest) => put(top, header(name, latest, tab));
    showHeader(stored);
    if (tab === "report") return report(name, stored, signal);
    return tab === "versions" ? versions(name, stored) : editor(name, stored, showHeader, signal);
  }

  return [top, loaded(build)];
}
