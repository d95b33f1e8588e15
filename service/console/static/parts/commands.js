// Lines to paste into a POSIX shell: requests as curl, and foldin's own commands.

import { key } from "../lib/api.js";
import { el } from "../lib/dom.js";
import { hint } from "./layout.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
// Invisible characters could make the line look unlike what it does, or drive the terminal.
const HIDDEN = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;
const escaped = (text) => text.split("").map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`).join("");

function command({ url, body }) {
  const words = ["curl", quoted(url)];
  if (key.get()) words.push('-H "Authorization: Bearer $FOLDIN_API_KEY"');
  if (body) words.push("-H 'Content-Type: application/json'", `-d ${quoted(body.replace(HIDDEN, escaped))}`);
  return words.join(" ");
}

function snippet(text) {
  const code = el("code", {}, text);
  const button = el("button.plain", { type: "button", "aria-live": "polite", onclick: copy }, "Copy");

  async function copy() {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected"; // plain HTTP from another host has no clipboard
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  }

  return el("div.snippet", {}, el("pre", {}, code), button);
}

export const curl = (request) => snippet(command(request));

/** The console is never told the database's password, so the shell asks for it without echoing it. */
export const passwordPrompt = ({ needs_password: needed }) =>
  needed && [
    hint("First give your terminal the database's password:"),
    snippet("printf 'Password: '; stty -echo; IFS= read -r PGPASSWORD; stty echo; echo; export PGPASSWORD"),
  ];

/** A command that acts on this server's database. `commands` comes from `GET /console/commands`. */
export const foldinCommand = (commands, words, { prompt = true } = {}) => [
  prompt && passwordPrompt(commands),
  snippet(`${commands.program} ${words} ${commands.flags}`.trim()),
];
