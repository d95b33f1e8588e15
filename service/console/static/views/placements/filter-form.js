// A filter as rows of a field, a test and a value.

import { el, put } from "../../lib/dom.js";
import { valueText } from "../../parts/cards.js";
import { button, controls, input, select } from "../../parts/forms.js";
import { TESTS, filterOf, rowsOf } from "./conditions.js";

let listsMade = 0;

/** A list of suggestions for an input. Its `offer(values)` fills it. */
function suggestions() {
  const list = el("datalist", { id: `suggestions-${listsMade++}` });
  list.offer = (values) => put(list, [...new Set(values.map(valueText))].sort().map((value) => el("option", { value })));
  return list;
}

/** `examples` maps each field of the catalogue to some of its values. */
export function filterForm(filter, examples, changed) {
  const { rows, rest } = rowsOf(filter);
  const report = () => changed(filterOf(rows, rest));
  const fields = suggestions().offer([...examples.keys()]);
  const lines = el("div.rows");

  function removal(list, member, label) {
    function onclick({ target }) {
      list.splice(list.indexOf(member), 1);
      target.closest(".controls").remove();
      adder.focus();
      report();
    }
    return el("button.plain", { type: "button", "aria-label": label, onclick }, "✕");
  }

  function line(row) {
    const kind = () => TESTS.get(row.test)[1];
    const known = () => examples.get(row.field) ?? [];
    const values = suggestions();
    const value = input("Value", row.operand !== undefined && kind().show?.(row.operand), () => edit({}), { list: values.id });
    const box = value.querySelector("input");

    function adapt() {
      value.hidden = !kind().show;
      box.placeholder = kind().placeholder ?? "";
      values.offer(kind().placeholder ? [] : known());
    }

    function edit(changes) {
      Object.assign(row, changes);
      const text = box.value.trim();
      row.operand = kind().show && !text ? undefined : kind().read(text, row.field, known());
      if (Object.keys(changes).length) adapt();
      report();
    }

    adapt();
    return controls(
      input("Field", row.field, (field) => edit({ field: field.trim() }), { list: fields.id }),
      select("Test", row.test, [...TESTS.keys()].map((test) => [test, test]), (test) => edit({ test })),
      value,
      values,
      removal(rows, row, "Remove this condition"),
    );
  }

  function add() {
    rows.push({ field: "", test: "is" });
    lines.append(line(rows.at(-1)));
    lines.lastChild.querySelector("input").focus();
  }

  const adder = button("Add a condition", add);
  const other = (part) => controls(el("code.control", {}, JSON.stringify(part)), removal(rest, part, "Remove this condition"));
  return [put(lines, rest.map(other), rows.map(line)), fields, el("p", {}, adder)];
}
