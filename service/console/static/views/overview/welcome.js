// What to do first.

import { get, post } from "../../lib/api.js";
import { el } from "../../lib/dom.js";
import { curl, foldinCommand, passwordPrompt } from "../../parts/commands.js";
import { hint, panel } from "../../parts/layout.js";

const DRESS = { id: "dress-1", text: "Blue linen dress", features: { brand: "Acme", price: 59 } };
const ITEM_COLUMNS = "--map id=Code --map title=Title --map category=Category --map brand=Brand --map tags=Tags --map price=Price --map stock=Stock";
const ORDER_COLUMNS = "--map user_id=Buyer --map item_id=Code --map timestamp=Ordered --type purchase";

function step(title, done, ...children) {
  if (done) return el("li.done", {}, el("h3", {}, title, el("small", {}, " done")));
  return el("li", {}, el("h3", {}, title), children);
}

/** The three steps. Each keeps its commands until it is done. `user` is someone to ask about. */
export function firstSteps(commands, { items, interactions, asked, user = "c1" }) {
  const file = (name) => (commands.examples ? `${commands.examples}/${name}` : name);
  const importing = (kind, name, columns) => foldinCommand(commands, `import ${kind} ${file(name)} ${columns}`, { prompt: false });
  const files = commands.examples ? "These load a small sample shop" : "These suit the sample files in foldin's docs/examples";
  const importsRemain = !items || !interactions;
  return panel(
    "Get started",
    importsRemain && hint(`${files}. For your own data, change the file and name its columns with --map.`),
    importsRemain && passwordPrompt(commands),
    el(
      "ol.steps",
      {},
      step(
        "Add your items",
        items,
        importing("items", "products.csv", ITEM_COLUMNS),
        hint("Or one at a time:"),
        curl(post("items", DRESS)),
      ),
      step(
        "Add what users did",
        interactions,
        importing("interactions", "orders.csv", ORDER_COLUMNS),
        hint("Or as it happens:"),
        curl(post("interactions", { user_id: "c1", item_id: DRESS.id, type: "purchase" })),
      ),
      step(
        "Ask for recommendations",
        asked,
        hint("Training starts by itself. Until there is a model, the answer is what is popular."),
        curl(get("recommend", { user_id: user, n: 3, fields: "*" })),
      ),
    ),
    !interactions && hint("No data at hand? ", el("code", {}, "foldin demo"), " runs on a real shop's purchases."),
  );
}
