// What to do first.

import { get, post } from "../../lib/api.js";
import { el } from "../../lib/dom.js";
import { curl, snippet } from "../../parts/curl.js";
import { hint, panel } from "../../parts/layout.js";

const DRESS = { id: "sku-1", text: "Blue linen dress", features: { brand: "Acme", price: 59 } };

/** The steps that are still to do. */
export function firstSteps({ items }) {
  const step = (title, ...children) => el("li", {}, el("h3", {}, title), children);
  return panel(
    "Get started",
    el(
      "ol.steps",
      {},
      !items &&
        step(
          "Add your items",
          hint("From a file with an id column, or one at a time."),
          snippet("foldin import items products.csv"),
          curl(post("items", DRESS)),
        ),
      step(
        "Add what users did",
        hint("From a file with user_id and item_id columns, or as it happens."),
        snippet("foldin import interactions orders.csv"),
        curl(post("interactions", { user_id: "u1", item_id: DRESS.id, type: "purchase" })),
      ),
      step("Ask", hint("Training starts by itself, and this page follows along."), curl(get("recommend", { user_id: "u2" }))),
    ),
    hint("No data at hand? ", el("code", {}, "foldin demo"), " runs on a real shop's purchases."),
  );
}
