// Translates between a filter and the rows of a form. A row is `{ field, test, operand }`.

import { isNumber, typedNumber } from "../../lib/json.js";

const isScalar = (value) => isNumber(value) || typeof value === "string" || typeof value === "boolean";
const isMap = (value) => value?.constructor === Object;

/** The value that `text` stands for, in a field that holds values like `examples`. */
function typedValue(text, examples) {
  if (examples.length && examples.every((value) => typeof value === "string")) return text;
  return typedNumber(text) ?? (text === "true" || text === "false" ? text === "true" : text);
}

const spelt = (value) => (typeof value === "string" ? value : JSON.stringify(value));

// Each kind of operand says which operands it covers, and how a person reads and types one.
const VALUE = { covers: isScalar, show: spelt, read: (text, _field, examples) => typedValue(text, examples) };
const LIST = {
  placeholder: "one, another",
  covers: (operand) => Array.isArray(operand) && operand.every((value) => isScalar(value) && !spelt(value).includes(",")),
  show: (operand) => operand.map(spelt).join(", "),
  read: (text, _field, examples) => text.split(",").map((part) => part.trim()).filter(Boolean).map((part) => typedValue(part, examples)),
};
const DAYS = {
  placeholder: "days",
  covers: (operand) => /^\d+d$/.test(operand?.$ago),
  show: (operand) => operand.$ago.slice(0, -1),
  read: (text) => ({ $ago: `${text}d` }),
};
const OWN_VALUE = { covers: (operand, field) => operand?.$item === field, read: (_text, field) => ({ $item: field }) };
const fixed = (value) => ({ covers: (operand) => operand === value, read: () => value });

export const TESTS = new Map([
  ["is", ["$eq", VALUE]],
  ["is not", ["$ne", VALUE]],
  ["is one of", ["$in", LIST]],
  ["is none of", ["$nin", LIST]],
  ["is above", ["$gt", VALUE]],
  ["is at least", ["$gte", VALUE]],
  ["is below", ["$lt", VALUE]],
  ["is at most", ["$lte", VALUE]],
  ["is in the last … days", ["$gte", DAYS]],
  ["is the same as the item's", ["$eq", OWN_VALUE]],
  ["differs from the item's", ["$ne", OWN_VALUE]],
  ["has a value", ["$exists", fixed(true)]],
  ["has no value", ["$exists", fixed(false)]],
]);

/** The rows that a filter consists of, and the `rest` of it, such as an `$or`, that no row can show. */
export function rowsOf(filter) {
  const [rows, rest] = [[], []];
  for (const [field, condition] of Object.entries(filter ?? {})) {
    if (field === "$and") {
      for (const part of condition.map(rowsOf)) {
        rows.push(...part.rows);
        rest.push(...part.rest);
      }
    } else if (field.startsWith("$")) {
      rest.push({ [field]: condition });
    } else {
      const hasOperators = isMap(condition) && !("$item" in condition) && !("$ago" in condition);
      for (const [operator, operand] of Object.entries(hasOperators ? condition : { $eq: condition })) {
        const [test] = [...TESTS].find(([, [own, kind]]) => own === operator && kind.covers(operand, field)) ?? [];
        if (test) rows.push({ field, test, operand });
        else rest.push({ [field]: hasOperators ? { [operator]: operand } : condition });
      }
    }
  }
  return { rows, rest };
}

/** The filter in which all the complete rows and the `rest` hold, or undefined if there are none. */
export function filterOf(rows, rest) {
  const complete = rows.filter(({ field, operand }) => field && operand !== undefined);
  const parts = [...complete.map(({ field, test, operand }) => ({ [field]: { [TESTS.get(test)[0]]: operand } })), ...rest];
  const entries = parts.flatMap(Object.entries);
  if (!entries.length) return undefined;
  return new Set(entries.map(([field]) => field)).size === entries.length ? Object.fromEntries(entries) : { $and: parts };
}
