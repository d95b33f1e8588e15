// Asks for the API key.

import { key } from "../lib/api.js";
import { el } from "../lib/dom.js";
import { failure, field, heading, hint } from "../parts/layout.js";

/** `refusal` is the server's, for the key that was tried; `retry` runs once there is another. */
export function keyView(refusal, retry) {
  function entered(typed) {
    key.set(typed.trim());
    retry();
  }
  // A header can hold nothing but these characters.
  const input = { type: "password", required: true, pattern: "[ -~]+", button: "Open", entered };
  return el(
    "section.panel.narrow",
    {},
    heading("Enter the API key", "This foldin shows its data only to those who have its key."),
    field("API key", input),
    refusal && failure(`Refused: ${refusal}.`),
    hint("It is ", el("code", {}, "FOLDIN_API_KEY"), ", or else the key that foldin printed at its first start. It stays in this tab."),
  );
}
